"""Prints both tables, and exits with 1 if a run ends otherwise than it should."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from .files import RETAIN, Arguments
from .ten_times import JOBS
from .too_large import CAPPED, REFUSALS


class Run(NamedTuple):
    status: int
    errors: str
    seconds: float
    megabytes: float


def measure(command: Arguments) -> Run:
    """Through time(1), since a child of this process would start with our peak of memory."""
    start = time.perf_counter()
    result = subprocess.run(
        ["/usr/bin/time", "--quiet", "--format=%M", *command],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )
    errors, _, peak = result.stderr.rstrip().rpartition("\n")
    return Run(result.returncode, errors, time.perf_counter() - start, int(peak) * 1024 / 1e6)


def main() -> None:
    wrong = []
    print("| Refused | Seconds | Peak MB |\n|---|---|---|")
    for name, (prepare, message) in REFUSALS.items():
        with tempfile.TemporaryDirectory() as folder:
            run = measure([*CAPPED, RETAIN, *prepare(Path(folder))])
        print(f"| {name} | {run.seconds:.2f} | {run.megabytes:.0f} |", flush=True)
        if run.status != 2 or message not in run.errors:
            wrong.append(f"{name}: {run}")

    print(
        "\n| Usual size | Seconds | At ten times | Peak MB | At ten times |\n|---|---|---|---|---|"
    )
    for name, job in JOBS.items():
        runs = []
        for scale in (1, 10):
            with tempfile.TemporaryDirectory() as folder:
                runs.append(measure([RETAIN, *job(Path(folder), scale)]))
        figures = [f"{run.seconds:.2f}" for run in runs] + [f"{run.megabytes:.0f}" for run in runs]
        print(f"| {name} | {' | '.join(figures)} |", flush=True)
        wrong += [f"{name}: {run}" for run in runs if run.status != 0]
    sys.exit("\n".join(wrong) or None)


if __name__ == "__main__":
    main()
