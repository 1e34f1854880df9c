import contextlib
import http.client
import json
import select
import socket
import time
from pathlib import Path

import psutil  # Ray brings it.
import pytest
import ray
from ray import serve
from starlette.requests import Request

import retain
import retain.ray
from retain.ray._access import Access, RefusalError

MODEL = Path(__file__).parents[2] / "data/chat"
CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
NO_END = {1: -100}  # As logit_bias, it bars the model's end token.
OPTIONS = {"seed": 7, "max_tokens": 12, "logit_bias": NO_END}
# Token 0 has no text, so a stream of it never gets to the limit on its size.
ENDLESS = {
    "messages": [{"role": "user", "content": "It"}],
    "max_tokens": 2**20,
    "logit_bias": {0: 100},
}


class Client:
    def __init__(self, port):
        self.port = port

    def send(self, path, body=None, key="first", **headers):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        headers |= {"Authorization": f"Bearer {key}"} if key else {}
        data = json.dumps(body) if isinstance(body, dict) else body
        connection.request("GET" if body is None else "POST", path, data, headers)
        return contextlib.closing(connection)

    def ask(self, *request, **headers):
        with self.send(*request, **headers) as connection:
            response = connection.getresponse()
            return response.status, json.load(response), response.getheader("X-Retain-Replica")

    def turn(self, messages, said, **headers):
        """Adds to `messages`, and checks the reply. Returns its usage and its replica."""
        messages.append({"role": "user", "content": said})
        body = OPTIONS | {"messages": messages, "logprobs": True}
        status, answer, replica = self.ask(CHAT, body, **headers)
        assert status == 200, answer
        (choice,) = answer["choices"]
        logprobs = [token["logprob"] for token in choice["logprobs"]["content"]]
        assert (choice["message"]["content"], logprobs) == from_cold(messages)
        messages.append({"role": "assistant", "content": choice["message"]["content"]})
        return answer["usage"] | answer["usage"]["prompt_tokens_details"], replica


def from_cold(prompt):
    events = [*retain.Scheduler(retain.Model(MODEL)).submit(prompt, logprobs=0, **OPTIONS)]
    logprobs = [event.logprob for event in events if event.token is not None]
    return "".join(event.text for event in events), logprobs


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def total(field):
    replicas = serve.get_deployment_handle("Replica", "default")
    return sum(getattr(each, field) for each in replicas.broadcast("statistics").results())


def connections_of(process):
    try:
        return process.net_connections()
    except psutil.Error:  # It has ended.
        return []


def actors():
    """The replicas', by the ids that responses give."""
    names = [each["name"] for each in ray.util.list_named_actors(all_namespaces=True)]
    found = {name.rpartition("#")[2]: name for name in names if "#Replica#" in name}
    return {replica: ray.get_actor(name, namespace="serve") for replica, name in found.items()}


