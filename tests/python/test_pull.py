"""`retain pull`, against a mock on loopback. Only the last test reaches the real hub."""

import json
import os
import pty
import resource
import runpy
import shutil
import socket
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

import huggingface_hub
import pytest
from hub_mock import COMMIT, NAME, Hub, Reply, checksum

ROOT = Path(__file__).parents[2]
RETAIN = ROOT / "build/retain"
WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
TOKEN = "hf_MockSecret"


def files_in(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.fixture
def hub():
    files = files_in(ROOT / "models/austen")
    del files["README.md"]
    hub = Hub(files)
    yield hub
    hub.close()


class User:
    """Has a home of their own, and no variable but those given."""

    def __init__(self, home, hub):
        self.home = home
        self.environment = {"HOME": str(home), "HF_ENDPOINT": hub.url}
        self.cache = home / ".cache/huggingface/hub"
        self.repository = self.cache / "models--owner--tiny"
        self.snapshot = self.repository / "snapshots" / COMMIT
        self.partial = self.repository / f"blobs/{checksum(WEIGHTS, hub.files[WEIGHTS])}.incomplete"

    def start(self, *arguments, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        command = [RETAIN, *(arguments or ("pull", NAME))]
        return subprocess.Popen(command, env=self.environment, cwd=self.home, text=True, **options)

    def run(self, *arguments, status=0, **options):
        process = self.start(*arguments, **options)
        self.output, self.errors = process.communicate(timeout=60)
        assert process.returncode == status, self.errors
        assert TOKEN not in self.output + self.errors and "SIGNED" not in self.errors
        return self.output

    def refusal(self, *arguments, **options):
        assert self.run(*arguments, status=2, **options) == ""
        assert self.errors.count("\n") == 1
        return self.errors

    def sees_nothing(self):
        return not [*self.repository.glob("snapshots/*"), *self.repository.glob("refs/*")]


@pytest.fixture
def user(tmp_path, hub):
    return User(tmp_path, hub)


def wait_until(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.01)
    pytest.fail("It never happened.")


def on_weights(hub, change, times=1):
    """Has `change` alter the first replies that hold the weights."""

    def alter(request, reply):
        if request.server == "store" and len(hub.downloads(WEIGHTS)) <= times:
            return change(reply)

    hub.alter = alter


def cut_short(reply):
    reply.stop_at = 100_000


def stall_weights(hub):
    gate = threading.Event()

    def stall(reply):
        reply.stop_at, reply.stall = 100_000, gate

    on_weights(hub, stall)
    return gate


def has_begun(user):
    return user.partial.exists() and user.partial.stat().st_size == 100_000


def use_shards(hub):
    hub.files.clear()
    hub.files.update(files_in(ROOT / "tests/data/golden/models/fla_bf16_sharded"))
    del hub.files["expected.safetensors"]


@pytest.mark.parametrize("redirects", [True, False])
def test_the_command_and_huggingface_hub_both_find_what_was_pulled(hub, user, redirects):
    hub.redirects = redirects
    generate = ("generate", "-n", "8", "--temperature", "0", "It was", "--model")
    assert f"run: retain pull {NAME}\n" in user.refusal(*generate, NAME)
    assert not hub.requests

    assert user.run() == f"{user.snapshot}\n" and user.errors == ""
    assert files_in(user.snapshot) == hub.files
    assert user.run(*generate, NAME) == user.run(*generate, ROOT / "models/austen")
    for file, content in hub.files.items():
        assert (user.snapshot / file).readlink() == Path("../../blobs", checksum(file, content))
        found = huggingface_hub.try_to_load_from_cache(NAME, file, user.cache)
        assert found == str(user.snapshot / file)
    absent = huggingface_hub.try_to_load_from_cache(NAME, "added_tokens.json", user.cache)
    assert absent is huggingface_hub._CACHED_NO_EXIST
    scan = huggingface_hub.scan_cache_dir(user.cache)
    assert not scan.warnings and [set(each.refs) for each in scan.repos] == [{"main"}]
    assert not list(user.cache.rglob("*.incomplete"))


def test_it_takes_only_the_files_that_we_read(hub, user):
    settings = ["generation_config", "tokenizer_config", "special_tokens_map", "added_tokens"]
    hub.files.update({f"{name}.json": b"{}" for name in settings}, **{"chat_template.jinja": b""})
    wanted = dict(hub.files)
    hub.files.update(dict.fromkeys(["README.md", "pytorch_model.bin", "vocab.json", INDEX], b"x"))
    user.run()
    assert files_in(user.snapshot) == wanted
    assert {each.file for each in hub.requests} == set(wanted)


def test_shards_come_before_pickles_and_pickles_will_do(hub, user):
    use_shards(hub)
    wanted = dict(hub.files)
    hub.files["pytorch_model.bin"] = b"pickle"
    user.run()
    assert files_in(user.snapshot) == wanted
    assert "retention" in user.run("inspect", NAME)

    shutil.rmtree(user.cache)
    del hub.files[INDEX]
    user.run()
    assert set(files_in(user.snapshot)) == {"config.json", "pytorch_model.bin"}
    del hub.files["pytorch_model.bin"]
    assert "has no model.safetensors" in user.refusal()


def test_a_converted_model_needs_no_configuration(hub, user):
    del hub.files["config.json"]
    assert "is not a converted model" in user.refusal() and user.sees_nothing()
    user.run("convert", "--weights", "q8", "-o", "small")
    hub.files[WEIGHTS] = (user.home / "small").read_bytes()
    user.run()
    assert user.run("generate", "-n", "4", "--model", NAME, "It was")


@pytest.mark.parametrize(
    ("config", "cause"), [(b'{"model_type": "bert"}', "bert"), (b"{,", "not valid JSON")]
)
def test_a_model_that_cannot_be_run_comes_with_a_warning(hub, user, config, cause):
    hub.files["config.json"] = config
    user.run()
    assert "cannot be run" in user.errors and cause in user.errors


def test_what_the_cache_has_is_not_downloaded_again_unless_it_is_damaged(hub, user):
    huggingface_hub.hf_hub_download(
        NAME, "config.json", cache_dir=user.cache, endpoint=hub.url, token=False
    )
    assert f"run: retain pull {NAME}\n" in user.refusal("inspect", NAME)
    hub.requests.clear()
    user.run()
    assert {each.file for each in hub.downloads()} == {WEIGHTS, "tokenizer.json"}

    hub.requests.clear()
    (user.snapshot / WEIGHTS).write_bytes(hub.files[WEIGHTS][::-1])
    user.run()
    assert [each.file for each in hub.downloads()] == [WEIGHTS]
    assert files_in(user.snapshot) == hub.files


@pytest.mark.parametrize("revision", ["v1.0", "refs/pr/1", "ab" * 20])
def test_a_revision_leaves_main_alone(hub, user, revision):
    hub.commits["ab" * 20] = {**hub.files, "generation_config.json": b"{}"}
    hub.refs.update(dict.fromkeys(["v1.0", "refs/pr/1"], "ab" * 20))
    user.run()
    name = f"{NAME}@{revision}"
    assert f"run: retain pull {name}\n" in user.refusal("inspect", name)
    snapshot = Path(user.run("pull", name).strip())
    assert files_in(snapshot) == hub.commits["ab" * 20]
    user.run("inspect", name)
    found = huggingface_hub.try_to_load_from_cache(NAME, WEIGHTS, user.cache, revision)
    assert found == str(snapshot / WEIGHTS)
    assert (user.repository / "refs/main").read_text() == COMMIT
    assert len(hub.downloads(WEIGHTS)) == 1


def test_a_branch_that_moves_meanwhile_gives_one_commit(hub, user):
    hub.commits["ab" * 20] = dict.fromkeys(hub.files, b"{}")
    hub.alter = lambda request, reply: hub.refs.update(main="ab" * 20)
    user.run()
    assert files_in(user.snapshot) == hub.files
    assert f"{'ab' * 20}\n" in user.run()


@pytest.mark.parametrize("status", [403, 404])
def test_a_mirror_may_know_only_the_branch(hub, user, status):
    hub.redirects = False
    hub.alter = lambda request, reply: None if request.revision == "main" else Reply(status)
    user.run()
    assert files_in(user.snapshot) == hub.files


def test_a_server_without_checksums_will_do_and_is_named_as_such(hub, user):
    def strip(request, reply):
        reply.headers = {"Content-Length": len(reply.body)}

    hub.redirects, hub.alter = False, strip
    snapshot = user.run()
    assert "no checksum for 3 files" in user.errors
    assert files_in(Path(snapshot.strip())) == hub.files
    user.run("inspect", NAME)
    hub.files[WEIGHTS] = b"<!DOCTYPE html>Sign in"
    assert "is a web page" in user.refusal()
    user.run("inspect", NAME)


@pytest.mark.parametrize("honours_range", [True, False])
def test_a_broken_connection_is_resumed(hub, user, honours_range):
    def alter(request, reply):
        if request.server == "store" and "Range" not in request.headers:
            cut_short(reply)
        elif request.server == "store" and not honours_range:
            return Reply(200, body=hub.files[WEIGHTS])

    hub.alter = alter
    user.run()
    assert [each.headers["Range"] for each in hub.downloads(WEIGHTS)] == [None, "bytes=100000-"]
    assert files_in(user.snapshot) == hub.files


def test_a_silent_server_is_asked_again(hub, user):
    user.environment["HF_HUB_DOWNLOAD_TIMEOUT"] = "1"
    gate = threading.Event()

    def hang(reply):
        reply.stop_at, reply.stall = 0, gate

    on_weights(hub, hang)
    user.run()
    gate.set()
    assert len(hub.downloads(WEIGHTS)) == 2 and files_in(user.snapshot) == hub.files


def test_a_pull_that_is_killed_shows_nothing_and_the_next_goes_on(hub, user):
    gate = stall_weights(hub)
    with user.start() as process:
        wait_until(lambda: has_begun(user))
        process.kill()
    gate.set()
    assert user.sees_nothing()
    assert f"retain pull {NAME}" in user.refusal("inspect", NAME)
    user.run()
    assert hub.downloads(WEIGHTS)[-1].headers["Range"] == "bytes=100000-"
    assert files_in(user.snapshot) == hub.files


@pytest.mark.parametrize("surplus", [-1000, 0, 1000])
def test_a_damaged_beginning_is_thrown_away(hub, user, surplus):
    user.partial.parent.mkdir(parents=True)
    user.partial.write_bytes(bytes(len(hub.files[WEIGHTS]) + surplus))
    user.run()
    assert files_in(user.snapshot) == hub.files


@pytest.mark.parametrize("status", [429, 500, 503])
def test_trouble_that_passes_is_retried_and_trouble_that_lasts_is_not(hub, user, status):
    on_weights(hub, lambda reply: Reply(status, {"Retry-After": 0}), times=8)
    message = user.refusal()
    assert f"answers {status}" in message and "run this again later" in message
    assert len(hub.downloads(WEIGHTS)) == 6 and user.sees_nothing()
    user.run()
    assert files_in(user.snapshot) == hub.files


def test_a_long_wait_is_left_to_the_user(hub, user):
    hub.alter = lambda request, reply: Reply(429, {"Retry-After": 3600})
    assert "for the next 3600 s" in user.refusal() and len(hub.requests) == 1


@pytest.mark.parametrize(("file", "measure"), [(WEIGHTS, "SHA-256"), ("tokenizer.json", "SHA-1")])
@pytest.mark.parametrize("damage", [lambda body: body[:-1] + b"\1", lambda body: body * 2])
def test_wrong_bytes_never_enter_the_cache(hub, user, file, measure, damage):
    def alter(request, reply):
        if (request.method, request.file, reply.status) == ("GET", file, 200):
            return Reply(200, body=damage(reply.body))

    hub.alter = alter
    assert f"{file} came twice with another {measure}" in user.refusal()
    assert user.sees_nothing()
    assert not list(user.repository.glob(f"blobs/{checksum(file, hub.files[file])}*"))


def test_pulls_at_once_download_each_file_once(hub, user):
    gate = stall_weights(hub)
    processes = [user.start() for _ in range(3)]
    first_steps = ("HEAD", COMMIT, "config.json")
    wait_until(lambda: has_begun(user) and sum(x[1:4] == first_steps for x in hub.requests) == 3)
    gate.set()
    for process in processes:
        assert process.communicate(timeout=60) == (f"{user.snapshot}\n", "")
    assert sorted(each.file for each in hub.downloads()) == sorted(hub.files)
    assert files_in(user.snapshot) == hub.files


def test_it_waits_for_the_lock_of_huggingface_hub_and_a_terminal_shows_progress(hub, user):
    lock = user.cache / ".locks" / user.repository.name / f"{user.partial.stem}.lock"
    lock.parent.mkdir(parents=True)
    screen, terminal = pty.openpty()
    shown = b""
    with huggingface_hub.utils.WeakFileLock(lock):
        process = user.start(stderr=terminal)
        os.close(terminal)
        while b"waiting for another download" not in shown:
            shown += os.read(screen, 4096)
        assert not hub.downloads(WEIGHTS)
    with suppress(OSError):
        while piece := os.read(screen, 4096):
            shown += piece
    os.close(screen)
    assert process.communicate(timeout=60)[0] == f"{user.snapshot}\n"
    assert b"\rdownloading [################] 100% of " in shown
    assert shown.endswith(b" \r") and b"\n" not in shown


def test_the_token_goes_to_the_hub_alone(hub, user):
    def move(request, reply):
        if request.revision == "main":
            return Reply(307, {"Location": f"/{NAME}/resolve/{COMMIT}/{request.file}"})

    user.environment["HF_TOKEN"] = TOKEN
    hub.alter = move
    user.run()
    sent = {(each.server, each.headers["Authorization"]) for each in hub.requests}
    assert sent == {("hub", f"Bearer {TOKEN}"), ("store", None)}


@pytest.mark.parametrize(
    ("variables", "file", "expected"),
    [
        ({}, ".cache/huggingface/token", "Bearer filed"),
        ({"HF_HOME": "~/elsewhere"}, "elsewhere/token", "Bearer filed"),
        ({"HF_TOKEN_PATH": "$HOME/secret"}, "secret", "Bearer filed"),
        ({"HF_TOKEN": " given\n"}, ".cache/huggingface/token", "Bearer given"),
        ({"HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}, ".cache/huggingface/token", None),
    ],
)
def test_where_the_token_comes_from(hub, user, variables, file, expected):
    user.environment.update(variables)
    (user.home / file).parent.mkdir(parents=True, exist_ok=True)
    (user.home / file).write_bytes(b"\xef\xbb\xbffiled\r\n")
    user.run()
    assert hub.requests[0].headers["Authorization"] == expected


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("HF_TOKEN", f"{TOKEN}\r\nX-Other: 1"),
        ("HF_ENDPOINT", "file:///nowhere"),
        ("HF_HUB_DOWNLOAD_TIMEOUT", "soon"),
    ],
)
def test_a_variable_that_cannot_be_used_is_named(hub, user, variable, value):
    user.environment[variable] = value
    assert f"{variable} must" in user.refusal() and not hub.requests


@pytest.mark.parametrize(
    ("status", "token", "advice"),
    [
        (401, "", "set HF_TOKEN to a token from"),
        (401, TOKEN, "the token in HF_TOKEN was not accepted"),
        (403, "", "accept its terms at"),
        (403, TOKEN, "the token in HF_TOKEN has no access"),
        (404, TOKEN, "check the spelling"),
    ],
)
def test_a_refusal_says_what_to_do_and_the_servers_words_stay_text(
    hub, user, status, token, advice
):
    user.environment["HF_TOKEN"] = token
    said = {"X-Error-Message": f"\x1b[2Jno\x9b {token}"}
    hub.alter = lambda request, reply: Reply(status, said)
    message = user.refusal()
    assert f"answers {status} for {NAME}" in message and advice in message
    assert r"\x1B[2Jno\x9B" in message and message[:-1].isprintable()
    assert not user.cache.exists()


def test_what_is_not_found_is_named(hub, user):
    assert "the repository is not found" in user.refusal("pull", "owner/other")
    assert "it has no revision v9" in user.refusal("pull", f"{NAME}@v9")
    on_weights(hub, lambda reply: Reply(403))
    assert f"{hub.store} answers 403 for {WEIGHTS}" in user.refusal()
    use_shards(hub)
    del hub.files["model-00002-of-00003.safetensors"]
    assert "404 for model-00002-of-00003.safetensors" in user.refusal()
    assert user.sees_nothing()


def test_no_network(user):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        user.environment["HF_ENDPOINT"] = f"http://me:{TOKEN}@127.0.0.1:{deaf.getsockname()[1]}"
        message = user.refusal()
    assert "cannot reach http://127.0.0.1" in message and "check the network" in message


def test_a_certificate_must_be_trusted(hub, user):
    pem = user.home / "mock.pem"
    request = "req -x509 -newkey ed25519 -nodes -subj /CN=mock -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *request.split(), "-keyout", pem, "-out", pem], check=True)
    user.environment["HF_ENDPOINT"] = hub.serve_securely(pem)
    assert "cannot trust https://127.0.0.1" in user.refusal() and not hub.requests
    user.environment["SSL_CERT_FILE"] = str(pem)
    user.run()
    assert files_in(user.snapshot) == hub.files


def test_offline_nothing_is_asked(hub, user):
    user.environment["HF_HUB_OFFLINE"] = "True"
    assert "HF_HUB_OFFLINE forbids the network" in user.refusal() and not hub.requests
    user.environment["HF_HUB_OFFLINE"] = "0"
    user.run()
    hub.requests.clear()
    user.environment["HF_HUB_OFFLINE"] = "1"
    assert user.run() == f"{user.snapshot}\n" and not hub.requests


def test_a_full_disk_is_named(user):
    user.partial.parent.mkdir(parents=True)
    user.partial.symlink_to("/dev/full")
    assert "No space left on device; free some space" in user.refusal() and user.sees_nothing()


def test_a_disk_that_fills_up_loses_nothing(hub, user):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))

    message = user.refusal(preexec_fn=limit)
    assert "the disk is full" in message and "free some space" in message and user.sees_nothing()
    user.run()
    assert hub.downloads(WEIGHTS)[-1].headers["Range"] == "bytes=500000-"
    assert files_in(user.snapshot) == hub.files


