"""The programs that the race runs, and this machine's limits."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
RETAIN = ROOT / "build/retain"
#: Where bench/peers puts what it compiles for this machine.
PROGRAMS = ROOT / "build/race"
#: llama.cpp and ggml, as an installed prefix: bin/, include/ and lib/.
LLAMA = Path(os.environ["RETAIN_LLAMA"])


def run_json(*command: object) -> Any:
    return json.loads(subprocess.check_output([str(word) for word in command]))


def fma_peak(threads: int) -> float:
    """In FLOP/s, on float32."""
    return float(run_json(PROGRAMS / "limits", "fma", threads))


def read_bandwidth(threads: int) -> float:
    """In bytes/s, from main memory."""
    return float(run_json(PROGRAMS / "limits", "read", threads))
