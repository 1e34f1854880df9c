"""The options of streams and of generation, checked and in their native form."""

from collections.abc import Callable, Iterable
from typing import TypedDict

from . import _native
from ._arguments import choice, integer, real, text, unsigned, wrong_type
from ._operators import Form


class Sampling(TypedDict, total=False):
    """None is the same as leaving one out."""

    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float | None
    repetition_window: int | None
    seed: int | None


_CHECKS: dict[str, Callable[[str, object], float]] = {
    "temperature": real,
    "top_k": integer,
    "top_p": real,
    "min_p": real,
    "repetition_penalty": real,
    "repetition_window": integer,
    "seed": unsigned,
}


def stream_options(
    form: Form, undo: int, token_limit: int, keep: int | None
) -> _native.StreamOptions:
    return _native.StreamOptions(
        choice("form", form, _native.Form),
        integer("undo", undo),
        integer("token_limit", token_limit),
        None if keep is None else integer("keep", keep),
    )


def sampling_of(given: Sampling) -> _native.Sampling:
    sampling = _native.Sampling()
    for name, value in given.items():
        if name not in _CHECKS:
            raise TypeError(f"there is no option {name!r}; the sampler's are {', '.join(_CHECKS)}")
        if value is not None:
            setattr(sampling, name, _CHECKS[name](name, value))
    return sampling


def stops_of(stop: str | Iterable[str] | None) -> list[str] | None:
    if not isinstance(stop, Iterable | None):
        raise wrong_type("stop", "a str or a list of them", stop)
    stops = [stop] if isinstance(stop, str) else stop
    return None if stops is None else [text("stop", one) for one in stops]


def generate_options(
    max_tokens: int | None, stop: str | Iterable[str] | None, pause: bool, given: Sampling
) -> _native.GenerateOptions:
    return _native.GenerateOptions(
        _native.no_limit if max_tokens is None else integer("max_tokens", max_tokens),
        sampling_of(given),
        stops_of(stop),
        bool(pause),
    )