@pytest.mark.parametrize(
    ("file", "complaint"), [(WEIGHTS, "the disk is too full"), ("config.json", "100 MiB")]
)
def test_what_is_too_large_is_refused_before_it_is_downloaded(hub, user, file, complaint):
    def inflate(request, reply):
        if request.file == file:
            reply.headers["X-Linked-Size"] = 2**64 - 1

    hub.alter = inflate
    assert complaint in user.refusal() and not hub.downloads(file)


def test_a_cache_that_cannot_be_written_is_named(user):
    (user.home / ".cache").touch()
    assert "set HF_HUB_CACHE to a folder where you can write" in user.refusal()


@pytest.mark.parametrize("shard", ["../../../out", "{home}/out", "a/b", "..", ""])
def test_an_index_cannot_leave_the_folder(hub, user, shard):
    shard = shard.format(home=user.home)
    del hub.files[WEIGHTS]
    hub.files.update({INDEX: json.dumps({"weight_map": {"w": shard}}).encode(), shard: b"x"})
    assert "a shard must lie beside its index" in user.refusal() and user.sees_nothing()
    assert shard not in {each.file for each in hub.requests}


def test_a_shards_name_stays_one_step_of_the_address(hub, user):
    shard = "%2e%2e%2f a?b#c.safetensors"
    hub.files[shard] = hub.files.pop(WEIGHTS)
    hub.files[INDEX] = json.dumps({"weight_map": {"w": shard}}).encode()
    user.run()
    assert files_in(user.snapshot) == hub.files


