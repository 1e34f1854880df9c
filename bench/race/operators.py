"""The operator against its peers and the machine's limits, in float32."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial

from . import contenders, machine
from .charts import Panels
from .contenders import CHUNK, Contender, Problem, RaceError, Shape
from .table import Row, best_in_turns

ROUNDS = 6
#: The project's own tolerance in float32, as ‖difference‖ / ‖output‖.
TOLERANCE = 1e-5
PYTORCH_CHUNKS = (32, 64, 128)

#: Each with its targets: the lead over the fastest peer, and the share of the FMA peak.
PREFILLS = [
    (Shape(1, 16, 4096, 64, 64), 2.2, None),
    (Shape(1, 16, 4096, 128, 128), 2.0, 0.75),
    (Shape(1, 8, 2048, 256, 512), 1.6, 0.80),
]
#: Each with its targets: the lead over ggml, and the share of the memory bandwidth.
DECODES = [(Shape(256, 16, 1, 128, 128), 1.8, 0.75), (Shape(1, 16, 1, 128, 128), 2.0, None)]
THREADED = [Shape(1, 16, 4096, 128, 128), Shape(1, 1, 4096, 128, 128), Shape(1, 1, 2048, 256, 512)]
#: Of the gain that the FMA peak gets from a second thread.
THREAD_TARGET = 0.85
ATTENTION = Shape(1, 16, 4096, 128, 128)

Speeds = dict[str, float]


def require_same_output(problem: Problem, field: Mapping[str, Contender]) -> None:
    """A race means nothing unless all compute the same thing, on the very arrays that are timed."""
    for contender in field.values():
        contender.run(problem.position + 1)  # retain gets to the position; a peer starts there.
    (first, ours), *others = ((name, each.output().double()) for name, each in field.items())
    # ggml and ONNX Runtime multiply by a rounded λ at every token.
    tolerance = TOLERANCE + problem.shape.tokens * 2**-24
    for name, theirs in others:
        error = float((theirs - ours).norm() / ours.norm())
        if not error <= tolerance:
            raise RaceError(f"{name} differs from {first} by {error:.1e} on {problem.shape}")


def race(
    problem: Problem,
    field: Mapping[str, Contender],
    limit: Callable[[], float] | None = None,
    rounds: int = ROUNDS,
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


def prefill(shape: Shape, lead: float, share: float | None) -> tuple[Speeds, list[Row]]:
    problem = Problem(shape)
    chunked = {f"PyTorch in chunks of {n}": contenders.pytorch(problem, n) for n in PYTORCH_CHUNKS}
    field = {"retain": contenders.retain(problem), **chunked, **peers_of(problem)}
    speeds, peak = race(problem, field, partial(machine.fma_peak, 1))
    best_chunked = max(speeds.pop(name) for name in chunked)
    speeds = {"retain": speeds["retain"], "PyTorch": best_chunked, **speeds}
    fastest = max(speeds.keys() - {"retain"}, key=lambda name: speeds[name])
    flops = 4 * matrix_entries(shape) * speeds["retain"]
    of_peers = lead_row(f"Prefill, {shape}", speeds, fastest, lead)
    work = "The same, against the FMA peak"
    of_peak = share_row(work, flops / peak, f"{peak / 1e9:.0f} GFLOP/s", share)
    if share:  # Close to the peak, no lead can grow.
        target = f"{of_peers.target}, or the next row"
        of_peers = replace(of_peers, target=target, met=of_peers.met or of_peak.met)
    return speeds, [of_peers, of_peak]


def decode(shape: Shape, lead: float, share: float | None) -> tuple[Speeds, list[Row]]:
    problem = Problem(shape)
    field = {"retain": contenders.retain(problem), **peers_of(problem)}
    speeds, bandwidth = race(problem, field, partial(machine.read_bandwidth, 1) if share else None)
    rows = [lead_row(f"Decoding {shape.describe_streams()}, {shape}", speeds, "ggml", lead)]
    if share:
        read = 4 * matrix_entries(shape) * speeds["retain"]
        work = "The same, its matrices against the bandwidth"
        rows.append(share_row(work, read / bandwidth, f"{bandwidth / 1e9:.1f} GB/s", share))
    return speeds, rows


def two_threads(shape: Shape) -> Row:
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
    best = best_in_turns(runners, ROUNDS)
    ours, peak = (best[name, 2] / best[name, 1] for name in ("retain", "peak"))
    of_what = f"the FMA peak's gain: {ours:.2f}× against {peak:.2f}×"
    return share_row(work, ours / peak, of_what, THREAD_TARGET)


def attention(shape: Shape) -> Row:
    problem = Problem(shape)
    field = {
        "retain": contenders.retain_attention(problem),
        "PyTorch": contenders.flash_attention(problem),
    }
    speeds, _ = race(problem, field, rounds=ROUNDS // 2)
    return lead_row(f"Softmax attention, prefill, {shape}", speeds, "PyTorch", None)


def rows(panels: Panels) -> Iterator[Row]:
    """Leaves the figures for the chart in `panels`."""
    for shape, lead, share in PREFILLS:
        panels[f"Prefill\n{shape}"], measured = prefill(shape, lead, share)
        yield from measured
    for shape, lead, share in DECODES:
        speeds, measured = decode(shape, lead, share)
        panels[f"Decoding {shape.describe_streams()}\n{shape}"] = speeds
        yield from measured
    yield from map(two_threads, THREADED)
    yield attention(ATTENTION)
