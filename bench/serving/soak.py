"""Mixed load for a long time, in which every finished answer is checked."""

import collections
import contextlib
import random
import statistics
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import NamedTuple

from race.table import Row

from .server import RefusedError, Server, serving
from .visitors import Visitors, WrongError

TIMEOUT = 10  # The server's, in seconds.
LARGEST_CROWD = 24
SAMPLES = 60
LARGE_BODIES_MIB = 64
LEAST_UNWRITTEN_MIB = 16

Visit = Callable[[random.Random], None]


class Load(NamedTuple):
    minutes: float
    pace: float  # Visits in a second.
    cache_mib: int
    seed: int


class Sample(NamedTuple):
    minute: float
    resident_mib: float
    disk_mib: float
    threads: int
    open_files: int


class Clock:
    """Notices when the whole machine stands still, after which a server may time anybody out."""

    def __init__(self) -> None:
        self.paused_seconds = 0.0
        self._last_tick = time.monotonic()
        threading.Thread(target=self._tick, daemon=True).start()

    def _tick(self) -> None:
        while True:
            time.sleep(0.25)
            if (gap := time.monotonic() - self._last_tick) > 1:
                self.paused_seconds += gap
            self._last_tick += gap


class Soak:
    def __init__(self, server: Server, alone: Server, states: Path, load: Load) -> None:
        self._server = server
        self._states = states
        self._load = load
        self._clock = Clock()
        self._start = time.monotonic()
        self._visitors = Visitors(server, alone, TIMEOUT)
        self._outcomes: list[str] = []
        self._samples: list[Sample] = []
        self._wasted: list[int] = []

    def run(self) -> None:
        """Visitors come in crowds, so that they meet however slow the pace is."""
        chance = random.Random(self._load.seed)
        all_ = self._visitors
        brief = {all_.chat: 60, all_.complete: 10, all_.hang_up: 15, all_.talk_nonsense: 12}
        weights: dict[Visit, float] = {**brief, all_.read_late: 2, all_.stall: 1}
        self._server.ask({"prompt": "It"})  # This brings the weights into memory.
        with ThreadPoolExecutor(4 * LARGEST_CROWD) as pool:
            while self._minute() < self._load.minutes:
                if self._minute() >= len(self._samples) * self._load.minutes / SAMPLES:
                    self._sample()
                crowd = chance.choices([*weights], [*weights.values()], k=crowd_size(chance))
                next_crowd = time.monotonic() + len(crowd) / self._load.pace
                visits = {pool.submit(self._visit, each, chance.random()): each for each in crowd}
                wait([future for future, visit in visits.items() if visit in brief])
                time.sleep(max(0, next_crowd - time.monotonic()))
                if chance.random() < 0.2:
                    self._visit(self._count_waste, chance.random())
        self._sample()

    def _minute(self) -> float:
        return (time.monotonic() - self._start) / 60

    def _visit(self, visit: Visit, seed: float) -> None:
        paused_before = self._clock.paused_seconds
        outcome = visit.__name__
        try:
            visit(random.Random(seed))
        except Exception as error:
            time.sleep(0.5)  # For the clock to notice a pause.
            if isinstance(error, RefusedError) and error.status == 429:
                outcome = "busy"
            elif isinstance(error, WrongError):
                outcome = "wrong"
            elif self._clock.paused_seconds - paused_before > TIMEOUT / 2:
                outcome = "paused"
            else:
                outcome = "failed"
            if outcome != "busy":
                print(f"{outcome}: {visit.__name__}: {error!r}", file=sys.stderr, flush=True)
        self._outcomes.append(outcome)

    def _count_waste(self, chance: random.Random) -> None:
        if self._server.metrics()["requests_live"] == 0:
            body = {"prompt": "It", "seed": chance.randrange(2**31)}
            if (tokens := self._server.tokens_after_hang_up(body)) is not None:
                self._wasted.append(tokens)

    def _sample(self) -> None:
        disk_bytes = 0
        for file in self._states.rglob("*"):
            with contextlib.suppress(FileNotFoundError):
                disk_bytes += file.stat().st_size if file.is_file() else 0
        sample = Sample(
            round(self._minute(), 1),
            round(self._server.status("VmRSS") / 1024, 1),
            round(disk_bytes / 2**20, 1),
            self._server.status("Threads"),
            len([*Path(f"/proc/{self._server.process.pid}/fd").iterdir()]),
        )
        self._samples.append(sample)
        print(sample, dict(collections.Counter(self._outcomes)), file=sys.stderr, flush=True)

    def rows(self) -> Iterator[Row]:
        count = collections.Counter(self._outcomes)
        metrics = self._server.metrics()
        compared = self._visitors.compared
        yield Row(
            f"{self._minute():.0f} minutes, less {self._clock.paused_seconds:.0f} s of pauses",
            f"{len(self._outcomes):,} visits: {count['hang_up']:,} hung up, {count['stall']:,} "
            f"stalled, {count['talk_nonsense']:,} sent nonsense, {count['busy']:,} got a 429, "
            f"{count['paused']} were timed out in a pause, and {count['failed']} failed",
            "None fails",
            count["failed"] == 0,
        )
        yield Row(
            "Answers against the same request alone from cold",
            f"{count['wrong']} wrong of {len(compared):,}, with up to {max(compared)[0]:,} tokens; "
            f"{sum(lost > 0 for _, lost in compared):,} were past the trained length, "
            f"{metrics['cache_memory_hits_total']:,.0f} found a state in memory and "
            f"{metrics['cache_disk_hits_total']:,.0f} on disk",
            "None is wrong",
            count["wrong"] == 0,
        )
        yield from self._memory_rows()
        live = metrics["requests_live"] + metrics["requests_queued"]
        wasted = self._wasted or [0]
        yield Row(
            f"Tokens written from just before a hang-up, {len(self._wasted)} times",
            f"Median {statistics.median(wasted):.0f}, most {max(wasted)}, at "
            f"{1e3 * metrics['step_seconds_total'] / metrics['steps_total']:.2f} ms a step; "
            f"{live:.0f} requests are left at the end",
            "None is left",
            live == 0,
        )

    def _memory_rows(self) -> Iterator[Row]:
        resident = [sample.resident_mib for sample in self._samples]
        size = len(resident)
        quarters = [
            statistics.median(resident[index * size // 4 : (index + 1) * size // 4 + 1])
            for index in range(4)
        ]
        yield Row(
            "Resident MiB, by quarters of the run",
            ", ".join(f"{each:.1f}" for each in quarters),
            "The last within 5% of the second",
            quarters[3] <= 1.05 * quarters[1],
        )
        mib = self._load.cache_mib
        unwritten = max(mib / 2, LEAST_UNWRITTEN_MIB)
        budget = resident[0] + 2 * mib + unwritten + LARGE_BODIES_MIB  # The cache, and live states.
        peak = self._server.status("VmHWM") / 1024
        yield Row("Peak MiB", f"{peak:.1f}", f"{budget:.0f}", peak <= budget)
        disk = max(sample.disk_mib for sample in self._samples)
        yield Row("MiB on disk", f"{disk:.1f}", f"{4 * mib}", disk <= 4 * mib)


def crowd_size(chance: random.Random) -> int:
    return min(chance.randint(1, LARGEST_CROWD) for _ in range(2))


def soak(program: Path, model: object, threads: int, states: Path, load: Load) -> list[Row]:
    mib = load.cache_mib
    budgets = ["--cache-mib", mib, "--live-mib", mib, "--disk-mib", 4 * mib, "--state-dir", states]
    limits = ["--parallel", 8, "--queue", 8, "--timeout", TIMEOUT, "--threads", threads]
    with (
        serving(program, model, budgets + limits) as server,
        serving(program, model, ["--cache-mib", 0, "--threads", 1]) as alone,
    ):
        run = Soak(server, alone, states, load)
        run.run()
        return [*run.rows()]
