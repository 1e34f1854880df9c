"""A process for each contender on one model, which takes the orders of racer.hpp."""

import os
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from . import machine, model_files
from .checkpoints import made_once
from .machine import RaceError

THREADS = 2
PROMPT = 512
DEPTH = 4096
#: One chunk, so that every layer of retention folds once.
STEPS = 16


class Racer:
    """It waits between orders with its model loaded."""

    def __init__(
        self, name: str, file: Path, program: Sequence[object], **environment: str
    ) -> None:
        self.name, self.file = name, file
        self.program, self.environment = program, environment

    @contextmanager
    def running(self, length: int) -> Iterator[None]:
        """With room for so many tokens."""
        command = [str(word) for word in (*self.program, self.file, THREADS, length)]
        with subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | self.environment,
        ) as self.process:
            self.ask("read", STEPS)  # Brings the weights in.
            yield

    def ask(self, *order: object) -> float:
        assert self.process.stdin and self.process.stdout
        print(*order, file=self.process.stdin, flush=True)
        if not (answer := self.process.stdout.readline()):
            raise RaceError(f"{self.name} ended with {self.process.wait()} on {self.file}")
        return float(answer)

    def tokens_per_second(self, order: str, tokens: int, *, from_empty: bool) -> float:
        time.sleep(0.02)  # Until the last contender's threads have stopped spinning.
        if from_empty:
            self.ask("reset")
        return tokens / self.ask(order, tokens)

    def reach_depth(self) -> None:
        self.ask("reset")
        self.ask("read", DEPTH)

    def peak_bytes(self) -> int:
        fields = Path(f"/proc/{self.process.pid}/status").read_text().split()
        return int(fields[fields.index("VmHWM:") + 1]) * 1024


class LlamaRacer(Racer):
    def __init__(self, model: str, weights: str, flash: int, huge_pages: int = 1) -> None:
        """It does not ask for huge pages as retain does, and decodes a fifth faster with them."""
        super().__init__(
            "llama.cpp",
            model_files.llama_file(model, weights),
            [model_files.llama_racer()],
            FLASH_ATTENTION=str(flash),
            GLIBC_TUNABLES=f"glibc.malloc.hugetlb={huge_pages}",
            **machine.PINNED,
        )
        self.saved = self.file.with_name(f"{model}-flash{flash}.state")  # It serves q8 and q4.

    def reach_depth(self) -> None:
        """Reading takes it most of the race, so it keeps its state from one race to the next."""

        def write(path: Path) -> None:
            self.ask("reset")
            self.ask("read", DEPTH - PROMPT)
            self.ask("save", path)

        made_once(self.saved, write)
        self.ask("reset")
        if self.ask("load", self.saved) != DEPTH - PROMPT:
            raise RaceError(f"{self.saved} holds another number of tokens; remove it")
        self.ask("read", PROMPT)  # The last call needs the most memory.


def llama_peak_bytes(model: str, weights: str) -> int:
    """It is smallest with flash attention, and without huge pages."""
    racer = LlamaRacer(model, weights, flash=1, huge_pages=0)
    with racer.running(DEPTH + STEPS):
        racer.reach_depth()
        racer.ask("steps", STEPS)
        return racer.peak_bytes()


def field(model: str, weights: str, peers: Sequence[str]) -> list[Racer]:
    """retain comes first. No peer runs a RetNet."""
    program = machine.built("retain_racer", "bench/retain_racer")
    racers = [Racer("retain", model_files.retain_file(model, weights), [program])]
    if "llama" in peers and model != "retnet":
        racers += [LlamaRacer(model, weights, flash) for flash in (0, 1)]
    # It fails to load the hybrids' files, and its exporter needs an older PyTorch than ours.
    if "openvino" in peers and model == "smol":
        script = [machine.install("openvino"), "-P", machine.SOURCES / "openvino_racer.py"]
        racers.append(Racer("OpenVINO GenAI", model_files.llama_file(model, weights), script))
    return racers
