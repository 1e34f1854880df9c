"""What is timed through the command: drafts, the first token, many streams, the bundled model."""

import re
import subprocess
import time
from collections.abc import Iterator, Sequence
from statistics import median

from . import machine
from .machine import RaceError, run_json
from .model_files import retain_file
from .racers import THREADS
from .table import Choice, Row, heading, line, with_heading

STREAMS = 16
#: Two speeds this close count as the same.
SAME = 0.03
#: The model copies this with other line breaks.
LINES = (machine.ROOT / "LICENSE").read_text()[:1100].strip()
#: The start of Jane Austen's Pride and Prejudice.
PASSAGE = (
    "It is a truth universally acknowledged, that a single man in possession of a good fortune,"
    " must be in want of a wife. However little known the feelings or views of such a man may "
    "be on his first entering a neighbourhood, this truth is so well fixed in the minds of the "
    "surrounding families, that he is considered the rightful property of some one or other of "
    'their daughters. "My dear Mr. Bennet," said his lady to him one day, "have you heard that '
    'Netherfield Park is let at last?" Mr. Bennet replied that he had not. "But it is," '
    'returned she; "for Mrs. Long has just been here, and she told me all about it." Mr. Bennet'
    ' made no answer. "Do you not want to know who has taken it?" cried his wife impatiently. '
    '"You want to tell me, and I have no objection to hearing it." This was invitation enough.'
)
#: The arguments for each kind of text, and what drafts should gain on it.
TEXTS = {
    "Quoting": (["--temperature", 0, f"{PASSAGE}\n\nOnce more:\n\n{PASSAGE[:80]}"], 2),
    "Editing": (["--temperature", 0, f"{LINES}\n\nOnce more:\n\n{LINES[:80]}"], 2),
    "A new story": (["--temperature", 0.8, "This is a long story. Once upon a time"], 1 - SAME),
}


def generate(*arguments: object) -> "subprocess.CompletedProcess[str]":
    command = [str(word) for word in (machine.retain(), "generate", *arguments)]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode != 0:
        raise RaceError(done.stderr.strip())
    return done


def seconds_to_generate(*arguments: object) -> float:
    """From the start of the process to its end."""
    start = time.perf_counter()
    generate(*arguments)
    return time.perf_counter() - start


def plain_and_drafted(arguments: Sequence[object]) -> tuple[float, float]:
    """The tokens/s of each, as the command reports them."""
    plain, drafted = (generate("--stats", *flags, *arguments) for flags in (["--draft", 0], []))
    if plain.stdout != drafted.stdout:
        raise RaceError("drafts change the text")
    speeds = re.findall(r"at ([\d,]+) tokens/s", plain.stderr + drafted.stderr)
    without, with_drafts = (float(speed.replace(",", "")) for speed in speeds)
    return without, with_drafts


def drafts(choice: Choice) -> Iterator[str]:
    """On SmolLM2, since random weights only go round in a loop."""
    yield heading("SmolLM2-135M, tokens/s", "`--draft 0`", "With drafts")
    targets = []
    for weights in choice.types:
        common = ["--model", retain_file("smol", weights), "--threads", THREADS, "--seed", 1]
        for text, (arguments, target) in TEXTS.items():
            turns = [
                plain_and_drafted([*common, "-n", 160, *arguments]) for _ in range(choice.turns)
            ]
            plain, drafted = map(median, zip(*turns, strict=True))
            # Of neighbours in time, since the machine's speed moves by more than SAME.
            work, gain = f"{text}, {weights}", median(new / old for old, new in turns)
            yield line(work, f"{plain:,.0f}", f"{drafted:,.0f}")
            targets.append(Row(work, f"**{gain:.2f}×**", f"{target}×", gain >= target))
    yield ""
    yield from with_heading(targets)


def many_streams(weights: str) -> Row:
    command = [machine.retain(), "bench", "model", "--json", "--threads", THREADS]
    command += ["--model", retain_file("retnet", weights), "--prompt-tokens", 1, "--steps", 16]
    alone, together = (
        run_json(*command, "--streams", streams)["decode_tokens_per_second"]
        for streams in (1, STREAMS)
    )
    measured = f"**{together / alone:.2f}×** one stream: {together:.1f} and {alone:.1f} tokens/s"
    return Row(
        f"RetNet 1.3B {weights}, {STREAMS} streams", measured, "1.6×", together >= 1.6 * alone
    )


def first_token(weights: str) -> Row:
    arguments = ["--model", retain_file("retnet", weights), "--threads", THREADS, "-n", 1, "It is"]
    seconds = median(seconds_to_generate(*arguments) for _ in range(5))
    work = f"RetNet 1.3B {weights}, first token"
    return Row(work, f"**{seconds:.2f} s**", "under 0.5 s", seconds < 0.5)


def bundled_model() -> Iterator[Row]:
    tokens = 5000

    def speed(threads: int) -> float:
        return tokens / seconds_to_generate("-n", tokens, "--seed", 1, "--threads", threads)

    counts = sorted({1, THREADS, machine.cores()})
    rounds = [{threads: speed(threads) for threads in counts} for _ in range(15)]
    alone = median(speeds[1] for speeds in rounds)
    yield Row("Bundled model, one thread", f"**{alone:,.0f}** tokens/s", "3,000", alone >= 3000)
    for threads in counts[1:]:
        # Of neighbours in time, since the machine's speed moves by more than SAME.
        ratio = median(speeds[threads] / speeds[1] for speeds in rounds)
        work = f"Bundled model, {threads} threads"
        yield Row(work, f"**{ratio:.2f}×** one thread", f"{1 - SAME}×", ratio >= 1 - SAME)


def rows(choice: Choice) -> Iterator[Row]:
    for weights in choice.types:
        yield many_streams(weights)
        yield first_token(weights)
    yield from bundled_model()
