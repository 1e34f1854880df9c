"""The operator against its peers and the machine's limits."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial

import torch

from . import contenders, machine
from .contenders import CHUNK, Contender, Problem, Shape
from .machine import RaceError
from .table import Choice, Row, best_in_turns, heading, line, with_heading

#: The project's own tolerance in float32, as ‖difference‖ / ‖output‖.
TOLERANCE = 1e-5
#: PyTorch's state is rounded twice in a chunk: up to 256 errors of about 2⁻⁹, which add at random.
BFLOAT16_TOLERANCE = 256**0.5 * 2**-9
PYTORCH_CHUNKS = {torch.float32: (32, 64, 128), torch.bfloat16: (32, 64, 128, 256)}
CONTENDERS = ("retain", "PyTorch", "ggml", "ONNX Runtime")

#: Each with its targets: the lead over the fastest peer, and the share of the FMA peak.
PREFILLS = [
    (Shape(1, 16, 4096, 64, 64), 2.2, None),
    (Shape(1, 16, 4096, 128, 128), 2.0, 0.75),
    (Shape(1, 8, 2048, 256, 512), 1.6, 0.80),
]
#: Each with its targets: the lead over ggml, and the share of the memory bandwidth.
DECODES = [(Shape(256, 16, 1, 128, 128), 1.8, 0.75), (Shape(1, 16, 1, 128, 128), 2.0, None)]
#: With the lead over PyTorch, which is for a processor with bfloat16 products.
BFLOAT16 = (Shape(1, 16, 4096, 128, 128), 2.0)
THREADED = [Shape(1, 16, 4096, 128, 128), Shape(1, 1, 4096, 128, 128), Shape(1, 1, 2048, 256, 512)]
#: Of the gain that the FMA peak gets from a second thread.
THREAD_TARGET = 0.85
ATTENTION = Shape(1, 16, 4096, 128, 128)

Speeds = dict[str, float]
#: A line of figures, and how they compare with the targets.
Result = tuple[str, list[Row]]


def require_same_output(problem: Problem, field: Mapping[str, Contender]) -> None:
    """A race means nothing unless all compute the same thing, on the very arrays that are timed."""
    for contender in field.values():
        contender.run(problem.position + 1)  # retain gets to the position; a peer starts there.
    (first, ours), *others = ((name, each.output().double()) for name, each in field.items())
    # ggml and ONNX Runtime multiply by a rounded λ at every token.
    tolerance = TOLERANCE + problem.shape.tokens * 2**-24
    if problem.v.dtype == torch.bfloat16:
        tolerance = BFLOAT16_TOLERANCE
    for name, theirs in others:
        error = float((theirs - ours).norm() / ours.norm())
        if not error <= tolerance:
            raise RaceError(f"{name} differs from {first} by {error:.1e} on {problem.shape}")


def race(
    problem: Problem,
    field: Mapping[str, Contender],
    rounds: int,
    limit: Callable[[], float] | None = None,
) -> tuple[Speeds, float]:
    """The tokens/s of each contender, and the limit that took its turns with them."""
    require_same_output(problem, field)
    shape = problem.shape
    runners: dict[str, Callable[[], float]] = {
        name: partial(contender.steps_per_second, CHUNK if shape.tokens == 1 else 1)
        for name, contender in field.items()
    }
    best = best_in_turns({"limit": limit or (lambda: 0), **runners}, rounds)
    return {name: best[name] * shape.streams * shape.tokens for name in field}, best["limit"]


def peers_of(problem: Problem) -> dict[str, Contender]:
    """Those that have a kernel for it."""
    is_square = problem.shape.key_dim == problem.shape.value_dim
    return ({"ggml": contenders.ggml(problem)} if is_square else {}) | {
        "ONNX Runtime": contenders.onnx_runtime(problem)
    }


def lead_row(work: str, speeds: Speeds, rival: str, target: float | None) -> Row:
    peers = ", ".join(f"{name} {speed:,.0f}" for name, speed in speeds.items() if name != "retain")
    lead = speeds["retain"] / speeds[rival]
    measured = f"**{lead:.2f}×** {rival}: {speeds['retain']:,.0f} tokens/s; {peers}"
    return Row(work, measured, f"{target}×", lead >= target) if target else Row(work, measured)


def share_row(work: str, share: float, of_what: str, target: float | None) -> Row:
    measured = f"**{share:.1%}** of {of_what}"
    return Row(work, measured, f"{target:.0%}", share >= target) if target else Row(work, measured)


def matrix_entries(shape: Shape) -> int:
    return shape.heads * shape.key_dim * shape.value_dim


def figures(work: str, speeds: Speeds, share: float | None = None) -> str:
    """A line of the table in docs/performance.md."""
    cells = (f"{speeds[name]:,.0f}" if name in speeds else "" for name in CONTENDERS)
    return line(work, *cells, f"{share:.0%}" if share else "")


def race_prefill(
    problem: Problem, peers: Mapping[str, Contender], rounds: int
) -> tuple[Speeds, float]:
    """With PyTorch at its best chunk size, and the FMA peak."""
    sizes = PYTORCH_CHUNKS[problem.v.dtype]
    chunked = {f"PyTorch in chunks of {n}": contenders.pytorch(problem, n) for n in sizes}
    field = {"retain": contenders.retain(problem), **chunked, **peers}
    speeds, peak = race(problem, field, rounds, partial(machine.fma_peak, 1))
    best_chunked = max(speeds.pop(name) for name in chunked)
    return {"retain": speeds["retain"], "PyTorch": best_chunked, **speeds}, peak


def prefill(shape: Shape, lead: float, share: float | None, rounds: int) -> Result:
    problem = Problem(shape)
    speeds, peak = race_prefill(problem, peers_of(problem), rounds)
    fastest = max(speeds.keys() - {"retain"}, key=lambda name: speeds[name])
    flops = 4 * matrix_entries(shape) * speeds["retain"]
    of_peers = lead_row(f"Prefill, {shape}", speeds, fastest, lead)
    work = "The same, against the FMA peak"
    of_peak = share_row(work, flops / peak, f"{peak / 1e9:.0f} GFLOP/s", share)
    if share:  # Close to the peak, no lead can grow.
        target = f"{of_peers.target}, or the next row"
        of_peers = replace(of_peers, target=target, met=of_peers.met or of_peak.met)
    return figures(of_peers.work, speeds, flops / peak), [of_peers, of_peak]


def prefill_in_bfloat16(shape: Shape, lead: float, rounds: int) -> Result:
    speeds, _ = race_prefill(Problem(shape, torch.bfloat16), {}, rounds)
    work = f"Prefill in bfloat16, {shape}"
    return figures(work, speeds), [lead_row(work, speeds, "PyTorch", lead)]


def decode(shape: Shape, lead: float, share: float | None, rounds: int) -> Result:
    problem = Problem(shape)
    field = {"retain": contenders.retain(problem), **peers_of(problem)}
    limit = partial(machine.read_bandwidth, 1) if share else None
    speeds, bandwidth = race(problem, field, rounds, limit)
    of_peers = lead_row(f"Decoding {shape.describe_streams()}, {shape}", speeds, "ggml", lead)
    if not share:
        return figures(of_peers.work, speeds), [of_peers]
    reached = 4 * matrix_entries(shape) * speeds["retain"] / bandwidth
    work = "The same, its matrices against the bandwidth"
    of_bandwidth = share_row(work, reached, f"{bandwidth / 1e9:.1f} GB/s", share)
    return figures(of_peers.work, speeds, reached), [of_peers, of_bandwidth]


def two_threads(shape: Shape, rounds: int) -> Row:
    work = f"Two threads, prefill, {shape}"
    if machine.cores() < 2:
        return Row(work, "skipped: this process has one core")
    problem = Problem(shape)
    field = {threads: contenders.retain(problem, threads) for threads in (1, 2)}
    for contender in field.values():
        contender.run(1)
    if not field[1].output().equal(field[2].output()):
        raise RaceError(f"two threads change the output of {shape}")
    runners: dict[tuple[str, int], Callable[[], float]] = {}
    for threads, contender in field.items():
        runners["peak", threads] = partial(machine.fma_peak, threads)
        runners["retain", threads] = contender.steps_per_second
    best = best_in_turns(runners, rounds)
    ours, peak = (best[name, 2] / best[name, 1] for name in ("retain", "peak"))
    of_what = f"the FMA peak's gain: {ours:.2f}× against {peak:.2f}×"
    return share_row(work, ours / peak, of_what, THREAD_TARGET)


def attention(shape: Shape, rounds: int) -> Result:
    problem = Problem(shape)
    field = {
        "retain": contenders.retain_attention(problem),
        "PyTorch": contenders.flash_attention(problem),
    }
    speeds, _ = race(problem, field, (rounds + 1) // 2)
    return figures(f"Attention's prefill, {shape}", speeds), []


def results(choice: Choice) -> Iterator[Result]:
    if "prompt" in choice.rows:
        yield from (prefill(*work, choice.turns) for work in PREFILLS)
    if "bfloat16" in choice.rows:
        yield prefill_in_bfloat16(*BFLOAT16, choice.turns)
    if "decode" in choice.rows:
        yield from (decode(*work, choice.turns) for work in DECODES)
    if "attention" in choice.rows:
        yield attention(ATTENTION, choice.turns)


def lines(choice: Choice) -> Iterator[str]:
    yield f"{contenders.versions()}.\n"
    yield heading("Tokens/s", *CONTENDERS, "Share of the limit")
    targets = []
    for text, rows in results(choice):
        yield text
        targets += rows
    if "threads" in choice.rows:
        targets += [two_threads(shape, choice.turns) for shape in THREADED]
    yield ""
    yield from with_heading(targets)
