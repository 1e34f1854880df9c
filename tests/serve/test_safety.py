"""Who may use the server, and what it keeps."""

import json
import resource
import signal
import stat

import pytest
from server import (
    CHAT,
    COMPLETIONS,
    ENDLESS,
    HELLO,
    NO_END,
    Server,
    response_on,
    retain,
    wait_until,
)

import openai

SECRET = "a single man in want of a universally acknowledged truth"
TALK = {
    "messages": [{"role": "system", "content": SECRET}, {"role": "user", "content": "Who?"}],
    "seed": 3,
    "max_tokens": 12,
    "logprobs": True,
}


def talk(server, **headers):
    status, reply = server.ask(CHAT, TALK, **headers)
    assert status == 200, reply
    return reply["choices"], reply["usage"]["prompt_tokens_details"]["cached_tokens"]


@pytest.mark.parametrize(
    ("flags", "keys", "complaint"),
    [
        # Nor does the model exist, so that it could never serve there.
        (["--host", "0.0.0.0", "--model", "/nonexistent"], "", "RETAIN_API_KEY"),
        (["--host", "::", "--model", "/nonexistent"], "", "RETAIN_API_KEY"),
        ([], "one,,two", "RETAIN_API_KEY"),
        ([], " ", "RETAIN_API_KEY"),
        (["--port", 65536], "", "--port"),
        (["--write-through"], "", "--state-dir"),
    ],
)
def test_it_refuses_to_start(flags, keys, complaint):
    result = retain("serve", "--port", 0, *flags, keys=keys, text=True)
    assert result.returncode == 2
    assert complaint in result.stderr


def test_a_port_in_use_is_named(server):
    assert f":{server.port}: Address" in retain("serve", "--port", server.port, text=True).stderr


def test_other_sites_cannot_use_it():
    with Server("--allow-host", "Chat.Example") as server:
        for host in ["localhost", "LOCALHOST:1", "[::1]:80", "127.0.0.2", "chat.example:443"]:
            assert server.ask("/v1/models", Host=host)[0] == 200
        for host in [None, "other.example", "127.0.0.1.example", "localhost.example", "10.0.0.1"]:
            assert server.ask("/v1/models", Host=host)[0] == 403
        assert server.ask(CHAT, TALK, Origin=server.url)[0] == 200
        assert server.ask(CHAT, TALK, Host="chat.example", Origin="https://chat.example")[0] == 200
        for origin in ["null", "http://other.example", "http://127.0.0.1:1", server.url + "0"]:
            assert server.ask(CHAT, TALK, Origin=origin)[0] == 403
            assert server.ask(CHAT, None, "OPTIONS", Origin=origin)[0] == 403


def test_each_key_is_a_tenant():
    with Server(keys="first-key, second-key") as server:
        for wrong in ["first-ke", "first-keyfirst-key", "first-key, second-key"]:
            with pytest.raises(openai.AuthenticationError) as refused:
                server.client(wrong).models.list()
            assert refused.value.code == "invalid_api_key"
        paths = ["/", "/health", "/metrics", "/v1/models"]
        assert [server.ask(p, Authorization=None)[0] for p in paths] == [200, 200, 401, 401]
        assert server.ask(CHAT, TALK, Authorization=None)[0] == 401

        second = {"Authorization": "bearer second-key"}
        (cold, none), (warm, cached) = talk(server), talk(server)
        assert (warm, none) == (cold, 0)
        assert cached > 0
        assert talk(server, **second) == (cold, 0)
        assert server.ask("/metrics", **second)[0] == 403
        assert server.metric("prompt_tokens_cached_total") == cached
        assert "single" not in server.ask("/metrics")[1]


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_states_outlive_the_process(tmp_path, ending):
    folder = tmp_path / "states"
    at_once = ["--write-through"] if ending == signal.SIGKILL else []
    with Server("--state-dir", folder, *at_once, keys="first-key,second-key") as server:
        cold, _ = talk(server)
        server.process.send_signal(ending)
        assert server.process.wait(30) == (-ending if at_once else 0)
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert files
    assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in [folder, *files]} == {0}
    assert not any(b"first-key" in bytes(path) + path.read_bytes() for path in files)

    with Server("--state-dir", folder, keys="second-key,first-key") as server:
        assert talk(server) == (cold, 0)
        warm, cached = talk(server, Authorization="Bearer first-key")
        assert warm == cold
        assert cached > 0

    for path in files:
        data = bytearray(path.read_bytes())
        data[-50:-40] = bytes(byte ^ 0x40 for byte in data[-50:-40])
        path.write_bytes(data)
    with Server("--state-dir", folder, keys="first-key") as server:
        assert talk(server) == (cold, 0)


def test_a_full_disk_costs_only_the_states(tmp_path, server):
    with Server("--state-dir", tmp_path, "--write-through") as full:
        resource.prlimit(full.process.pid, resource.RLIMIT_FSIZE, (100, 100))
        assert talk(full)[0] == talk(server)[0]
        assert full.metric("cache_failed_writes_total") > 0
        full.process.terminate()
        assert full.process.wait(30) == 2
        assert "File too large" in full.process.stdout.read()
    with Server("--state-dir", tmp_path) as again:
        assert talk(again) == (talk(server)[0], 0)


def test_a_signal_lets_replies_end():
    with Server("--drain", 600) as server:
        idle = server.connect()
        body = {"prompt": "It", "max_tokens": 3000, "logprobs": 20, "logit_bias": NO_END}
        reply = response_on(server.connect(server.message(COMPLETIONS, body | {"stream": True})))
        server.process.terminate()
        assert idle.recv(1) == b""
        with pytest.raises(ConnectionRefusedError):
            server.connect()
        *_, last, done, _ = reply.read().split(b"\n\n")
        assert (b'"finish_reason":"length"' in last, done) == (True, b"data: [DONE]")
        assert server.process.wait(30) == 0


def test_replies_that_outlast_the_drain_end_with_an_error():
    with Server("--drain", 0) as server:
        whole = server.connect(server.message(COMPLETIONS, ENDLESS))
        wait_until(lambda: server.metric("requests_live") == 1)
        options = {"messages": HELLO, "max_tokens": 2**20, "logit_bias": NO_END}
        stream = server.client().chat.completions.create(model="any", stream=True, **options)
        server.process.terminate()
        with pytest.raises(openai.APIError, match="cut short"):
            list(stream)
        response = response_on(whole)
        assert (response.status, json.load(response)["error"]["type"]) == (503, "server_error")
        assert server.process.wait(30) == 0
