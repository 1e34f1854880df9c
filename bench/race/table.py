"""What a section of the race reports, and how it is measured."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

Name = TypeVar("Name")


@dataclass(frozen=True)
class Row:
    """One line of the table. `met` is None where there is no target."""

    work: str
    measured: str
    target: str = ""
    met: bool | None = None

    def __str__(self) -> str:
        verdict = {True: "yes", False: "**no**", None: ""}[self.met]
        return f"| {self.work} | {self.measured} | {self.target} | {verdict} |"


HEADING = "| Work | Measured | Target | Met |\n|---|---|---|---|"


def best_in_turns(runners: Mapping[Name, Callable[[], float]], rounds: int) -> dict[Name, float]:
    """The highest rate of each runner. They take turns, so that a slow spell falls on them all."""
    results = [{name: run() for name, run in runners.items()} for _ in range(rounds)]
    return {name: max(result[name] for result in results) for name in runners}
