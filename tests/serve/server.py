"""Starts build/retain on a free port of the loopback, and talks to it at any level."""

import contextlib
import http.client
import json
import os
import socket
import subprocess
import time
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

import openai

ROOT = Path(__file__).parents[2]
RETAIN = os.environ.get("RETAIN_PROGRAM", ROOT / "build/retain")
CHAT_MODEL = ROOT / "tests/data/chat"
CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
HELLO = [{"role": "user", "content": "It is a truth"}]
NO_END = {"1": -100}  # As logit_bias, it bars the end token of CHAT_MODEL.
ENDLESS = {"prompt": "It", "max_tokens": 2**20, "logit_bias": NO_END}


def retain(*arguments, keys="", **options):
    command = [RETAIN, *map(str, arguments)]
    environment = os.environ | {"RETAIN_API_KEY": keys}
    return subprocess.run(command, env=environment, capture_output=True, timeout=60, **options)


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def response_on(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response


def is_closed(connection):
    """Reads whatever comes first."""
    with contextlib.suppress(ConnectionResetError):
        while connection.recv(2**20):
            pass
    return True


class Server(contextlib.AbstractContextManager):
    def __init__(self, *flags, model=CHAT_MODEL, keys=""):
        self.key = keys.split(",")[0]
        self.process = subprocess.Popen(
            [RETAIN, "serve", "--port", "0", "--threads", "1", "--model", model, *map(str, flags)],
            env=os.environ | {"RETAIN_API_KEY": keys},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        line = self.process.stdout.readline()
        assert " at http://127.0.0.1:" in line, line
        self.url = line.split()[-1]
        self.port = int(self.url.rpartition(":")[2])
        self.sockets = []

    def __exit__(self, *_):
        """It must end well, and have logged nothing."""
        for each in self.sockets:
            each.close()
        if self.process.returncode is None:
            self.process.terminate()
            try:
                assert (self.process.communicate(timeout=30)[0], self.process.wait()) == ("", 0)
            finally:
                self.process.kill()

    def client(self, key=None):
        key = key or self.key or "none"
        return openai.OpenAI(base_url=self.url + "/v1", api_key=key, max_retries=0, timeout=30)

    def connect(self, data=b""):
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=30)
        self.sockets.append(connection)
        connection.sendall(data)
        return connection

    def message(self, path, body=None, method=None, version="1.1", **headers):
        """The bytes of a request. A header that is None is left out."""
        data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
        usual = {
            "Host": f"127.0.0.1:{self.port}",
            "Authorization": f"Bearer {self.key}" if self.key else None,
            "Content_Length": None if data is None else len(data),
        }
        lines = [f"{method or ('GET' if data is None else 'POST')} {path} HTTP/{version}"]
        for name, value in (usual | headers).items():
            lines += [] if value is None else [f"{name.replace('_', '-')}: {value}"]
        return "\r\n".join([*lines, "", ""]).encode() + (data or b"")

    def ask(self, *request, **headers):
        """The status, and the body as JSON if it is."""
        with self.connect(self.message(*request, **headers)) as connection:
            response = response_on(connection)
            body = response.read().decode()
        is_json = response.getheader("Content-Type") == "application/json"
        return response.status, json.loads(body) if is_json else body

    def metric(self, name):
        families = text_string_to_metric_families(self.ask("/metrics")[1])
        return sum(s.value for f in families for s in f.samples if s.name == f"retain_{name}")

    def status(self, field):
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(field))