@pytest.mark.parametrize(
    "name", ["../tiny", "/owner/tiny", "a/b/c", "owner--tiny", f"{NAME}@../..", f"{NAME}?x", "a b"]
)
def test_a_name_cannot_leave_the_folder(hub, user, name):
    assert "write OWNER/NAME" in user.refusal("pull", name) and not hub.requests


def test_a_commit_or_an_etag_cannot_leave_the_folder(hub, user):
    outside = "../../../../../out"
    hub.redirects = False
    hub.alter = lambda request, reply: reply.headers.update({"X-Repo-Commit": outside})
    assert "no commit's id" in user.refusal() and not user.cache.exists()
    hub.alter = lambda request, reply: reply.headers.update(ETag=f'"{outside}"')
    user.run()
    assert files_in(user.snapshot) == hub.files
    assert not list(user.home.rglob("out*"))


@pytest.mark.parametrize(
    ("location", "complaint"),
    [("file://{home}/secret", "no http or https"), ("config.json", "more than 10 times")],
)
def test_a_redirect_must_lead_to_a_file_on_the_web(hub, user, location, complaint):
    (user.home / "secret").write_text("{}")
    hub.alter = lambda request, reply: Reply(302, {"Location": location.format(home=user.home)})
    assert complaint in user.refusal()


