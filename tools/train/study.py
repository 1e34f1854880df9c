"""Trains small models that differ only in how they mix positions, and measures them with retain.

Models that the folder already holds are kept, so an interrupted study goes on where it stood.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch

from model import PRESETS

HERE = Path(__file__).resolve().parent
RETAIN = HERE / "../../build/retain"
PERPLEXITY_AT = (1, 2, 4, 16)  # Times the training length.
RESOLUTION_AT = (1, 2)


@dataclass(frozen=True)
class Budget:
    """Every model's. The xPos scale base and the blocks are half the window, as in the paper."""

    steps: int
    batch: int
    window: int


@dataclass(frozen=True)
class Run:
    preset: str
    seed: int = 0

    @property
    def name(self) -> str:
        return f"{self.preset}-{self.seed}"


RUNS = [
    Run("alibi"),
    Run("rope"),
    Run("xpos"),
    Run("xpos", seed=1),
    Run("retnet"),
    Run("xpos-retention"),
    Run("xpos-retention", seed=1),
]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="tools/train/study",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("folder", type=Path, help="receives the corpus, the models, the tables and the plot")
    add("--steps", type=int, default=1500, help="optimiser steps")
    add("--batch", type=int, default=32, help="windows per step")
    add("--window", type=int, default=256, help="the training length")
    return parser.parse_args()


def write_corpus(folder: Path) -> None:
    if not (folder / "train.txt").exists():
        subprocess.run([sys.executable, HERE / "austen.py", folder], check=True)


def keep_budget(folder: Path, budget: Budget) -> None:
    """Models of an earlier study in the folder must have had the same."""
    path = folder / "budget.json"
    if path.exists() and json.loads(path.read_text()) != asdict(budget):
        raise ValueError(f"{folder} holds a study of {path.read_text()}; choose another folder")
    path.write_text(json.dumps(asdict(budget)))


def train(folder: Path, run: Run, budget: Budget) -> None:
    if (folder / run.name).exists():
        return
    unfinished, log = folder / f"{run.name}.unfinished", folder / f"{run.name}.log"
    shutil.rmtree(unfinished, ignore_errors=True)
    flags = [f"--{key}={value}" for key, value in (asdict(run) | asdict(budget)).items()]
    print(f"training {run.name}; see {log}", flush=True)
    with log.open("w") as output:
        command = [sys.executable, HERE / "train.py", folder / "train.txt", "-o", unfinished]
        subprocess.run([*map(str, command), *flags], stdout=output, check=True)
    unfinished.rename(folder / run.name)


def train_all(folder: Path, budget: Budget) -> None:
    """One model keeps a CPU busy, but not a GPU."""
    keep_budget(folder, budget)
    with ThreadPoolExecutor(len(RUNS) if torch.cuda.is_available() else 1) as pool:
        list(pool.map(lambda run: train(folder, run, budget), RUNS))
    if len({(folder / run.name / "tokenizer.json").read_bytes() for run in RUNS}) > 1:
        raise ValueError("the models' tokenizers differ, so their perplexities do not compare")


def measure(folder: Path, run: Run, block: int | None, window: int) -> dict[str, Any]:
    """One row of the table. Every length scores the same tokens."""

    def retain(command: str, times: int) -> Any:
        flags = [f"--model={folder / run.name}", f"--length={times * window}", "--threads=1"]
        flags += ["--mask=blockwise", f"--block={block}"] if block else []
        text = folder.resolve() / "persuasion.txt"
        return json.loads(subprocess.check_output([RETAIN, command, text, "--json", *flags]))

    print(f"measuring {run.name}" + (", blockwise" if block else ""), flush=True)
    return asdict(run) | {
        "block": block,
        "perplexity": [retain("score", times)["perplexity"] for times in PERPLEXITY_AT],
        "resolution": [retain("resolution", times)["resolution"] for times in RESOLUTION_AT],
    }


def measure_all(folder: Path, window: int) -> list[dict[str, Any]]:
    """Retention has no mask, and so no row with blocks."""
    blocks = {"attention": [None, window // 2], "retention": [None]}
    rows = [(run, block) for run in RUNS for block in blocks[PRESETS[run.preset].mixer]]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return list(pool.map(lambda row: measure(folder, row[0], row[1], window), rows))


def main() -> None:
    args = parse_arguments()
    budget = Budget(args.steps, args.batch, args.window)
    try:
        write_corpus(args.folder)
        train_all(args.folder, budget)
        rows = measure_all(args.folder, budget.window)
        (args.folder / "results.json").write_text(json.dumps(rows, indent=2) + "\n")
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        print(f"study: {error}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
