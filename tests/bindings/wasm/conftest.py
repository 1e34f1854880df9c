"""Serves the folder that `tools/web` wrote, named by RETAIN_SITE, to a headless Chromium."""

import functools
import os
import shutil
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from native import ROOT
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="session")
def scratch(tmp_path_factory):
    """The browser sees it as /scratch, and the tests' data as /data."""
    return tmp_path_factory.mktemp("scratch")


@pytest.fixture(scope="session")
def site():
    return Path(os.environ["RETAIN_SITE"])


@pytest.fixture(scope="session")
def origin(site, scratch, tmp_path_factory):
    served = tmp_path_factory.mktemp("served")
    for name, folder in {"site": site, "scratch": scratch, "data": ROOT / "tests/data"}.items():
        (served / name).symlink_to(folder)
    (served / "index.html").write_text('<link rel="icon" href="data:,">')
    handler = functools.partial(SimpleHTTPRequestHandler, directory=served)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="session")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture(scope="session")
def run(browser, origin):
    """Runs the body of an async function, with the module's exports and `given` in scope."""
    page = browser.new_page()
    page.goto(origin)
    page.evaluate("""async () => {
        Object.assign(globalThis, await import("/site/retain/retain.js"));
        globalThis.bundled = await Model.load();
        globalThis.golden = (model, names = ["model.safetensors"]) => Object.fromEntries(
            ["config.json", ...names].map((x) => [x, `/data/golden/models/${model}/${x}`]));
        globalThis.tiny = await Model.load(golden("fla_default"));
        globalThis.hybrid = (options) => Model.load(golden("fla_hybrid_attention"), options);
        globalThis.write = (stream, prompt, maxTokens, options) =>
            [...stream.generate(prompt, { seed: 1, maxTokens, ...options })].join("");
    }""")
    return lambda body, given=None: page.evaluate(f"async (given) => {{ {body} }}", given)
