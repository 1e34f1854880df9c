"""examples/web, as a visitor uses it."""

import pytest
from native import command, distance, native_logits
from playwright.sync_api import expect
from safetensors.numpy import load

OPENING = "Mr. Darcy was"


@pytest.fixture
def page(browser, origin):
    page, faults = browser.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("request", lambda one: one.url.startswith(origin) or faults.append(one.url))
    page.goto(f"{origin}/site/?seed=7")
    expect(page.get_by_role("button", name="Pause")).to_be_enabled(timeout=60_000)
    yield page
    page.close()
    assert faults == []


def start(page, opening):
    page.get_by_role("button", name="Pause").click()
    page.get_by_label("Opening words").fill(opening)


def pause_after(page, tokens):
    """From within the page, so that it cannot write on while the test's click is on its way."""
    return page.evaluate(
        """async (tokens) => {
            document.querySelector("form button").click();
            while (stream.position < tokens) await new Promise(requestAnimationFrame);
            document.getElementById("pause").click();
            return stream.position;
        }""",
        tokens,
    )


def figure(page, name):
    return float(page.locator(f"#{name}").inner_text().split()[0].replace(",", ""))


def test_its_text_logits_and_state_are_the_native_ones(page, tmp_path):
    start(page, OPENING)
    position = pause_after(page, 50)
    state = bytes(page.evaluate("[...stream.toBytes()]"))
    ids = load(state)["sampler.recent"].tolist()
    assert len(ids) == position == figure(page, "tokens")
    assert distance(page.evaluate("[...stream.feed([])]"), native_logits(ids)[-1]) < 1e-4

    written = position - 1 - page.evaluate("(text) => model.encode(text).length", OPENING)
    flags = [OPENING, "--seed=7", "--temperature=0.8", "--top-p=0.95"]
    text = command("generate", *flags, "-n", written)
    assert page.locator("#text").inner_text().split() == (OPENING + text).split()
    (tmp_path / "state").write_bytes(state)
    text += command("generate", "--load-state", tmp_path / "state", "-n", 20)
    assert text == command("generate", *flags, "-n", written + 20)


def test_flat_out_its_memory_stays_the_same(page):
    def after(tokens):
        page.wait_for_function("(tokens) => stream.position > tokens", arg=tokens, timeout=120_000)
        return figure(page, "state"), figure(page, "module")

    page.get_by_text("Flat out").click()
    early = after(300)
    picture = page.locator("canvas").first.evaluate("(canvas) => canvas.toDataURL()")
    assert after(3000) == early
    page.get_by_role("button", name="Pause").click()
    position = page.evaluate("stream.position")
    assert early[0] == page.evaluate("stream.stateBytes") // 1024
    assert figure(page, "cache") == pytest.approx(position * 4 * 4 * 96 * 4 / 2**20, abs=0.051)
    assert figure(page, "speed") > 0
    assert page.locator("#text mark").count() == 0, "old text is kept"
    assert page.locator("canvas").first.evaluate("(canvas) => canvas.toDataURL()") != picture
    assert page.evaluate("stream.position") == position
    page.get_by_role("button", name="Go on").click()
    after(position)


@pytest.mark.parametrize(
    "opening", ["", '<img src=x onerror="alert(1)"> & 歩く 🙂', "x" * 300], ids=len
)
def test_any_opening_stays_text_and_fits_a_phone(page, opening):
    page.set_viewport_size({"width": 320, "height": 640})
    start(page, opening)
    page.keyboard.press("Enter")
    expect(page.locator("#text p").last).not_to_have_text(opening)
    assert page.locator("#text mark").text_content() == opening
    assert page.locator("#text img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 320


def test_it_says_why_it_cannot_start(browser, origin, site):
    page = browser.new_page()
    page.route("**/model.safetensors", lambda route: route.fulfill(status=404))
    page.goto(f"{origin}/site/")
    expect(page.get_by_role("status")).to_contain_text("HTTP status 404", timeout=60_000)
    page.goto((site / "index.html").as_uri())
    expect(page.get_by_role("status")).to_contain_text("Serve this folder", timeout=60_000)
