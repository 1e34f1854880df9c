"""RetNet 1.3B against the machine's bandwidth and llama.cpp, and the bundled model."""

import os
import subprocess
import time
from collections.abc import Iterator
from statistics import median
from typing import Any

from . import machine
from .charts import Panels
from .machine import RETAIN, run_json
from .model_files import GGML_TYPES, HEADS, llama_file, retnet_file
from .table import Row

THREADS = 2
PROMPT = 512
DEPTH = 8192
STREAMS = 16
#: One chunk, so that every layer folds once. llama_speed.cpp takes as many.
STEPS = 16
#: Two speeds this close count as the same.
SAME = 0.03


def ours(weights: str, *flags: object, prompt: int = 1, steps: int = STEPS) -> Any:
    command = [RETAIN, "bench", "model", "--json", "--model", retnet_file(weights)]
    return run_json(
        *command, "--threads", THREADS, "--steps", steps, "--prompt-tokens", prompt, *flags
    )


def llama(work: str, weights: str, tokens: int, kv_heads: int = HEADS) -> float:
    program = machine.compile_native(
        "llama_speed.cpp", "-lllama", "-lggml", "-lggml-base", "-lggml-cpu"
    )
    return float(run_json(program, work, llama_file(weights, kv_heads), THREADS, tokens))


def seconds_to_generate(*arguments: object) -> float:
    """From the start of the process to its end."""
    command = [str(word) for word in (RETAIN, "generate", *arguments)]
    start = time.perf_counter()
    subprocess.run(command, check=True, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def against(work: str, speed: float, other: float, name: str, target: float) -> Row:
    measured = f"**{speed / other:.2f}×** {name}: {speed:.1f} and {other:.1f} tokens/s"
    return Row(work, measured, f"{target}×", speed >= target * other)


def decoding(weights: str, panels: Panels) -> Iterator[Row]:
    bandwidths, alone, peer, together = [], [], [], []
    for _ in range(3):
        bandwidths.append(machine.read_bandwidth(THREADS))
        alone.append(ours(weights))
        peer.append(llama("decode", weights, 0))
        together.append(ours(weights, "--streams", STREAMS)["decode_tokens_per_second"])
    best = max(alone, key=lambda run: run["decode_tokens_per_second"])
    speed, bandwidth = best["decode_tokens_per_second"], max(bandwidths)
    read = speed * best["bytes_per_token"]

    panels[f"Decoding\n{weights}"] = {"retain": speed, "llama.cpp": max(peer)}
    work = f"{weights}, decoding"
    rates = f"{read / 1e9:.1f} of {bandwidth / 1e9:.1f} GB/s"
    share = f"**{read / bandwidth:.1%}** of the bandwidth: {rates}"
    yield Row(work, share, "85%", read >= 0.85 * bandwidth)
    yield against(work, speed, max(peer), "llama.cpp", 1.1)
    typical, slowest = (1e3 * best[f"{name}_step_seconds"] for name in ("median", "slowest"))
    yield Row(f"{weights}, one step", f"median {typical:.1f} ms, slowest {slowest:.1f} ms")
    yield against(f"{weights}, {STREAMS} streams", max(together), speed, "one stream", 1.6)


def decoding_after_text(weights: str, panels: Panels) -> Iterator[Row]:
    run = ours(weights, "--depth", DEPTH, "--feed", PROMPT, steps=4 * STEPS)
    speed = run["decode_tokens_per_second"]
    change = speed / run["decode_tokens_per_second_without_depth"] - 1
    full, grouped = (llama("decode", weights, DEPTH, kv_heads) for kv_heads in (HEADS, 8))
    if weights == "q4":  # The chart has room for one, and shows the Llama that does better.
        title = f"Decoding after {DEPTH:,}\n{weights}, 8 k/v heads"
        panels[title] = {"retain": speed, "llama.cpp": grouped}
    measured = (
        f"**{change:+.1%}**: {speed:.1f} tokens/s; "
        f"llama.cpp {full:.1f} with {HEADS} key/value heads, {grouped:.1f} with 8"
    )
    work = f"{weights}, decoding after {DEPTH:,} tokens"
    yield Row(work, measured, f"within {SAME:.0%}", abs(change) <= SAME)


def prefill(weights: str, panels: Panels) -> Iterator[Row]:
    speed = ours(weights, prompt=PROMPT)["prefill_tokens_per_second"]
    peer = llama("prefill", weights, PROMPT)
    panels[f"Prefill\n{weights}"] = {"retain": speed, "llama.cpp": peer}
    yield against(f"{weights}, prefill of {PROMPT} tokens", speed, peer, "llama.cpp", 1.3)


def first_token(weights: str) -> Iterator[Row]:
    arguments = ["--model", retnet_file(weights), "--threads", THREADS, "-n", 1, "It is"]
    seconds = median(seconds_to_generate(*arguments) for _ in range(5))
    yield Row(f"{weights}, first token", f"**{seconds:.2f} s**", "under 0.5 s", seconds < 0.5)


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


def rows(panels: Panels) -> Iterator[Row]:
    """Leaves the figures for the chart in `panels`."""
    machine.build("retain")
    # All files come first, so that nothing is timed while one is being written to disk.
    for weights in GGML_TYPES:
        retnet_file(weights)
        llama_file(weights, HEADS)
        llama_file(weights, 8)
    os.sync()
    for weights in GGML_TYPES:
        for measure in (prefill, decoding, decoding_after_text):
            yield from measure(weights, panels)
        yield from first_token(weights)
    yield from bundled_model()
