"""The clients of the soak. Each visit raises an exception if the server does wrong."""

import contextlib
import json
import random
import socket
import threading
import time

from .server import (
    CHAT,
    COMPLETIONS,
    Json,
    Reply,
    Server,
    message,
    post,
    prose,
    reply_on,
    response_on,
)

MOST_TURNS = 50
CONVERSATIONS = 60
SYSTEM_PROMPTS = [[], *([message("system", prose(random.Random(n), n))] for n in (3, 8, 12))]


class WrongError(Exception):
    """What no pause of the machine can excuse."""


class Visitors:
    """`alone` has no cache, and gets one request at a time."""

    def __init__(self, server: Server, alone: Server, timeout: float) -> None:
        self._server = server
        self._alone = alone
        self._turn = threading.Lock()
        self._timeout = timeout
        self._conversations: list[list[Json]] = [[] for _ in range(CONVERSATIONS)]
        self.compared: list[tuple[int, int]] = []  # Each one's tokens, and those out of sight.

    def chat(self, chance: random.Random) -> None:
        """Another turn, or an edit of the last. A few conversations get most of the turns."""
        index = min(chance.randrange(CONVERSATIONS) for _ in range(3))
        past = self._conversations[index]
        if not past or len(past) >= 2 * MOST_TURNS:
            past = chance.choice(SYSTEM_PROMPTS)
        elif chance.random() < 0.15:
            past = past[:-2]
        said = prose(chance, chance.randint(1, 8)) + chance.choice(["", "", "?", " é 正 🙂"])
        messages = [*past, message("user", said)]
        body = options(chance) | {"messages": messages, "logprobs": True, "top_logprobs": 2}
        reply = self._compare(body, self._server.ask(body))
        self._conversations[index] = [*messages, message("assistant", reply.choices[0].text)]

    def complete(self, chance: random.Random) -> None:
        start = prose(random.Random(chance.randrange(5)), 40)
        prompt = f"{start} {prose(chance, chance.randint(1, 60))}"
        body = options(chance) | {"prompt": prompt, "logprobs": 1, "echo": chance.random() < 0.1}
        self._compare(body, self._server.ask(body))

    def read_late(self, chance: random.Random) -> None:
        body = options(chance) | {"prompt": prose(chance, 9), "logprobs": 5, "stream": True}
        with self._server.connect(post(COMPLETIONS, body)) as connection:
            time.sleep(chance.uniform(0, self._timeout / 4))
            self._compare(body, reply_on(connection))

    def hang_up(self, chance: random.Random) -> None:
        """While it sends, before any reply, or in the middle of one."""
        messages = [*chance.choice(self._conversations), message("user", prose(chance, 5))]
        body = options(chance) | {"messages": messages, "max_tokens": 500}
        request = post(CHAT, body)
        sent = request[: chance.randrange(len(request))] if chance.random() < 0.2 else request
        with self._server.connect(sent) as connection:
            if sent == request and body["stream"] and chance.random() < 0.7:
                connection.recv(chance.randint(1, 2000), socket.MSG_WAITALL)

    def stall(self, chance: random.Random) -> None:
        """Stops sending, or never reads. The server must hang up."""
        long = {"prompt": "It", "max_tokens": 4000, "logprobs": 20, "n": 2, "stream": True}
        request = post(COMPLETIONS, options(chance) | long)
        with self._server.connect(request[: chance.choice([0, 20, -5, None])]) as connection:
            time.sleep(1.5 * self._timeout)
            connection.settimeout(3 * self._timeout)
            with contextlib.suppress(ConnectionResetError):
                while connection.recv(2**20):
                    pass

    def talk_nonsense(self, chance: random.Random) -> None:
        good = {"messages": [message("user", prose(chance, 5))]}
        text = json.dumps(good).encode()
        request = chance.choice(
            [
                b"\0" + chance.randbytes(200) + b"\r\n\r\n",
                post(CHAT, chance.randbytes(chance.randrange(1, 100_000))),
                post(CHAT, text[: chance.randrange(len(text))]),
                post(CHAT, b"[" * 50_000),
                post(CHAT, good | {"tools": [{"type": "function"}]}),
                post(CHAT, good | {chance.choice(["n", "seed", "stop", "top_p"]): {"a": []}}),
                post(CHAT, good | {"n": 10**6}),
                post(CHAT, b"", length=10**12),
                post(COMPLETIONS, {"prompt": [10**9]}),
                post("/v1/nothing", good),
            ]
        )
        with self._server.connect(request) as connection, response_on(connection) as response:
            if not 400 <= response.status < 500 or "error" not in json.load(response):
                raise WrongError(f"status {response.status} for {request[:300]!r}")

    def _compare(self, body: Json, reply: Reply) -> Reply:
        with self._turn:
            cold = self._alone.ask(body)
        counts = ("prompt_tokens", "completion_tokens", "tokens_out_of_sight")
        same_counts = all(reply.usage[name] == cold.usage[name] for name in counts)
        if reply != cold or not same_counts or cold.cached_tokens > 0:
            raise WrongError(f"{json.dumps(body)} got {reply}, but alone {cold}")
        self.compared.append((reply.usage["total_tokens"], reply.usage["tokens_out_of_sight"]))
        return reply


def options(chance: random.Random) -> Json:
    rare: list[Json] = [
        {"n": 3},
        {"stop": ["e ", "th"]},
        {"frequency_penalty": 0.5},
        {"temperature": 0},
    ]
    usual = {
        "seed": chance.randrange(2**31),
        "max_tokens": chance.randint(1, 32),
        "stream": chance.random() < 0.6,
    }
    return usual | (chance.choice(rare) if chance.random() < 0.4 else {})
