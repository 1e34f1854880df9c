"""Times flash-linear-attention on the GPU, in the two shapes that tools/gpu-check has targets for.

It prints a line of `kernel,milliseconds` for each. FLA's retention has one decay per head and no
rotation; chunk_gla is its nearest with one decay per channel.
"""

import argparse
import importlib
import importlib.util
import math
import sys
import time
import traceback
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

HEADS, DIM = 16, 128
CALLS, RUNS = 16, 5
KERNELS = ["chunk_retention", "fused_chunk_retention", "fused_recurrent_retention", "chunk_gla"]


def unpack(wheels: Path, site: Path) -> None:
    """Without pip, which a machine may lack. Triton reads a kernel's source from its file."""
    for needed in ("torch", "triton"):
        if importlib.util.find_spec(needed) is None:
            sys.exit(f"{sys.executable} has no {needed}")
    for wheel in wheels.glob("*.whl"):
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(site)


def prepare(torch: Any, name: str) -> Callable[[], object]:
    kernel = getattr(importlib.import_module("fla.ops"), name)
    decodes = name == "fused_recurrent_retention"
    shape = (256, 1, HEADS, DIM) if decodes else (8, 8192, HEADS, DIM)
    inputs = [torch.randn(shape, device="cuda", dtype=torch.bfloat16) for _ in "qkv"]
    if decodes:
        state = torch.randn((shape[0], HEADS, DIM, DIM), device="cuda")
        return lambda: kernel(*inputs, initial_state=state, output_final_state=True)
    if name == "chunk_gla":
        inputs.append(torch.full_like(inputs[0], -0.01))
    return lambda: kernel(*inputs)


def milliseconds(torch: Any, call: Callable[[], object]) -> float:
    """The best of several runs of queued calls, after one call that tunes."""
    call()
    seconds = []
    for _ in range(RUNS):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(CALLS):
            call()
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    return 1000 * min(seconds) / CALLS


def race(kernels: list[str], untimed: bool) -> bool:
    """Goes on after a kernel that fails, and returns whether none did."""
    torch = importlib.import_module("torch")
    torch.set_grad_enabled(False)
    all_ran = True
    for name in kernels:
        try:
            taken = milliseconds(torch, prepare(torch, name))
            print(f"{name},{math.nan if untimed else taken:.4f}", flush=True)
        except Exception:
            traceback.print_exc()
            all_ran = False
    return all_ran


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernels", nargs="*", default=KERNELS, help="names in fla.ops")
    parser.add_argument("--untimed", action="store_true", help="print nan for each time")
    parser.add_argument(
        "--unpack", nargs=2, type=Path, metavar=("WHEELS", "SITE"), help="only unpack FLA"
    )
    arguments = parser.parse_args()
    if arguments.unpack:
        unpack(*arguments.unpack)
    elif not race(arguments.kernels, arguments.untimed):
        sys.exit(1)


if __name__ == "__main__":
    main()
