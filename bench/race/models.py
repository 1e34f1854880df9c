"""The same checkpoint in retain, llama.cpp and OpenVINO GenAI, and against the machine's limits."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from . import charts, contenders, machine, racers
from .charts import format_speed
from .checkpoints import SHAPES, TITLES, layer_weights
from .racers import DEPTH, PROMPT, STEPS, THREADS, Racer
from .table import Choice, Row, best_in_turns, heading, line, with_heading

WORKS = {"prompt": f"Prompt of {PROMPT}", "decode": "Decoding", "deep": f"After {DEPTH:,} tokens"}
#: The lead over llama.cpp, or else the share of the limit: for SmolLM2, and for the others.
TARGETS = {
    "prompt": ((2, 0.85), (2, 0.85)),
    "decode": ((1.5, 0.9), (1.5, 0.85)),
    "deep": ((2, None), (1.3, None)),
}

#: For each contender.
Figures = dict[str, float]


@dataclass
class Result:
    model: str
    weights: str
    speeds: dict[str, Figures] = field(default_factory=dict)
    #: For each work, what retain does in a second, and what the machine can.
    rates: dict[str, tuple[float, float]] = field(default_factory=dict)
    peak_bytes: Figures = field(default_factory=dict)
    file_bytes: Figures = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{TITLES[self.model]} {self.weights}"

    def share(self, work: str) -> float:
        done, limit = self.rates[work]
        return done / limit if limit else 0


def best_of(figures: dict[Racer, float]) -> Figures:
    """llama.cpp runs twice, with flash attention and without."""
    return {
        name: max(figure for racer, figure in figures.items() if racer.name == name)
        for name in (racer.name for racer in figures)
    }


def in_turns(
    runners: Sequence[Racer], work: str, turns: int, limit: Callable[[int], float]
) -> tuple[Figures, float]:
    """The tokens/s of each, and the higher of the limit just before and just after."""
    order = ("read", PROMPT) if work == "prompt" else ("steps", STEPS)
    timings = {
        racer: partial(racer.tokens_per_second, *order, from_empty=work != "deep")
        for racer in runners
    }
    before = limit(THREADS)
    speeds = best_of(best_in_turns(timings, turns))
    return speeds, max(before, limit(THREADS))


def measure(result: Result, runners: Sequence[Racer], choice: Choice) -> None:
    ours, bandwidths = runners[0], []
    if "prompt" in choice.rows:
        speeds, peak = in_turns(runners, "prompt", (choice.turns + 1) // 2, machine.int8_peak)
        result.speeds["prompt"] = speeds
        result.rates["prompt"] = 2 * layer_weights(result.model) * speeds["retain"], peak
    # A RetNet's step is the same at any depth.
    depths = {"decode": 0} | ({} if result.model == "retnet" else {"deep": DEPTH})
    depths = {work: depth for work, depth in depths.items() if work in choice.rows}
    for work, depth in depths.items():
        for racer in runners if depth else ():
            racer.reach_depth()
        result.speeds[work], bandwidth = in_turns(
            runners, work, choice.turns, machine.read_bandwidth
        )
        bandwidths.append(bandwidth)
    for work, depth in depths.items():
        read = ours.ask("bytes", depth) * result.speeds[work]["retain"]
        result.rates[work] = read, max(bandwidths)
    if "deep" in depths:
        result.peak_bytes = {racer.name: racer.peak_bytes() for racer in runners}
    result.file_bytes = {racer.name: racer.file.stat().st_size for racer in runners}


def race(model: str, weights: str, runners: Sequence[Racer], choice: Choice) -> Result:
    result = Result(model, weights)
    with ExitStack() as stack:
        for racer in runners:
            stack.enter_context(racer.running(DEPTH + choice.turns * STEPS))
        measure(result, runners, choice)
    if "llama.cpp" in result.peak_bytes:
        result.peak_bytes["llama.cpp"] = racers.llama_peak_bytes(model, weights)
    return result


def figures(result: Result) -> Iterator[str]:
    """Lines of the table in docs/performance.md."""

    def speed(work: str, name: str) -> str:
        if work not in result.speeds:
            return ""
        share = result.share(work) if name == "retain" else 0
        return format_speed(result.speeds[work][name]) + (f" ({share:.0%})" if share else "")

    for name in result.file_bytes:
        sizes = (result.peak_bytes, result.file_bytes)
        yield line(
            f"**{result}**" if name == "retain" else name,
            *(speed(work, name) for work in WORKS),
            *(f"{size[name] / 1e6:,.0f}" if size else "" for size in sizes),
        )


def targets(result: Result) -> Iterator[Row]:
    for work, speeds in result.speeds.items():
        lead, share = TARGETS[work][result.model != "smol"]
        unit = "GOP/s" if work == "prompt" else "GB/s"
        measured = f"**{result.share(work):.1%}** of {result.rates[work][1] / 1e9:,.1f} {unit}"
        wanted = {f"{share:.0%}": result.share(work) >= share} if share else {}
        if "llama.cpp" in speeds:
            ratio = speeds["retain"] / speeds["llama.cpp"]
            measured = f"**{ratio:.2f}×** llama.cpp; {measured}"
            wanted = {f"{lead}×": ratio >= lead} | wanted
        elif work == "prompt":
            wanted = {}
        met = any(wanted.values()) if wanted else None
        yield Row(f"{result}: {WORKS[work]}", measured, " or ".join(wanted), met)
    if "llama.cpp" in result.peak_bytes:
        for work, sizes in (("Peak memory", result.peak_bytes), ("File", result.file_bytes)):
            ratio = sizes["retain"] / sizes["llama.cpp"]
            yield Row(f"{result}: {work}", f"**{ratio:.2f}×** llama.cpp's", "1×", ratio <= 1)


def draw(results: Sequence[Result], chart: Path) -> None:
    works = {
        f"{title}: tokens per second on two threads": {
            f"{TITLES[result.model]}\n{result.weights}{'*' * (result.model in SHAPES)}": (
                result.speeds[work]
            )
            for result in results
            if result.model != "retnet"
        }
        for work, title in WORKS.items()
    }
    charts.draw_speeds(works, f"{contenders.setting()}. *With random weights.", chart)


def prepare(choice: Choice) -> dict[tuple[str, str], list[Racer]]:
    return {
        (model, weights): racers.field(model, weights, choice.peers)
        for model in choice.models
        for weights in choice.types
    }


def lines(choice: Choice, chart: Path | None) -> Iterator[str]:
    fields = prepare(choice)
    yield heading("Tokens/s", *WORKS.values(), "Peak MB", "File MB")
    results = []
    for (model, weights), runners in fields.items():
        results.append(race(model, weights, runners, choice))
        yield from figures(results[-1])
    yield ""
    yield from with_heading(row for result in results for row in targets(result))
    if chart:
        draw(results, chart)
