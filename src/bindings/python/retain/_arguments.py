"""Checks on arguments. Each names the argument: TypeError for its type, and Error for its value."""

import enum
import numbers
import operator
import os
from typing import Any, TypeVar

from ._native import Error

T = TypeVar("T")
Choice = TypeVar("Choice", bound=enum.Enum)
PathLike = str | os.PathLike[str]


def wrong_type(name: str, wanted: str, value: object) -> TypeError:
    found = "None" if value is None else type(value).__name__
    return TypeError(f"{name} must be {wanted}, not {found}")


def instance(name: str, value: object, kind: type[T]) -> T:
    if not isinstance(value, kind):
        raise wrong_type(name, f"a retain.{kind.__name__}", value)
    return value


def integer(name: str, value: Any, least: int = 0, most: int = 2**63 - 1) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise wrong_type(name, "an integer", value) from None
    if number < least:
        raise Error(f"{name} must be at least {least}, not {number}")
    if number > most:
        raise Error(f"{name} must be at most {most}, not {number}")
    return number


def unsigned(name: str, value: Any) -> int:
    return integer(name, value, most=2**64 - 1)


def real(name: str, value: object) -> float:
    if not isinstance(value, numbers.Real):
        raise wrong_type(name, "a number", value)
    return float(value)


def text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise wrong_type(name, "a str", value)
    try:
        value.encode()
    except UnicodeEncodeError as error:
        raise Error(f"{name} has a lone surrogate at index {error.start}") from None
    return value


def choice(name: str, value: object, kind: type[Choice]) -> Choice:
    if not isinstance(value, str):
        raise wrong_type(name, "a str", value)
    try:
        return kind[value]
    except KeyError:
        raise Error(f"{name} must be one of {', '.join(kind.__members__)}, not {value!r}") from None


def file_name(name: str, value: object) -> str:
    if not isinstance(value, str | os.PathLike):
        raise wrong_type(name, "a str or a path", value)
    path = os.fsdecode(value)
    if not path:
        raise Error(f"{name} is empty")
    if "\0" in path:
        raise Error(f"{name} has a null character")
    return path