@pytest.mark.parametrize(
    "variables",
    [
        {"XDG_CACHE_HOME": "~/a"},
        {"HF_HOME": "$HOME/${PART}s/$PART.d/$UNSET/${UNSET}/$", "XDG_CACHE_HOME": "~/a"},
        {"HUGGINGFACE_HUB_CACHE": "~/${PART", "HF_HOME": "~/a"},
        {"HF_HUB_CACHE": "~no-such-user/$$PART", "HUGGINGFACE_HUB_CACHE": "~/a"},
    ],
)
def test_the_cache_is_where_huggingface_hub_has_it(user, variables, monkeypatch):
    user.environment.update(variables, PART="part")
    snapshot = Path(user.run().strip())
    user.run("inspect", NAME)
    monkeypatch.setattr(os, "environ", user.environment)
    theirs = runpy.run_path(huggingface_hub.constants.__file__)["HF_HUB_CACHE"]
    assert snapshot.parents[2] == Path(theirs)


def test_no_other_command_needs_libcurl():
    libraries = subprocess.check_output(["ldd", RETAIN], text=True)
    assert "libc.so" in libraries and "libcurl" not in libraries


def test_the_real_hub(tmp_path):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    environment = {**os.environ, "HF_HUB_CACHE": str(tmp_path)}
    snapshot = Path(
        subprocess.check_output([RETAIN, "pull", name], env=environment, text=True)[:-1]
    )
    assert {file.name for file in snapshot.iterdir()} == {
        *("config.json", "generation_config.json", WEIGHTS),
        *("special_tokens_map.json", "tokenizer.json", "tokenizer_config.json"),
    }
    theirs = huggingface_hub.get_hf_file_metadata(huggingface_hub.hf_hub_url(name, WEIGHTS))
    found = huggingface_hub.hf_hub_download(
        name, WEIGHTS, cache_dir=tmp_path, local_files_only=True
    )
    assert Path(found) == snapshot / WEIGHTS and snapshot.name == theirs.commit_hash
    assert checksum(WEIGHTS, Path(found).read_bytes()) == theirs.etag
    shutil.rmtree(snapshot.parents[1])
