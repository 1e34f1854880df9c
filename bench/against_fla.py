"""Times flash-linear-attention on the GPU, in the two shapes that tools/gpu-check has targets for.

Its retention has one decay per head and no rotation; chunk_gla is its nearest with one per channel.
"""

import importlib
import time
from collections.abc import Callable

import torch

HEADS, DIM = 16, 128
CALLS = 16


def milliseconds(call: Callable[[], object]) -> float:
    """The best of several runs of queued calls. The first, which compiles, is never that."""
    seconds = []
    for _ in range(6):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(CALLS):
            call()
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    return 1000 * min(seconds) / CALLS


def inputs(streams: int, tokens: int) -> list[torch.Tensor]:
    shape = (streams, tokens, HEADS, DIM)
    return [torch.randn(shape, device="cuda", dtype=torch.bfloat16) for _ in "qkv"]


def main() -> None:
    retention = importlib.import_module("fla.ops.retention")
    gla = importlib.import_module("fla.ops.gla")
    prompt, step = inputs(8, 8192), inputs(256, 1)
    gate = torch.full_like(prompt[0], -0.01)
    state = torch.zeros(256, HEADS, DIM, DIM, device="cuda")
    calls: dict[str, Callable[[], object]] = {
        "forward, chunk_retention": lambda: retention.chunk_retention(*prompt),
        "decoding, fused_recurrent_retention": lambda: retention.fused_recurrent_retention(
            *step, initial_state=state, output_final_state=True
        ),
        "forward, chunk_gla": lambda: gla.chunk_gla(*prompt, gate),
    }
    with torch.no_grad():
        for name, call in calls.items():
            print(f"{name}: {milliseconds(call):.3f} ms", flush=True)


if __name__ == "__main__":
    main()
