"""HTTP itself, and clients that are too large, too slow, too many or gone."""

import gzip
import json
import socket

import pytest
from server import CHAT, COMPLETIONS, ENDLESS, HELLO, Server, is_closed, response_on, wait_until

SHORT = {"prompt": "It", "max_tokens": 4, "seed": 1}
CHUNKED = {"Content_Length": None, "Transfer_Encoding": "chunked"}
MIB = 2**20


def in_chunks(data, size):
    parts = [data[start : start + size] for start in range(0, len(data), size)]
    return b"".join(b"%x\r\n%s\r\n" % (len(part), part) for part in [*parts, b""])


def refusal_on(connection):
    response = response_on(connection)
    assert json.load(response)["error"]["message"]
    assert is_closed(connection)
    return response.status


def test_the_ways_to_send_a_body(server):
    expected = server.ask(COMPLETIONS, SHORT)[1]["choices"]
    data = json.dumps(SHORT).encode()
    for body, headers in [
        (in_chunks(data, 7), CHUNKED),
        (data, {"Content_Type": "multipart/form-data"}),
        (data, {"Accept_Encoding": "gzip, br", "Range": "bytes=0-1" + ",0-1" * 2000}),
    ]:
        assert server.ask(COMPLETIONS, body, **headers)[1]["choices"] == expected
    patient = server.connect(server.message(COMPLETIONS, data, Expect="100-continue")[: -len(data)])
    assert patient.recv(99) == b"HTTP/1.1 100 Continue\r\n\r\n"
    patient.sendall(data)
    assert json.load(response_on(patient))["choices"] == expected


def test_a_connection_carries_many_requests(server):
    connection = server.connect()
    for stream in [False, True] * 4:
        connection.sendall(server.message(COMPLETIONS, SHORT | {"stream": stream}))
        assert response_on(connection).read().endswith(b"[DONE]\n\n" if stream else b"}")
    connection.sendall(server.message("/health") + server.message("/health", Connection="close"))
    assert connection.makefile("rb").read().count(b'{"status":"ok"}') == 2


def test_a_stream_for_http_1_0_has_no_chunks(server):
    connection = server.connect(server.message(COMPLETIONS, SHORT | {"stream": True}, None, "1.0"))
    assert connection.makefile("rb").read().partition(b"\r\n\r\n")[2].startswith(b"data: {")


def test_a_body_that_is_not_read_is_not_taken_for_a_request(server):
    connection = server.connect(server.message("/nowhere", server.message("/health")))
    assert connection.makefile("rb").read().count(b"HTTP/1.1") == 1


