"""David Burns's smartwatch recordings of shoulder exercises, from the package seglearn."""

import hashlib
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

PACKAGE, WHEEL = "seglearn==1.2.5", "seglearn-1.2.5-py3-none-any.whl"
SHA256 = "ec6b952c85c9627050102854b372d85951563d3b990df677d7c55547e87413dd"


@dataclass(frozen=True)
class Recording:
    frames: Tensor  # [T, 6] at 50 Hz: acceleration and rotation on three axes.
    exercise: int
    subject: int


def download(folder: Path) -> list[Recording]:
    """The package is not installed, so nothing that it depends on is needed."""
    wheel = folder / WHEEL
    if not wheel.exists():
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--disable-pip-version-check"]
        only_wheel = ["--no-deps", "--only-binary=:all:"]
        subprocess.run([*pip, *only_wheel, f"--dest={folder}", PACKAGE], check=True)
    # The recordings are a pickle, which could run anything.
    if hashlib.sha256(wheel.read_bytes()).hexdigest() != SHA256:
        raise ValueError(f"{wheel} is not the published file; delete it and try again")
    with zipfile.ZipFile(wheel).open("seglearn/data/watch_dataset.npy") as file:
        data = np.load(file, allow_pickle=True).item()
    return [
        Recording(torch.tensor(frames, dtype=torch.float32), int(exercise), int(subject))
        for frames, exercise, subject in zip(data["X"], data["y"], data["subject"], strict=True)
    ]


def joined(recordings: list[Recording]) -> tuple[Tensor, Tensor]:
    """One stream of frames, [T, 6], and the exercise at each, [T]."""
    labels = [torch.full((len(each.frames),), each.exercise) for each in recordings]
    return torch.cat([each.frames for each in recordings]), torch.cat(labels)
