"""Time and memory against the length of a stream, beside softmax attention, on one thread."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from . import charts, contenders, machine
from .contenders import CHUNK, Contender, Problem, Shape
from .steps import duration
from .table import best_in_turns

#: One small head, because at the longest length its cache alone takes 5 GB.
DIM = 64
LENGTHS = [10**power for power in range(3, 8)]
SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")
#: Tokens in one call of a prompt.
BLOCK = 64
#: Where the crossover is looked for.
SHORT_LENGTHS = [1, 2, 4, 8, 16, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048]
TIMINGS = 5


@dataclass(frozen=True)
class Cost:
    """Of one more token, in seconds, and of the whole stream, in bytes."""

    decoded: float
    in_a_prompt: float
    memory: int


def problem(tokens: int) -> Problem:
    return Problem(Shape(1, 1, tokens, DIM, DIM))


def retention_costs() -> Iterator[Cost]:
    """Two streams go the whole way, and each length is timed on the stretch that leads to it."""
    streams = {tokens: contenders.retain(problem(tokens)) for tokens in (1, BLOCK)}
    for start, end in zip([0, *LENGTHS], LENGTHS, strict=False):
        seconds = {}
        for tokens, stream in streams.items():
            steps = -((start - end) // (tokens * TIMINGS))
            seconds[tokens] = min(stream.seconds(steps) for _ in range(TIMINGS)) / (steps * tokens)
        yield Cost(seconds[1], seconds[BLOCK], streams[1].state_bytes)


def attention_cost(length: int) -> Cost | None:
    """None if the cache would not fit."""
    if 1.5 * length * 2 * DIM * 4 > machine.spare_bytes():
        return None

    def measure(tokens: int) -> tuple[float, int]:
        stream = contenders.retain_attention(problem(tokens), length - tokens)
        return 1 / (tokens * stream.steps_per_second(least_seconds=0.5)), stream.state_bytes

    (decoded, memory), (in_a_prompt, _) = measure(1), measure(BLOCK)
    return Cost(decoded, in_a_prompt, memory)


def crossover(pair_at: Callable[[int], tuple[Contender, Contender]]) -> str:
    """From which length the first of the pair is always the faster."""
    since = f"at no length up to {SHORT_LENGTHS[-1]:,}"
    for length in reversed(SHORT_LENGTHS):
        runners = {
            side: partial(contender.steps_per_second, CHUNK, 0.02)
            for side, contender in enumerate(pair_at(length))
        }
        best = best_in_turns(runners, TIMINGS)
        if best[0] < best[1]:
            break
        since = f"from {length:,} tokens on" if length > 1 else "from the first token on"
    return since


def size(count: float) -> str:
    unit, scale = next((u, s) for u, s in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)) if count >= s)
    return f"{count / scale:.3g} {unit}"


def cells(cost: Cost | None) -> list[str]:
    if cost is None:
        return ["skipped: too little memory", "", ""]
    return [duration(cost.decoded), duration(cost.in_a_prompt), size(cost.memory)]


def lines(chart: Path) -> Iterator[str]:
    yield (
        "| Tokens so far | Retention: a step | A token of a prompt | State "
        "| Attention: a step | A token of a prompt | Cache |"
    )
    yield "|---" * 7 + "|"
    curves: dict[str, dict[int, Cost]] = {"retention": {}, "softmax attention": {}}
    for length, ours in zip(LENGTHS, retention_costs(), strict=True):
        curves["retention"][length] = ours
        if theirs := attention_cost(length):
            curves["softmax attention"][length] = theirs
        power = str(len(str(length)) - 1).translate(SUPERSCRIPTS)
        yield f"| 10{power} | {' | '.join(cells(ours) + cells(theirs))} |"

    def panel(figure: Callable[[Cost], float]) -> charts.Curves:
        return {name: {n: figure(cost) for n, cost in by.items()} for name, by in curves.items()}

    panels = {
        ("A step of decoding", "s"): panel(lambda cost: cost.decoded),
        ("A token of a prompt", "s"): panel(lambda cost: cost.in_a_prompt),
        ("Memory", "B"): panel(lambda cost: cost.memory),
    }
    charts.draw_curves(panels, f"One head of {DIM}×{DIM}. {contenders.setting()}", chart)

    decoding = crossover(
        lambda n: (contenders.retain(problem(1)), contenders.retain_attention(problem(1), n - 1))
    )
    prompt = crossover(
        lambda n: (contenders.retain(problem(n)), contenders.retain_attention(problem(n)))
    )
    if decoding == prompt:
        yield f"\nRetention is the faster {decoding}, both when decoding and over a whole prompt."
    else:
        yield f"\nRetention is the faster {decoding} when decoding, and {prompt} over a prompt."
