"""What the native command gives, to compare with."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

ROOT = Path(__file__).parents[3]


def command(*arguments, lines=""):
    words = [ROOT / "tools/run", *map(str, arguments)]
    return subprocess.check_output(words, input=lines, text=True)


def native_logits(ids, *flags):
    with tempfile.TemporaryDirectory() as folder:
        given, found = Path(folder, "ids.safetensors"), Path(folder, "logits.safetensors")
        save_file({"input_ids": np.array(ids, np.int64)}, given)
        command("score", "--ids", given, "--logits", found, *flags)
        return load_file(found)["logits"]


def distance(ours, truth):
    """The largest difference over the largest value. Logits must be within 1e-4."""
    return abs(np.reshape(ours, truth.shape) - truth).max() / abs(truth).max()
