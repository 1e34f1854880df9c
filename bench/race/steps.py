"""How long single steps of decoding take, on one thread."""

import statistics
from collections.abc import Iterator

from . import contenders
from .contenders import CHUNK, Contender, Problem, Shape

ONE_STREAM = Shape(1, 16, 1, 128, 128)
MANY_STREAMS = Shape(256, 16, 1, 128, 128)
LARGE_HEADS = Shape(1, 8, 1, 256, 512)


def duration(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}".replace("1e+03", "1,000")
    return f"{seconds * 1e9:.0f} ns"


def line(work: str, contender: Contender, chunks: int) -> str:
    contender.run(CHUNK)
    times = [contender.seconds() for _ in range(chunks * CHUNK)]
    # What the operator does comes round with each chunk, and what else the machine does, does not.
    in_a_chunk = max(statistics.median(times[place::CHUNK]) for place in range(CHUNK))
    figures = " | ".join(map(duration, (statistics.median(times), in_a_chunk, max(times))))
    return f"| {work} | {figures} | {len(times):,} |"


def lines() -> Iterator[str]:
    yield "| Decoding | Median step | Slowest of a chunk's 16 | Slowest seen | Steps |"
    yield "|---|---|---|---|---|"
    one, many = Problem(ONE_STREAM), Problem(MANY_STREAMS)
    yield line(f"One stream, {ONE_STREAM}", contenders.retain(one), 256)
    yield line("The same in the recurrent form", contenders.retain(one, form="recurrent"), 256)
    yield line(f"One stream, {LARGE_HEADS}", contenders.retain(Problem(LARGE_HEADS)), 256)
    work = f"{MANY_STREAMS.describe_streams()} at one position, {MANY_STREAMS}"
    yield line(work, contenders.retain(many), 8)
    yield line("The same at different positions", contenders.retain(many, staggered=True), 8)
