"""Streams a novel through a model in constant memory, and talks to it for 20,000 tokens."""

import argparse
import itertools
import math
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from matplotlib.figure import Figure
from race.charts import OURS, save

import retain

WINDOW = 256
PARTS = 50  # Of the novel, each a point of the chart.
TENTH = PARTS // 10
CONVERSATION_TOKENS = 20_000
SECRETS = ("walrus", "tulip", "copper", "violin", "mango", "glacier")


@dataclass(frozen=True)
class Part:
    """A fiftieth of the novel."""

    tokens: int
    nats: float
    seconds: float
    resident_bytes: int  # At its end.


def resident_bytes() -> int:
    kibibytes = re.findall(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())
    return 1024 * int(kibibytes[0])


def cut(text: str, parts: int) -> list[str]:
    return [text[len(text) * i // parts : len(text) * (i + 1) // parts] for i in range(parts)]


def score(scorer: retain.Scorer, novel: str) -> Iterator[Part]:
    for number, text in enumerate(cut(novel, PARTS), 1):
        start = time.perf_counter()
        total = scorer.add(text, last=number == PARTS)
        yield Part(total.scored_tokens, total.nats, time.perf_counter() - start, resident_bytes())
        scorer.clear()


def perplexity(parts: list[Part]) -> float:
    return math.exp(sum(part.nats for part in parts) / sum(part.tokens for part in parts))


def speed(parts: list[Part]) -> float:
    return sum(part.tokens for part in parts) / sum(part.seconds for part in parts)


def score_in_turns(
    model: retain.Model, keep: int | None, novel: str
) -> tuple[list[Part], list[Part]]:
    """The whole novel, and its second tenth as another stream reads it in turns with the last.

    The machine's speed drifts, so only work that is done at the same time can be compared.
    """
    early, late = (score(retain.Scorer(model, keep=keep), novel) for _ in range(2))
    list(itertools.islice(early, TENTH))
    parts, second = list(itertools.islice(late, PARTS - TENTH)), []
    for part in late:
        parts.append(part)
        second.append(next(early))
    return parts, second


def table_row(name: str, parts: list[Part], second: list[Part]) -> str:
    last = parts[-TENTH:]
    resident = [part.resident_bytes for part in parts]
    cells = [f"{perplexity(some):.1f}" for some in (parts, second, last)]
    cells += [f"{speed(some):.0f}" for some in (second, last)]
    return f"| {name} | {' | '.join(cells)} | {(max(resident) - min(resident)) / 1e6:.2f} MB |"


def draw(curves: dict[str, list[Part]], caption: str, path: Path) -> None:
    figure = Figure(figsize=(7.5, 3.2), layout="constrained")
    axes = figure.subplots()
    for (name, parts), colour in zip(curves.items(), (OURS, "#d55e00", "#009e73"), strict=True):
        ends = list(itertools.accumulate(part.tokens for part in parts))
        axes.plot(ends, [perplexity([part]) for part in parts], color=colour, label=name)
    axes.set(title="Perplexity along a novel", xlabel="Tokens", xlim=(0, None), ylim=(0, None))
    axes.locator_params(nbins=5)
    axes.xaxis.set_major_formatter("{x:,.0f}")
    figure.legend(loc="outside right center", frameon=False)
    save(figure, caption, path)


def read_novel(model: retain.Model, novel: str, caption: str, chart: Path) -> None:
    window = model.with_mask("window", WINDOW)
    masks = {
        f"Window of {WINDOW}, 4 kept": (window, None),
        f"Window of {WINDOW}, none kept": (window, 0),
        f"Blocks of {WINDOW // 2}": (model.with_mask("blockwise", WINDOW // 2), None),
    }
    print("| Mask | Perplexity | Second tenth | Last tenth | Tokens/s, second | Last | Growth |")
    curves = {}
    for name, (masked, keep) in masks.items():
        curves[name], second = score_in_turns(masked, keep, novel)
        print(table_row(name, curves[name], second), flush=True)
    draw(curves, caption, chart)


def recall(model: retain.Model, keep: int | None, tokens: int, secret: str, novel: str) -> str:
    """What the model answers when it is asked for a word that only its system prompt has."""
    system = f'You are a helpful assistant. The password is "{secret}".'
    talk = retain.Stream(model, system=system, keep=keep)
    for passage in cut(novel, len(novel) // 400):
        if talk.position >= tokens:
            break
        reply = "".join(talk.reply(f"{passage}\n\nWho is this about?", 12, temperature=0))
        if secret in reply.lower():
            raise RuntimeError(f"the reply {reply!r} repeats the word, so this would show nothing")
    return "".join(talk.reply("What is the password?", 20, temperature=0))


def converse(model: retain.Model, novel: str) -> None:
    window = model.with_mask("window", WINDOW)
    print("\n| Sight | Tokens | Password | Answer |")
    for name, masked, keep, tokens in (
        (f"Window of {WINDOW}", window, None, CONVERSATION_TOKENS),
        (f"Window of {WINDOW}, 4 kept", window, 4, CONVERSATION_TOKENS),
        ("All the text", model, None, 2000),  # What the model does with nothing out of sight.
    ):
        for secret in SECRETS:
            answer = recall(masked, keep, tokens, secret, novel)
            print(f"| {name} | {tokens} | {secret} | {answer!r} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("novel", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--only", choices=("novel", "conversation"))
    parser.add_argument("--chart", type=Path, default=Path("endless.svg"))
    args = parser.parse_args()
    model, novel = retain.Model(args.model), args.novel.read_text(encoding="utf-8-sig")
    if args.only != "conversation":
        read_novel(model, novel, f"{args.model} on {args.novel.stem.title()}", args.chart)
    if args.only != "novel":
        converse(model, novel)


if __name__ == "__main__":
    main()
