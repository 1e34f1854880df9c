"""A server on a free port of the loopback, and a client for it."""

import contextlib
import http.client
import json
import os
import random
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from race.machine import ROOT

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
PATIENCE = 600  # Seconds.
WORDS = (ROOT / "LICENSE").read_text().lower().split()

Json = dict[str, Any]


def prose(chance: random.Random, words: int) -> str:
    return " ".join(chance.choices(WORDS, k=words))


def message(role: str, content: str) -> Json:
    return {"role": role, "content": content}


class RefusedError(Exception):
    def __init__(self, status: int, error: object) -> None:
        super().__init__(f"status {status}: {error}")
        self.status = status


@dataclass
class Choice:
    text: str = ""
    logprobs: dict[str, list[Any]] = field(default_factory=dict)
    finish_reason: str | None = None


@dataclass
class Reply:
    """Two are equal if they say the same, however they were cut into events."""

    choices: dict[int, Choice] = field(default_factory=dict)
    usage: Json = field(default_factory=dict, compare=False)

    def add(self, part: Json) -> None:
        self.usage = part.get("usage") or self.usage
        for news in part["choices"]:
            choice = self.choices.setdefault(news["index"], Choice())
            said = news.get("message") or news.get("delta") or {}
            choice.text += news.get("text") or said.get("content") or ""
            choice.finish_reason = news.get("finish_reason") or choice.finish_reason
            for name, values in (news.get("logprobs") or {}).items():
                choice.logprobs.setdefault(name, []).extend(values or [])

    @property
    def cached_tokens(self) -> int:
        return int(self.usage["prompt_tokens_details"]["cached_tokens"])

    @property
    def tokens_read(self) -> int:
        return int(self.usage["prompt_tokens"]) - self.cached_tokens


def events(response: http.client.HTTPResponse) -> Iterator[Json]:
    for line in response:
        if line.startswith(b"data: [DONE]"):
            return
        if line.startswith(b"data: "):
            event = json.loads(line.removeprefix(b"data: "))
            if "error" in event:
                raise RefusedError(500, event["error"])
            yield event
    raise ConnectionError("the stream ended early")


def response_on(connection: socket.socket) -> http.client.HTTPResponse:
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response


def reply_on(connection: socket.socket) -> Reply:
    reply = Reply()
    with response_on(connection) as response:
        if response.status != 200:
            raise RefusedError(response.status, response.read())
        is_stream = response.getheader("Content-Type", "").startswith("text/event-stream")
        for part in events(response) if is_stream else [json.load(response)]:
            reply.add(part)
    return reply


def post(path: str, body: Json | bytes, length: int | None = None) -> bytes:
    """The bytes of a request."""
    if not isinstance(body, bytes):
        usage = {"stream_options": {"include_usage": True}} if body.get("stream") else {}
        body = json.dumps(body | usage).encode()
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    return (
        f"{head}Content-Length: {len(body) if length is None else length}\r\n\r\n".encode() + body
    )


class Server:
    """A process that listens at `port`."""

    def __init__(self, process: subprocess.Popen[Any], port: int) -> None:
        self.process = process
        self.port = port

    def connect(self, data: bytes = b"") -> socket.socket:
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=PATIENCE)
        connection.sendall(data)
        return connection

    def ask(self, body: Json) -> Reply:
        with self.connect(post(CHAT if "messages" in body else COMPLETIONS, body)) as connection:
            return reply_on(connection)

    def metrics(self) -> dict[str, float]:
        request = b"GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n"
        with self.connect(request) as connection, response_on(connection) as response:
            lines = response.read().decode().splitlines()
        pairs = (line.removeprefix("retain_").split() for line in lines if line[0] != "#")
        return {name: float(value) for name, value in pairs}

    def status(self, name: str) -> int:
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(f"{name}:"))

    def tokens_after_hang_up(self, body: Json) -> int | None:
        """At most: the count starts just before the client leaves. No other request may be live.
        None if the reply ended by itself."""
        request = post(COMPLETIONS, body | {"stream": True, "max_tokens": 2**20})
        with self.connect(request) as connection, response_on(connection) as response:
            next(events(response))
            before = self.metrics()
        while (after := self.metrics())["requests_live"] > 0:
            time.sleep(0.02)
        if after["requests_cancelled_total"] == before["requests_cancelled_total"]:
            return None
        return int(after["completion_tokens_total"] - before["completion_tokens_total"])


@contextlib.contextmanager
def serving(program: Path, model: object, flags: Sequence[object] = ()) -> Iterator[Server]:
    """`retain serve`. It must end well at SIGTERM, and have logged nothing."""
    command = map(str, [program, "serve", "--port", 0, "--model", model, *flags])
    environment = os.environ | {"RETAIN_API_KEY": ""}
    with subprocess.Popen(
        [*command], env=environment, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            first = process.stderr.readline() if process.stderr else ""
            if " at http://" not in first:
                raise RuntimeError(f"the server did not start: {first}")
            yield Server(process, int(first.rpartition(":")[2]))
            process.terminate()
            log = process.communicate(timeout=PATIENCE)[1]
            if log or process.returncode != 0:
                raise RuntimeError(f"the server ended with status {process.returncode}: {log}")
        finally:
            process.kill()
