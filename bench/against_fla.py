"""Times flash-linear-attention on the GPU, in the two shapes that tools/gpu-check has targets for.

It prints a line of `kernel,milliseconds` for each. FLA's retention has one decay per head and no
rotation; chunk_gla is its nearest with one decay per channel. That and the other gated kernels
stand beside our rows head_gate, channel_gate and gated_delta.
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
KERNELS = [
    "chunk_retention",
    "fused_chunk_retention",
    "fused_recurrent_retention",
    "chunk_gla",
    "chunk_simple_gla",
    "chunk_gated_delta_rule",
    "fused_recurrent_gated_delta_rule",
]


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
    decodes, has_delta_rule = name.startswith("fused_recurrent"), name.endswith("delta_rule")
    shape = (256, 1, HEADS, DIM) if decodes else (8, 8192, HEADS, DIM)
    kind = {"device": "cuda", "dtype": torch.bfloat16}
    # The delta rule is stable for keys of about unit length.
    deviations = (1.0, DIM**-0.5 if has_delta_rule else 1.0, 1.0)
    inputs = [torch.normal(0.0, deviation, shape, **kind) for deviation in deviations]
    options = {}
    if not name.endswith("retention"):
        options["g"] = torch.full(shape if name == "chunk_gla" else shape[:3], -0.01, **kind)
    if has_delta_rule:
        options["beta"] = torch.full(shape[:3], 0.5, **kind)
    if decodes:
        state = torch.randn((shape[0], HEADS, DIM, DIM), device="cuda")
        options |= {"initial_state": state, "output_final_state": True}
    return lambda: kernel(*inputs, **options)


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
