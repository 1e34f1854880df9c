"""Raw float32 for .ci/small.

floats.py make FIRST LAST      prints those frames of a made-up recording of six features
floats.py compare FILE TRUTH   fails unless they agree to 1e-5 of the largest number
"""

import math
import sys
from array import array
from pathlib import Path


def make(first: str, last: str) -> None:
    frames = range(int(first), int(last))
    waves = (
        2 * math.sin(t * (c + 1) / 23 + c) * math.cos(t / 90) for t in frames for c in range(6)
    )
    sys.stdout.buffer.write(array("f", waves).tobytes())


def compare(file: str, truth: str) -> None:
    ours, theirs = (array("f", Path(name).read_bytes()) for name in (file, truth))
    assert len(ours) == len(theirs) > 0, (len(ours), len(theirs))
    assert all(map(math.isfinite, ours))
    error = max(abs(a - b) for a, b in zip(ours, theirs, strict=True)) / max(map(abs, theirs))
    print(f"off the host's outputs by {error:.1e} of the largest")
    assert error <= 1e-5


if __name__ == "__main__":
    {"make": make, "compare": compare}[sys.argv[1]](*sys.argv[2:])
