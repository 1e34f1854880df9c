"""What a section of the race reports, and how it is measured."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

Name = TypeVar("Name")


@dataclass(frozen=True)
class Choice:
    """What the command line asks for."""

    models: Sequence[str]
    types: Sequence[str]
    rows: Sequence[str]
    peers: Sequence[str]
    turns: int


@dataclass(frozen=True)
class Row:
    """One line of the table. `met` is None where there is no target."""

    work: str
    measured: str
    target: str = ""
    met: bool | None = None

    def __str__(self) -> str:
        verdict = {True: "yes", False: "**no**", None: ""}[self.met]
        return line(self.work, self.measured, self.target, verdict)


def line(*cells: str) -> str:
    return "|" + "".join(f" {cell} |" if cell else " |" for cell in cells)


def heading(*cells: str) -> str:
    return f"{line(*cells)}\n{'|---' * len(cells)}|"


def with_heading(rows: Iterable[Row]) -> Iterator[str]:
    yield heading("Work", "Measured", "Target", "Met")
    yield from map(str, rows)


def best_in_turns(runners: Mapping[Name, Callable[[], float]], rounds: int) -> dict[Name, float]:
    """The highest rate of each runner. They take turns, so that a slow spell falls on them all."""
    results = [{name: run() for name, run in runners.items()} for _ in range(rounds)]
    return {name: max(result[name] for result in results) for name in runners}
