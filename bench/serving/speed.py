"""What the scheduler and the cache give, with SmolLM2 at q8 on two threads."""

import contextlib
import itertools
import os
import random
import socket
import statistics
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from race.machine import PINNED
from race.table import Row, best_in_turns

from .server import (
    COMPLETIONS,
    Json,
    RefusedError,
    Reply,
    Server,
    events,
    message,
    post,
    prose,
    response_on,
    serving,
)

THREADS = ["--threads", 2]
CLIENTS = 16
NO_END = {"logit_bias": {"0": -100, "2": -100}}
SAMPLING = {"seed": 1, "temperature": 0.7, "top_k": 40, "top_p": 0.95, "min_p": 0} | NO_END
REPLY_OPENING = 4  # The tokens of "<|im_start|>assistant\n".
CROWDED_FILES = 10_000

chance = random.Random(0)


def one_token_words(count: int) -> str:
    return " ".join(chance.choices(["the", "of", "a", "house", "was", "and", "she", "in"], k=count))


def chat(server: Server, messages: list[Json], max_tokens: int = 8) -> Reply:
    return server.ask(SAMPLING | {"messages": messages, "max_tokens": max_tokens})


def followed_by(messages: list[Json], reply: Reply, said: str) -> list[Json]:
    return [*messages, message("assistant", reply.choices[0].text), message("user", said)]


