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
from presets import MIXERS
from study_report import PERPLEXITY_AT, RESOLUTION_AT, Row, markdown_table, write_plot

HERE = Path(__file__).resolve().parent
RETAIN = HERE / "../../build/retain"
HELD_OUT = "held-out.txt"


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
    add("folder", type=Path, help="receives the corpus, the models, the results and the plot")
    add("--steps", type=int, default=1500, help="optimiser steps")
    add("--batch", type=int, default=32, help="windows per step")
    add("--window", type=int, default=256, help="the training length")
    add("--held-out", type=int, default=175_000, help="characters of Persuasion to measure on")
    args = parser.parse_args()
    if min(args.steps, args.batch, args.held_out) < 1:
        parser.error("--steps, --batch and --held-out must be at least 1")
    if not 16 <= args.window <= 8192:
        parser.error("--window must be from 16 to 8192")
    return args


def write_corpus(folder: Path, held_out: int) -> None:
    if not (folder / "train.txt").exists():
        subprocess.run([sys.executable, HERE / "austen.py", folder], stdout=sys.stderr, check=True)
    text = (folder / "persuasion.txt").read_text(encoding="utf-8")
    (folder / HELD_OUT).write_text(text[:held_out], encoding="utf-8")


def keep_budget(folder: Path, budget: Budget) -> None:
    """Models of an earlier study in the folder must have had the same."""
    path = folder / "budget.json"
    has_models = any((folder / run.name).exists() for run in RUNS)
    if has_models and path.exists() and json.loads(path.read_text()) != asdict(budget):
        raise ValueError(f"{folder} holds a study of {path.read_text()}; choose another folder")
    path.write_text(json.dumps(asdict(budget)))


def train(folder: Path, run: Run, budget: Budget) -> None:
    if (folder / run.name).exists():
        return
    unfinished, log = folder / f"{run.name}.unfinished", folder / f"{run.name}.log"
    shutil.rmtree(unfinished, ignore_errors=True)
    flags = [f"--{key}={value}" for key, value in (asdict(run) | asdict(budget)).items()]
    print(f"training {run.name}; see {log}", file=sys.stderr)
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


def measure(folder: Path, run: Run, mask: str | None, window: int) -> Row:
    """Every length scores the same tokens."""

    def retain(command: str, times: int) -> Any:
        flags = [f"--model={folder / run.name}", f"--length={times * window}", "--threads=1"]
        flags += ["--mask=blockwise", f"--block={window // 2}"] if mask == "blockwise" else []
        text = folder / HELD_OUT
        return json.loads(subprocess.check_output([RETAIN, command, text, "--json", *flags]))

    print(f"measuring {run.name} {mask or ''}", file=sys.stderr)
    scores = [retain("score", times) for times in PERPLEXITY_AT]
    if (tokens := scores[0]["tokens"]) < (longest := max(PERPLEXITY_AT) * window):
        raise ValueError(
            f"the held-out text has {tokens} tokens, but the longest length is {longest}; "
            "raise --held-out, and the trained models will be kept"
        )
    perplexity = [score["perplexity"] for score in scores]
    resolution = [retain("resolution", times)["resolution"] for times in RESOLUTION_AT]
    return Row(run.preset, run.seed, mask, perplexity, resolution)


def measure_all(folder: Path, window: int) -> list[Row]:
    masks: dict[str, list[str | None]] = {"attention": ["causal", "blockwise"], "retention": [None]}
    cases = [(run, mask) for run in RUNS for mask in masks[MIXERS[run.preset]]]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return list(pool.map(lambda case: measure(folder, case[0], case[1], window), cases))


def report(folder: Path, rows: list[Row]) -> None:
    (folder / "results.json").write_text(json.dumps([asdict(row) for row in rows], indent=2) + "\n")
    write_plot(rows, folder / "extrapolation.svg")
    print(markdown_table(rows), end="")


def main() -> None:
    args = parse_arguments()
    folder, budget = args.folder.resolve(), Budget(args.steps, args.batch, args.window)
    try:
        write_corpus(folder, args.held_out)
        train_all(folder, budget)
        report(folder, measure_all(folder, budget.window))
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        print(f"study: {error}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