@pytest.fixture(scope="module")
def client(cluster, tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RETAIN_API_KEY", "first, second")
        application = retain.ray.application(
            MODEL, tmp_path_factory.mktemp("states"), parallel=2, queue=1, allow_hosts=["Named"]
        )
    serve.start(proxy_location="HeadOnly", http_options={"host": "127.0.0.1", "port": port})
    serve.run(application)
    yield Client(port)
    serve.shutdown()


def test_each_conversation_stays_with_one_replica(client):
    used = set()
    for number in range(24):
        messages = [{"role": "system", "content": "Be brief."}]
        first, home = client.turn(messages, f"Talk {number}")
        second, replica = client.turn(messages, "Go on")
        assert replica == home
        assert second["cached_tokens"] >= first["prompt_tokens"] - 1
        used.add(home)
    assert used == set(actors())
    assert len(used) == 2
    assert ray.available_resources().get("CPU", 0) == 0  # So there is one on each node.


def test_a_client_may_name_its_conversation(client):
    assert len({client.turn([], f"Talk {n}", X_Session_Id="mine")[1] for n in range(12)}) == 1


def test_a_stream_says_the_same(client):
    with client.send(COMPLETIONS, OPTIONS | {"prompt": "It is", "stream": True}) as connection:
        response = connection.getresponse()
        assert response.getheader("Content-Type").startswith("text/event-stream")
        *events, last = [each.removeprefix(b"data: ") for each in response if each.strip()]
    assert last == b"[DONE]\n"
    assert "".join(json.loads(e)["choices"][0]["text"] for e in events) == from_cold("It is")[0]


def test_it_lists_its_model(client):
    assert [model["id"] for model in client.ask("/v1/models")[1]["data"]] == ["chat"]
    assert client.ask("/v1/models/chat")[1]["id"] == "chat"
    assert client.ask("/health", key=None)[:2] == (200, {"status": "ok"})
    assert client.ask("/health", Host="named:80", Origin="https://named:80")[0] == 200


def test_one_key_finds_nothing_of_another(client):
    cached = [
        client.turn([], "A secret", key=key)[0]["cached_tokens"]
        for key in ("first", "second", "second")
    ]
    assert cached[1] == 0 < cached[2]


@pytest.mark.parametrize(
    ("status", "cause", "path", "body", "headers"),
    [
        (401, "key", "/v1/models", None, {"key": None}),
        (401, "key", COMPLETIONS, {"prompt": "It"}, {"key": "firs"}),
        (403, "Host", "/health", None, {"Host": "site.example"}),
        (403, "Origin", COMPLETIONS, {"prompt": "It"}, {"Origin": "http://site.example"}),
        (404, "path", "/v1/modelsx", None, {}),
        (404, "other", "/v1/models/other", None, {}),
        (405, "POST", CHAT, None, {}),
        (405, "GET", "/v1/models", {}, {}),
        (413, "4 MiB", CHAT, b"", {"Content_Length": 2**40}),
        (413, "4 MiB", CHAT, [b" " * 2**22, b" "], {}),
        (415, "compressed", CHAT, b"{}", {"Content_Encoding": "gzip"}),
        (400, "tools", CHAT, {"messages": [{"role": "user", "content": ""}], "tools": [{}]}, {}),
        (400, "messages", CHAT, {"messages": [1]}, {}),
        (400, "JSON", CHAT, b"\xff", {}),
        pytest.param(400, "", CHAT, b"[" * 100_000, {}, id="deep"),
    ],
)
def test_it_refuses(client, status, cause, path, body, headers):
    found, answer, _ = client.ask(path, body, **headers)
    assert (found, cause in answer["error"]["message"]) == (status, True), answer


@pytest.mark.parametrize("is_stream", [True, False])
def test_a_hang_up_cancels(client, is_stream):
    before = total("cancelled")
    with client.send(CHAT, ENDLESS | {"stream": is_stream}) as connection:
        if is_stream:
            connection.getresponse().readline()
        wait_until(lambda: total("live") == 1)
    wait_until(lambda: (total("live"), total("cancelled")) == (0, before + 1))


def test_a_full_replica_passes_requests_on_and_a_full_queue_refuses(client):
    with contextlib.ExitStack() as stack:

        def send():
            return stack.enter_context(client.send(CHAT, ENDLESS | {"stream": True}))

        served = [send().getresponse() for _ in range(4)]
        assert {response.getheader("X-Retain-Replica") for response in served} == set(actors())
        waiting = {connection.sock: connection for connection in (send(), send())}
        (answered,), _, _ = select.select(waiting, [], [], 120)
        assert waiting[answered].getresponse().status == 429
    wait_until(lambda: total("live") == 0)


def test_the_cluster_listens_only_on_the_loopback(client):
    processes = psutil.Process().children(recursive=True)
    sockets = [each for process in processes for each in connections_of(process)]
    addresses = {each.laddr.ip for each in sockets if each.status == "LISTEN"}
    assert {"127.0.0.1"} <= addresses <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}


def test_a_stream_cannot_fill_the_memory_of_ray(client):
    wordy = ENDLESS | {"stream": True, "logprobs": True, "top_logprobs": 20, "logit_bias": NO_END}
    with client.send(CHAT, wordy) as connection:
        events = connection.getresponse().read()
    assert len(events) < 17 << 20
    assert "16 MiB" in json.loads(events.rpartition(b"data: ")[2])["error"]["message"]
    wait_until(lambda: total("live") == 0)


def test_the_next_reply_has_the_same_bits_after_its_replica_is_killed(client):
    messages = []
    client.turn(messages, "It is a truth")
    before, home = client.turn(messages, "universally")
    ray.kill(actors()[home])
    after, replica = client.turn(messages, "acknowledged")
    assert replica != home
    assert after["cached_tokens"] >= before["prompt_tokens"] - 1


def test_a_stream_says_that_its_replica_has_died(client):
    with client.send(CHAT, ENDLESS | {"stream": True}) as connection:
        response = connection.getresponse()
        ray.kill(actors()[response.getheader("X-Retain-Replica")])
        last = response.read().rpartition(b"data: ")[2]
    assert "died" in json.loads(last)["error"]["message"]


@pytest.mark.parametrize(
    ("keys", "server", "client", "host", "is_served"),
    [
        ("", "127.0.0.1", "127.0.0.1", "localhost:8000", True),
        ("", "::1", "::1", "[::1]:8000", True),
        ("", "127.0.0.1", "127.0.0.1", "192.0.2.1", False),
        ("", "192.0.2.1", "127.0.0.1", "localhost", False),
        ("", "127.0.0.1", "192.0.2.2", "localhost", False),
        ("key", "192.0.2.1", "192.0.2.2", "192.0.2.1:8000", True),
        ("key", "192.0.2.1", "192.0.2.2", "site.example", False),
    ],
)
def test_only_the_loopback_goes_without_a_key(keys, server, client, host, is_served):
    """No connection is made."""
    ends = {"server": (server, 8000), "client": (client, 1)}
    request = Request({"type": "http", "headers": [(b"host", host.encode())], **ends})
    with contextlib.nullcontext() if is_served else pytest.raises(RefusalError):
        Access(keys, []).check_site(request)


def test_wrong_options_are_refused_before_anything_starts(monkeypatch):
    with pytest.raises(retain.Error, match="replicas must be at least 1"):
        retain.ray.application(MODEL, "states", replicas=0)
    with pytest.raises(TypeError, match="allow_hosts"):
        retain.ray.application(MODEL, "states", allow_hosts="name")
    monkeypatch.setenv("RETAIN_API_KEY", " ")
    with pytest.raises(retain.Error, match="RETAIN_API_KEY"):
        retain.ray.application(MODEL, "states")
