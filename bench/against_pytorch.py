"""retain against PyTorch at its best, in turns, in one run: chunkwise retention against a carefully
written one, or xPos attention against flash attention with no position encoding."""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

RETAIN = Path(__file__).resolve().parents[1] / "build/retain"
LOG_DECAY = -0.01
PYTORCH_CHUNKS = (32, 64, 128)
# With these flags retain computes what the peer does. It is timed with its default tables.
PEER_FLAGS = {
    "retention": ["--scale", "1", "--log-decay", str(LOG_DECAY)],
    "attention": ["--op", "attention", "--rotary-dim", "0"],
}


def pytorch_chunkwise(q: Tensor, k: Tensor, v: Tensor, chunk: int) -> Callable[[], Tensor]:
    """On the BLAS, rotation and decay included, for [heads, tokens, channels]. It has no scale."""
    heads, tokens, key_dim = q.shape
    theta = 10000.0 ** -(torch.arange(0, key_dim, 2) / key_dim)
    rate = torch.complex(torch.full_like(theta, LOG_DECAY), theta)
    steps = torch.arange(1, chunk + 1)[:, None]
    up, down, carry = (
        (rate * steps).exp(),
        (-rate.conj() * steps).exp(),
        (rate.conj() * chunk).exp(),
    )

    def times(x: Tensor, factor: Tensor) -> Tensor:
        pairs = torch.view_as_complex(x.unflatten(-1, (-1, 2)))
        return torch.view_as_real(pairs * factor).flatten(-2)

    def run() -> Tensor:
        state, out = torch.zeros(heads, v.shape[2], key_dim), torch.empty_like(v)
        for first in range(0, tokens, chunk):
            span = slice(first, first + chunk)
            qc, kc, vc = times(q[:, span], up), times(k[:, span], down), v[:, span]
            out[:, span] = torch.bmm(qc, state.mT).baddbmm_(torch.bmm(qc, kc.mT).tril_(), vc)
            state = times(state.baddbmm_(vc.mT, kc), carry)
        return out

    return run


def flash_attention(q: Tensor, k: Tensor, v: Tensor) -> Callable[[], Tensor]:
    def run() -> Tensor:
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            return scaled_dot_product_attention(q[None], k[None], v[None], is_causal=True)[0]

    return run


def peers(op: str, q: Tensor, k: Tensor, v: Tensor) -> list[Callable[[], Tensor]]:
    if op == "attention":
        return [flash_attention(q, k, v)]
    return [pytorch_chunkwise(q, k, v, chunk) for chunk in PYTORCH_CHUNKS]


def best_seconds(run: Callable[[], Tensor]) -> float:
    times: list[float] = []
    while len(times) < 3 or sum(times) < 1:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times)


def require_same_function(op: str, q: Tensor, k: Tensor, v: Tensor) -> None:
    """A race means nothing unless both sides compute the same thing."""
    q, k, v = (x[:1, : 2 * max(PYTORCH_CHUNKS)].contiguous() for x in (q, k, v))
    case = {"q": q, "k": k, "v": v, "expected": peers(op, q, k, v)[0]()}
    with tempfile.NamedTemporaryFile() as file:
        save_file({name: tensor[None] for name, tensor in case.items()}, file.name)
        command = [str(RETAIN), "check", file.name, *PEER_FLAGS[op]]
        subprocess.run(command, check=True, stdout=subprocess.PIPE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    shape = {"heads": 16, "tokens": 4096, "key-dim": 128, "value-dim": 128, "threads": 1}
    for name, default in {**shape, "rounds": 5}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--op", choices=PEER_FLAGS, default="retention")
    args = parser.parse_args()
    if args.tokens % max(PYTORCH_CHUNKS):
        parser.error(f"--tokens must be a multiple of {max(PYTORCH_CHUNKS)}")
    flags = [f"--{name}={getattr(args, name.replace('-', '_'))}" for name in [*shape, "op"]]

    torch.set_num_threads(args.threads)
    torch.set_grad_enabled(False)
    q, k, v = (
        torch.randn(args.heads, args.tokens, d)
        for d in (args.key_dim, args.key_dim, args.value_dim)
    )
    require_same_function(args.op, q, k, v)
    print(f"PyTorch {torch.__version__}; tokens/s\n{'retain':>10}{'PyTorch':>10}{'ratio':>8}")
    rounds = []
    for _ in range(args.rounds):
        report = subprocess.check_output([str(RETAIN), "bench", "op", "--json", *flags])
        ours = json.loads(report)["tokens_per_second"]
        seconds = min(map(best_seconds, peers(args.op, q, k, v)))
        theirs = args.tokens / seconds
        rounds.append((ours, theirs, ours / theirs))
        print(f"{ours:10,.0f}{theirs:10,.0f}{ours / theirs:8.2f}", flush=True)
    all_ours, all_theirs, ratios = zip(*rounds, strict=True)
    print(f"best against best: {max(all_ours) / max(all_theirs):.2f}")
    print(f"median of the rounds: {statistics.median(ratios):.2f}")


if __name__ == "__main__":
    main()