@contextlib.contextmanager
def llama_serving(program: Path, model: Path) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    slots = ["--parallel", CLIENTS, "--ctx-size", 256 * CLIENTS, "--cache-ram", 0]
    command = [program, "--model", model, "--host", "127.0.0.1", "--port", port, "--offline"]
    with subprocess.Popen(
        [*map(str, command + slots + THREADS)],
        env=os.environ | PINNED | {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as process:
        try:
            server = Server(process, port)
            while process.poll() is None:
                with contextlib.suppress(ConnectionError, RefusedError):
                    server.ask({"prompt": "It", "max_tokens": 1})
                    break
                time.sleep(0.1)
            else:
                raise RuntimeError(f"{program} ended with status {process.returncode}")
            yield server
        finally:
            process.kill()


def tokens_per_second(server: Server, clients: int) -> float:
    """Streamed, from the first request to the last token."""
    usual = SAMPLING | {"max_tokens": 96, "stream": True}
    bodies = [usual | {"prompt": one_token_words(16)} for _ in range(clients)]
    with ThreadPoolExecutor(clients) as pool:
        start = time.monotonic()
        tokens = sum(reply.usage["completion_tokens"] for reply in pool.map(server.ask, bodies))
        return float(tokens / (time.monotonic() - start))


def many_clients(ours: Server, llama: Server | None) -> Iterator[Row]:
    servers = {"retain": ours} | ({"llama.cpp": llama} if llama else {})
    runners = {
        (name, clients): partial(tokens_per_second, server, clients)
        for clients in (1, CLIENTS)
        for name, server in servers.items()
    }
    rates = best_in_turns(runners, rounds=3)
    crowd = rates["retain", CLIENTS]
    gain = crowd / rates["retain", 1]
    measured = f"{crowd:.0f}, which is {gain:.2f}× one client's {rates['retain', 1]:.0f}"
    yield Row(f"Tokens/s of {CLIENTS} clients in all", measured, "3×", gain >= 3)
    if llama:
        lead = crowd / rates["llama.cpp", CLIENTS]
        theirs = f"{rates['llama.cpp', CLIENTS]:.0f}; one client gets {rates['llama.cpp', 1]:.0f}"
        yield Row("Against llama.cpp's server", f"{lead:.2f}× its {theirs}", "1.3×", lead >= 1.3)


def long_prompt(server: Server) -> Iterator[Row]:
    messages = [message("system", "Be brief."), message("user", one_token_words(8000))]
    other = SAMPLING | {"prompt": "It", "max_tokens": 2**20, "logprobs": 0, "stream": True}
    with (
        server.connect(post(COMPLETIONS, other)) as connection,
        response_on(connection) as response,
        ThreadPoolExecutor(1) as pool,
    ):
        tokens = events(response)
        next(tokens)
        arrivals = [time.monotonic()]
        long = pool.submit(chat, server, messages)
        while not long.done():
            next(tokens)
            arrivals.append(time.monotonic())
    wait = max(later - earlier for earlier, later in itertools.pairwise(arrivals))
    first = long.result()
    yield Row(
        f"Another's longest wait while {first.tokens_read:,} tokens are read",
        f"{wait:.2f} s, in {arrivals[-1] - arrivals[0]:.1f} s",
        "0.3 s",
        wait <= 0.3,
    )
    second = chat(server, followed_by(messages, first, one_token_words(400)))
    lost = second.usage["tokens_out_of_sight"]
    measured = f"{lost} of {second.usage['total_tokens']:,} are out of sight"
    yield Row("Its next turn, past the trained length", measured, "It says so", lost > 0)


def tokens_read(server: Server) -> Iterator[Row]:
    def row(work: str, reply: Reply, most: int) -> Row:
        measured = f"{reply.tokens_read} of {reply.usage['prompt_tokens']:,}"
        return Row(f"Tokens read {work}", measured, f"{most}", reply.tokens_read <= most)

    system = message("system", prose(chance, 200))
    messages = [system, message("user", prose(chance, 10))]
    replies = [chat(server, messages)]
    while len(replies) < 50:
        messages = followed_by(messages, replies[-1], prose(chance, 10))
        replies.append(chat(server, messages))
    known = replies[-2].usage["prompt_tokens"] - REPLY_OPENING
    edit = chat(server, [*messages[:-1], message("user", prose(chance, 10))])
    for work, reply in (("at turn 50", replies[-1]), ("after an edit of that turn", edit)):
        yield row(work, reply, reply.usage["prompt_tokens"] - known)
    question = message("user", prose(chance, 10))
    bare = chat(server, [message("system", ""), question]).usage["prompt_tokens"]
    yield row("with a known system prompt", chat(server, [system, question]), bare)


def hang_ups(server: Server) -> Iterator[Row]:
    counts = [server.tokens_after_hang_up(SAMPLING | {"prompt": "It"}) for _ in range(10)]
    most = max(count for count in counts if count is not None)
    # One step may end between the count and the hang-up, and the next is then under way.
    yield Row("Tokens written from just before a hang-up", f"At most {most}", "2", most <= 2)


def same_bits(program: Path, model: Path, states: Path) -> Iterator[Row]:
    usual = SAMPLING | {"max_tokens": 16, "logprobs": True, "top_logprobs": 5}
    body = usual | {"messages": [message("user", prose(chance, 100))]}
    others = [usual | {"messages": [message("user", prose(chance, n))]} for n in range(1, 33)]
    with (
        serving(program, model, [*THREADS, "--cache-mib", 0]) as server,
        ThreadPoolExecutor(len(others) + 1) as pool,
    ):
        alone = server.ask(body)
        replies = {"Among 32": [*pool.map(server.ask, [*others[:16], body, *others[16:]])][16]}
    with serving(program, model, [*THREADS, "--state-dir", states]) as server:
        server.ask(body)
        replies["From the cache"] = server.ask(body)
    with serving(program, model, [*THREADS, "--state-dir", states]) as server:
        replies["After a restart"] = server.ask(body)
    for name, reply in replies.items():
        bits = "The same bits" if reply == alone else "Other bits"
        is_met = reply == alone and (reply.cached_tokens == 0) == (name == "Among 32")
        yield Row(name, f"{bits}, with {reply.cached_tokens} tokens cached", "As alone", is_met)


def shared_storage(program: Path, model: Path, states: Path) -> Iterator[Row]:
    """What a replica on Ray does for a conversation that it has not got in memory."""
    flags = [*THREADS, "--state-dir", states, "--write-through", "--cache-mib", 0]
    with serving(program, model, flags) as server:
        messages = [message("user", one_token_words(900))]

        def seconds_of_turn() -> float:
            nonlocal messages
            start = time.monotonic()
            messages = followed_by(messages, chat(server, messages, 1), one_token_words(10))
            return time.monotonic() - start

        cold = seconds_of_turn()
        few = statistics.median(seconds_of_turn() for _ in range(3))
        files = [*states.iterdir()]
        megabytes = sum(file.stat().st_size for file in files) / 1e6
        yield Row("A conversation of 1,000 tokens", f"{megabytes:.0f} MB in {len(files)} files")
        for number in range(CROWDED_FILES):  # Named as this tenant's states are.
            (states / f"{files[0].name[:16]}-{number + 1}.{number:016x}.prefix").touch()
        many = statistics.median(seconds_of_turn() for _ in range(3))
    yield Row(
        "Loading it, reading a message, and saving it",
        f"{few:.2f} s, or {many:.2f} s among {CROWDED_FILES:,} files; {cold:.2f} s from cold",
    )


def speed(
    program: Path, model: Path, llama: tuple[Path, Path] | None, folder: Path
) -> Iterator[Row]:
    with serving(program, model, THREADS) as server:
        with llama_serving(*llama) if llama else contextlib.nullcontext() as peer:
            yield from many_clients(server, peer)
        yield from hang_ups(server)
        yield from tokens_read(server)
        yield from long_prompt(server)
    yield from same_bits(program, model, folder / "restart")
    yield from shared_storage(program, model, folder / "shared")
