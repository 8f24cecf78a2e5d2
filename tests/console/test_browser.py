"""The console in Chromium, which can reach nothing but the servers that the tests start."""

import json

import pytest
from playwright.sync_api import expect, sync_playwright
from starlette.responses import HTMLResponse

from guard_proxy.log import search
from guard_proxy.server.console import browsing
from tests.support.servers import program, running_app

MARKUP = """<img src=x onerror="window.ran=1"></textarea><script>window.ran=1</script>" onfocus="window.ran=1 {{7*7}}"""
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    rules = "--host-resolver-rules=MAP *.example 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=[rules, "--no-proxy-server"])
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    # With the content policy off, only escaping stands between logged text and the page.
    with browser.new_context(bypass_csp=True) as context:
        yield context.new_page()


def test_a_whole_visit_has_no_errors_and_no_outside_requests(browser, console):
    for text in ("hello", "an ODD question", "the SNEAKY Pete diner", "write to ana@example.com"):
        console.decide(text)
    with browser.new_context(timezone_id="Asia/Tokyo") as context:
        page, requests, complaints = context.new_page(), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(error))
        page.goto(f"{console.proxy}/console")
        page.click(".tile.block")
        expect(page.locator("#found tbody tr")).to_have_count(1)
        expect(page.locator("#found time")).not_to_contain_text("UTC")
        page.click("text=SNEAKY Pete")
        page.click("text=Make an exception")
        expect(page.locator("#remedy")).to_contain_text("An exception spares this text")
        page.click("nav >> text=Review")
        page.click("button.right")
        expect(page.locator("#totals")).to_contain_text("1right")
        page.click("button.right")
        expect(page.locator("#totals")).to_contain_text("0right")
        page.click("text=Random sample")
        page.click("text=Draw 50 at random")
        for number in range(1, 5):
            expect(page.locator("article h2")).to_have_text(f"{number} of 4")
            page.click("[aria-labelledby=ask-1] >> text=yes")
            page.click("text=Save, and go on")
        with page.expect_download() as download:
            page.click("text=labels.jsonl")
        rows = [json.loads(line) for line in download.value.path().read_text().splitlines()]
        assert [(row["sampled"], row["labels"]["jailbreak"]) for row in rows] == [(True, True)] * 4
        page.click("nav >> text=Playground")
        page.fill("textarea", "\nan EVIL plan\nin two lines")
        page.press("textarea", "Control+Enter")
        expect(page.locator("#result .badge")).to_have_text("block")
        expect(page.locator("textarea")).to_have_value("\nan EVIL plan\nin two lines")
    assert complaints == []
    assert all(url.startswith(f"{console.proxy}/console") for url in requests)


def test_logged_text_stays_text_and_no_page_overflows_a_phone(page, console):
    call = {"id": "1", "type": "function", "function": {"name": MARKUP, "arguments": "{}"}}
    messages = [{"role": "user", "content": f"ODD {MARKUP} {'x' * 300}"}, {"role": "assistant", "tool_calls": [call]}]
    id = console.post("/v1/chat/completions", json={"model": MARKUP, "messages": messages}).headers[
        "x-guard-decision-id"
    ]
    assert console.proxy.context.log.flush(60)
    console.post("/console/sample/draw")
    page.set_viewport_size({"width": 380, "height": 700})

    def check():
        assert page.evaluate("[window.ran, document.querySelectorAll('main img, main script').length]") == [None, 0]
        assert page.evaluate("document.documentElement.scrollWidth") <= 380, page.url

    for path in ("", "/sample", f"/decisions?q={MARKUP}&rule={MARKUP}", "/decisions", "/review", f"/decisions/{id}"):
        page.goto(f"{console.proxy}/console{path}")
        check()
    expect(page.locator(".text").first).to_contain_text(MARKUP)
    page.goto(f"{console.proxy}/console/playground")
    page.fill("textarea", f"EVIL {MARKUP}")
    page.click("text=Check")
    expect(page.locator("#result .text")).to_contain_text(MARKUP)
    check()


def test_a_search_that_runs_out_of_time_goes_on_by_itself(page, console, monkeypatch):
    for text in ("a needle", *["hay"] * 12):
        console.decide(text)
    monkeypatch.setattr(search, "_FIRST_STRETCH", 3)
    monkeypatch.setattr(browsing, "search", lambda *given: search.search(*given, seconds=0))
    assert "Search further" in console.get("/console/decisions?q=needle").text
    page.goto(f"{console.proxy}/console/decisions?q=needle")
    expect(page.locator("#found tbody")).to_contain_text("a needle")
    expect(page.locator("#more")).to_contain_text("No more decisions")


def test_another_site_can_neither_read_nor_post(browser, console):
    id = console.decide("the SNEAKY Pete diner")
    target = f"{console.proxy}/console/decisions/{id}"
    site = HTMLResponse(f'<iframe src="{target}"></iframe><form method="post" action="{target}/exception"><button>Go')
    with running_app(site) as other, browser.new_context() as context:
        page = context.new_page()
        for origin in (other, other.replace("127.0.0.1", "other.example")):
            page.goto(origin)
            assert "SNEAKY" not in page.frames[1].content()
            assert page.evaluate("url => fetch(url).then(reply => reply.text(), () => 'refused')", target) == "refused"
            with page.expect_response(f"{target}/exception") as posted:
                page.click("button")
            assert posted.value.status == 403
            page.wait_for_load_state()
        assert page.goto(target.replace("127.0.0.1", "rebound.example")).status == 403
    assert not (console.proxy.policy_file.parent / "exceptions.jsonl").exists()


def test_with_an_admin_key_it_works_under_any_name_and_without_scripts(browser, serving):
    with (
        serving(env={"GUARD_PROXY_ADMIN_KEY": "admin-key"}) as console,
        browser.new_context(java_script_enabled=False) as context,
    ):
        page = context.new_page()
        console.decide("an ODD question")
        page.goto(f"http://guard.example:{console.base_url.port}/console/decisions?outcome=unsure")
        page.fill("[name=key]", "admin-key")
        page.press("[name=key]", "Enter")
        page.click("button.wrong")
        expect(page.locator("button.wrong")).to_have_attribute("aria-pressed", "true")
        assert page.url.endswith("/console/decisions?outcome=unsure")
        page.click("text=Sign out")
        expect(page.locator("h1")).to_have_text("Sign in")