@pytest.mark.parametrize(
    ("status", "body", "headers"),
    [
        # No body follows these, so the answer cannot have waited for one.
        (413, b"", {"Content_Length": 4 * MIB + 1}),
        (413, b"", {"Content_Length": 10**30, "Expect": "100-continue"}),
        (400, b"", {"Content_Length": -1}),
        (400, b"", {"Content_Length": 5, "Transfer_Encoding": "chunked"}),
        (413, in_chunks(b" " * 5 * MIB, 999), CHUNKED),
        (413, b"1" + b"0" * 5 * MIB, CHUNKED),
        (400, b"zz\r\n", CHUNKED),
        (415, gzip.compress(b" " * 9 * MIB), {"Content_Encoding": "gzip"}),
        (431, b"", {"Cookie": "a" * MIB}),
        (431, b"", {f"X{number}": "a" for number in range(9999)}),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_request_past_a_limit_is_refused_at_once(server, status, body, headers):
    assert refusal_on(server.connect(server.message(CHAT, body, **headers))) == status


def test_other_refusals(server):
    assert refusal_on(server.connect(b"\x16\x03\x01 nonsense\r\n\r\n")) == 400
    assert server.ask(CHAT, None, "POST")[0] == 411
    assert server.ask(CHAT)[0] == 405
    assert server.ask("/../../etc/passwd")[0] == 404
    assert server.ask(CHAT, {"messages": HELLO * 16385})[0] == 413
    assert server.ask(COMPLETIONS, ENDLESS | {"logprobs": 5})[0] == 413


def test_large_bodies_share_one_budget():
    with Server() as server:
        announced = server.message(CHAT, b"", Content_Length=4 * MIB, Expect="100-continue")
        for _ in range(16):
            assert server.connect(announced).recv(99).startswith(b"HTTP/1.1 100")
        assert refusal_on(server.connect(announced)) == 429
        assert server.ask(COMPLETIONS, SHORT)[0] == 200
        server.sockets[0].close()
        wait_until(lambda: server.ask(COMPLETIONS, SHORT | {"user": "a" * MIB})[0] == 200)


def test_slow_clients_are_let_go():
    with Server("--timeout", 1) as server:
        request = server.message(COMPLETIONS, SHORT)
        idle, in_body = server.connect(), server.connect(request[:-1])
        reader = server.connect()
        reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        reader.sendall(server.message(COMPLETIONS, ENDLESS | {"stream": True, "logprobs": 20}))
        trickle = server.connect(b"GET / HTTP/1.1\r\nCookie: ")
        trickle.settimeout(0.2)
        for _ in range(100):
            trickle.send(b"a")
            try:
                trickle.recv(1, socket.MSG_PEEK)
                break
            except TimeoutError:
                continue
        trickle.settimeout(30)
        assert (refusal_on(trickle), refusal_on(in_body), idle.recv(1)) == (408, 408, b"")
        wait_until(lambda: server.metric("requests_cancelled_total") == 1)


def test_idle_and_slow_connections_keep_nobody_out():
    with Server("--parallel", 2, "--queue", 0, "--timeout", 600) as server:
        threads = server.status("Threads")
        live = response_on(server.connect(server.message(COMPLETIONS, ENDLESS | {"stream": True})))
        starts = [b"", b"GET /", server.message(COMPLETIONS, SHORT)[:-1], server.message("/health")]
        for number in range(600):
            server.connect(starts[number % 4])
        assert server.ask("/health") == (200, {"status": "ok"})
        assert server.ask(COMPLETIONS, SHORT)[0] == 200
        assert server.status("Threads") <= threads + 194 + 4
        assert live.readline().startswith(b"data: ")
        live.close()


def test_a_full_queue_is_a_429():
    with Server("--parallel", 1, "--queue", 1) as server:
        for _ in range(2):
            server.connect(server.message(COMPLETIONS, ENDLESS))
        wait_until(lambda: server.metric("requests_live") == server.metric("requests_queued") == 1)
        response = response_on(server.connect(server.message(COMPLETIONS, SHORT)))
        assert (response.status, response.getheader("Retry-After")) == (429, "1")
        assert json.load(response)["error"]["type"] == "rate_limit_error"
        assert server.ask("/health")[0] == 200


@pytest.mark.parametrize(
    ("body", "counter"),
    [
        (ENDLESS, "completion_tokens_total"),
        (ENDLESS | {"stream": True}, "completion_tokens_total"),
        ({"prompt": [7] * 900_000}, "prompt_tokens_read_total"),
    ],
    ids=["whole", "stream", "prompt"],
)
def test_work_stops_when_its_client_hangs_up(body, counter):
    with Server() as server:
        connection = server.connect(server.message(COMPLETIONS, body))
        wait_until(lambda: server.metric(counter) > 0)
        connection.close()
        wait_until(lambda: server.metric("requests_cancelled_total") == 1)
        assert server.metric("requests_live") == 0
        assert server.metric(counter) < 900_000


def test_tokens_with_no_text_are_not_held_to_the_end():
    silent = {"max_tokens": 5000, "logit_bias": {"0": 100}, "logprobs": True}
    with Server() as server:
        chunks = server.client().chat.completions.create(
            model="any", messages=HELLO, stream=True, **silent
        )
        counts = [len(c.choices[0].logprobs.content or []) for c in chunks if c.choices[0].logprobs]
    assert sum(counts) == 5000
    assert max(counts) <= 1025
