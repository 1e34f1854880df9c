"""Trains a model to name the exercise that a smartwatch's wearer is doing, and a GRU beside it."""

import argparse
import random
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from recordings import Recording, download, joined
from torch import Tensor, nn
from torch.nn import functional

import retain.torch

FEATURES, EXERCISES = 6, 7
STREAMS, FRAMES = 16, 128  # Of a batch.
TILT = 0.05  # In radians.
# These, the tilt and the shapes of both models were chosen with --validate.
LEARNING_RATES = {"retention": 0.003, "GRU": 0.01}


def make_retention(frames: Tensor) -> retain.torch.Model:
    net = retain.torch.Model(
        input_dim=FEATURES,
        output_dim=EXERCISES,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_heads=2,
        key_dim=16,
        value_dim=16,
        theta=torch.logspace(0, -1.7, 8),  # From 8 Hz down to 0.16 Hz.
        log_decay=[[-1 / 8], [-1 / 48]],  # One head remembers for longer.
        learn_decay=True,
        learn_theta=True,
    )
    net.fit_features(frames)
    return net


class Gru(nn.Module):
    """It has as many weights."""

    def __init__(self, frames: Tensor, width: int = 83) -> None:
        super().__init__()
        self.spread, self.mean = torch.std_mean(frames, 0)
        self.gru = nn.GRU(FEATURES, width, batch_first=True)
        self.output = nn.Linear(width, EXERCISES)

    def forward(self, frames: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        hidden, after = self.gru((frames - self.mean) / self.spread, state)
        return self.output(hidden), after


def excerpt(recording: Recording, draw: random.Random) -> Recording:
    """2 to 15 seconds of it, as if the watch sat a little differently."""
    length = draw.randint(100, 750)
    first = draw.randrange(len(recording.frames) - length)
    noise = torch.tensor([draw.gauss(0, TILT) for _ in range(9)]).view(3, 3)
    rotation = torch.linalg.matrix_exp(noise - noise.T)
    vectors = recording.frames[first : first + length].view(-1, 2, 3)
    return replace(recording, frames=(vectors @ rotation).flatten(1))


def batches(recordings: list[Recording], seed: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Endless streams of excerpts. Each batch goes on where the last one stopped."""
    draw = random.Random(seed)
    while True:
        streams = [
            joined([excerpt(draw.choice(recordings), draw) for _ in range(10)])
            for _ in range(STREAMS)
        ]
        for first in range(0, min(len(labels) for _, labels in streams) - FRAMES, FRAMES):
            cut = slice(first, first + FRAMES)
            yield (
                torch.stack([x[cut] for x, _ in streams]),
                torch.stack([y[cut] for _, y in streams]),
            )


def fit(
    net: nn.Module, state: Any, data: Iterator[tuple[Tensor, Tensor]], steps: int, rate: float
) -> None:
    optimizer = torch.optim.AdamW(net.parameters(), rate, weight_decay=0.1)
    for step, (frames, labels) in zip(range(steps), data, strict=False):
        logits, state = net(frames, state)
        state = state.detach()
        functional.cross_entropy(logits.mT, labels).backward()
        nn.utils.clip_grad_norm_(net.parameters(), 1)
        optimizer.param_groups[0]["lr"] = rate * min((step + 1) / 20, 1 - step / steps)
        optimizer.step()
        optimizer.zero_grad()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("folder", type=Path, help="receives the recordings, model/ and held-out.f32")
    add("--steps", type=int, default=1500, help="optimiser steps for each model")
    add("--seed", type=int, default=0, help="seeds the weights and the batches")
    add("--validate", action="store_true", help="train on subjects 1 to 5, and test on 6 and 7")
    return parser.parse_args()


def run(args: argparse.Namespace) -> None:
    trained, tested = (range(1, 6), (6, 7)) if args.validate else (range(1, 8), (8, 9, 10))
    recordings = download(args.folder)
    training = [each for each in recordings if each.subject in trained]
    # The models are told nothing when one recording gives way to the next.
    frames, labels = joined([each for each in recordings if each.subject in tested])
    frames.numpy().tofile(args.folder / "held-out.f32")
    print(f"Testing on {len(frames):,} frames of subjects {', '.join(map(str, tested))}.")

    torch.set_flush_denormal(True)
    for name, make, state in (
        ("retention", make_retention, retain.torch.State()),
        ("GRU", Gru, None),
    ):
        torch.manual_seed(args.seed)
        net, start = make(joined(training)[0]), time.monotonic()
        fit(net, state, batches(training, args.seed), args.steps, LEARNING_RATES[name])
        seconds = time.monotonic() - start
        if isinstance(net, retain.torch.Model):
            net.save(args.folder / "model")
            stream = retain.Stream(retain.Model(args.folder / "model"))
            logits = torch.as_tensor(stream.predict(frames.numpy()))
        else:
            logits = net.requires_grad_(False)(frames[None], None)[0][0]
        right = (logits.argmax(1) == labels).float().mean()
        weights = sum(weight.numel() for weight in net.parameters())
        print(f"{name}: {weights:,} weights, {seconds:.0f} s to train, {right:.1%} right")


if __name__ == "__main__":
    try:
        run(parse_arguments())
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        sys.exit(f"train: {error}")
