"""The page, in Chromium."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from server import ENDLESS, Server, wait_until

MARKUP = '<img src="x" onerror="document.title = 1"><script>document.title = 1</script> &amp; **a**'


@pytest.fixture(scope="module")
def visit():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, faults, origins = browser.new_page(), [], []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
        page.on("request", lambda one: one.url.startswith(origins[-1]) or faults.append(one.url))

        def open_page(server, **changes):
            """`changes` go into each request for a reply."""
            origins.append(server.url)
            page.unroute_all()
            page.route(
                "**/completions",
                lambda route: route.continue_(post_data=route.request.post_data_json | changes),
            )
            assert "default-src 'none'" in page.goto(server.url).headers["content-security-policy"]
            return page

        yield open_page
        assert faults == []


def say(page, text):
    page.get_by_label("Message").fill(text)
    page.get_by_label("Message").press("Enter")


def test_a_conversation(visit, server):
    options = {"seed": 1, "max_tokens": 30, "logit_bias": ENDLESS["logit_bias"]}
    page = visit(server, **options)
    page.get_by_label("System prompt").fill("Be brief.")
    messages = [{"role": "system", "content": "Be brief."}]
    for turn, question in enumerate(["Who is it?", "And why?"]):
        say(page, question)
        expect(page.locator(".assistant small")).to_have_count(turn + 1)
        expect(page.get_by_role("button", name="Send")).to_be_visible()
        messages.append({"role": "user", "content": question})
        reply = server.client().chat.completions.create(model="", messages=messages, **options)
        messages.append({"role": "assistant", "content": reply.choices[0].message.content})
    assert page.locator("article p").all_text_contents() == [m["content"] for m in messages]
    expect(page.locator(".assistant small").last).to_have_text(re.compile(r"· [1-9]\d+ from the"))
    expect(page.locator("#length")).to_have_text(str(reply.usage.total_tokens))
    expect(page.locator("#speed")).to_have_text(re.compile(r"^[1-9][\d,]*$"))
    expect(page.locator("#state")).to_have_text(re.compile(r"^[1-9]\d* KiB$"))
    page.get_by_role("button", name="Start again").click()
    expect(page.locator("article")).to_have_count(0)


def test_a_model_without_a_template_goes_on_with_the_text_and_markup_stays_text(visit, austen):
    page = visit(austen, echo=True, max_tokens=5)  # So that the model's side says it too.
    say(page, MARKUP)
    expect(page.locator(".assistant small")).to_be_visible()
    assert [text[: len(MARKUP)] for text in page.locator("article p").all_text_contents()] == [
        MARKUP
    ] * 2
    assert (page.locator("article p *").count(), page.title()) == (0, "retain")


def test_the_key_and_the_stop_button(visit):
    with Server(keys="the-key") as server:
        page = visit(server, max_tokens=2**20, logit_bias=ENDLESS["logit_bias"])
        for key in ["another", "the-key"]:
            page.get_by_label("API key").fill(key)
            page.get_by_role("button", name="Use key").click()
            expect(page.get_by_role("alert")).to_have_count(int(key == "another"))
        # From within the page, so that it cannot write on while a click is on its way.
        page.evaluate("""async () => {
            document.getElementById("message").value = "Go on.";
            document.getElementById("send").click();
            const reply = document.querySelector(".assistant p");
            while (!reply.textContent) await new Promise(requestAnimationFrame);
            document.querySelector("#stop:not([hidden])").click();
        }""")
        expect(page.locator(".assistant small")).to_have_text("Stopped")
        wait_until(lambda: server.metric("requests_cancelled_total") == 1)


def test_a_message_that_is_refused_is_given_back(visit, server):
    page = visit(server, n=0)
    say(page, "Do not lose this.")
    expect(page.get_by_role("alert")).to_contain_text("'n' must be")
    expect(page.get_by_label("Message")).to_have_value("Do not lose this.")
    expect(page.locator("article")).to_have_count(0)
