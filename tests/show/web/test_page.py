"""`obit web` in Chromium."""

import os
import re
import shutil
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import pytest

from harness import PATIENCE, until
from stage import needs

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=PATIENCE * 1000)
pytestmark = needs("chromium")

QUIET = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking"
    " --disable-component-update --disable-sync"
)


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        chromium = driver.chromium.launch(
            executable_path=shutil.which("chromium"), args=QUIET.split()
        )
        yield chromium
        chromium.close()


@pytest.fixture
def tab(browser):
    context = browser.new_context(viewport={"width": 1280, "height": 720})
    yield context.new_page()
    context.close()


@pytest.fixture
def page(tab, server):
    """The test fails if the script throws, breaks the policy, or asks for anything elsewhere."""
    faults, requests = [], []
    tab.on("pageerror", faults.append)
    tab.on("console", lambda said: "Failed to load" in said.text or faults.append(said.text))
    tab.on("request", lambda request: requests.append(request.url))
    tab.goto(server.link)
    yield tab
    assert faults == []
    assert [url for url in requests if not url.startswith(server.origin + "/")] == []


def test_an_empty_queue_says_what_to_do_and_then_shows_why_a_job_ended(queue, page, server):
    expect(page.get_by_text("The queue is empty")).to_be_visible()
    assert server.token not in page.url and page.context.cookies() == []
    queue.shell("sleep 60", "--time", "0.3")
    expect(page.locator(".verdict")).to_contain_text("to give it longer, raise --time")
    expect(page.get_by_role("group", name="Timeline")).to_contain_text("grace")
    page.reload()
    expect(page.locator(".verdict")).to_contain_text("wall-time-limit")
    colours = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        colours.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(colours) == 2
    queue.do("clean", "--all")
    expect(page.get_by_text("The queue is empty")).to_be_visible()
    expect(page.locator("#job")).to_be_hidden()


def test_the_keyboard_alone_filters_holds_releases_and_stops(queue, page):
    queue.client.pause()
    queue.gated("train")
    queue.submit("--name", "sweep", "--array", "1-2", "true")
    rows, state, press = page.locator("[data-job]"), page.locator("#job .pill"), page.keyboard.press
    expect(rows).to_have_count(2)
    press("Home")
    expect(page.locator("#job h2")).to_have_text("sweep 2")
    press("t")
    expect(page.locator("#job h2")).to_have_text("sweep 2.1")
    press("/")
    page.keyboard.type("TRA")
    expect(page).to_have_url(re.compile("filter=TRA&job=1"))
    expect(rows).to_have_count(1)
    press("Enter")
    expect(page.locator("#job h2")).to_have_text("train 1")
    press("h")
    expect(state).to_contain_text("held")
    press("r")
    queue.client.pause(False)
    expect(state).to_contain_text("running")
    expect(rows).to_be_focused()
    press("s")
    expect(page.get_by_role("dialog")).to_contain_text("Stop job 1 (train)?")
    press("Enter")
    press("2")
    expect(page.locator("tbody")).to_contain_text("sh -c")
    assert queue.row("1")["state"] == "running"
    press("s")
    press("y")
    expect(state).to_contain_text("stopped")
    assert queue.ending("1")["reasons"][0]["message"] == "asked for in obit web"
    press("Escape")
    expect(rows).to_have_count(2)


def test_markup_escapes_and_stray_bytes_stay_text(awkward, page):
    expect(page.locator("#jobs .name")).to_have_text(awkward)
    for view, place in (("Why", ".headline"), ("Processes", "tbody"), ("Log", "#log")):
        page.get_by_role("button", name=view).click()
        expect(page.locator(place)).to_contain_text(awkward)
        expect(page.locator("main img")).to_have_count(0)
    page.locator("#stop").click()
    expect(page.locator("#question")).to_have_text(f"Stop job 1 ({awkward})?")


def test_a_log_of_10_gb_is_followed_until_its_reader_scrolls_up(queue, huge_log, page):
    def write(words):
        with open(queue.home / "logs/1.log", "a") as file:
            print(words, file=file)

    log = page.locator("#log")
    page.get_by_role("button", name="Log").click()
    expect(log).to_contain_text("the last line")
    write("one more")
    expect(log).to_contain_text("one more")
    log.evaluate("log => log.scrollTo(0, 100)")
    write("and another")
    for _ in range(2):
        with page.expect_response("**/parts/summary"):
            pass
    assert log.evaluate("log => [log.scrollTop, /another/.test(log.textContent)]") == [100, False]
    for button, words in (
        ("Start", "the first line"),
        ("End", "another"),
        ("Earlier", "line 3000"),
    ):
        page.get_by_role("button", name=button, exact=True).click()
        expect(log).to_contain_text(words)


def test_on_a_phone_the_list_and_the_job_take_turns(awkward, tab, server):
    tab.set_viewport_size({"width": 360, "height": 700})
    tab.goto(server.link)
    tab.locator("[data-job]").click()
    expect(tab.locator(".headline")).to_be_visible()
    expect(tab.locator("#list")).to_be_hidden()
    assert tab.evaluate("document.documentElement.scrollWidth") == 360
    tab.go_back()
    expect(tab.locator("#list")).to_be_visible()


def test_the_page_outlives_the_daemon_and_the_server(queue, page, server, serve):
    queue.gated("train")
    queue.started("train")
    expect(page.locator("#job .pill")).to_contain_text("running")
    queue.kill(queue.daemon())
    expect(page.get_by_role("alert")).to_contain_text("daemon is not running")
    queue.open("train")
    page.get_by_role("button", name="Start it").click()
    expect(page.locator("#job .pill")).to_contain_text("succeeded")
    assert server.close() == ""
    expect(page.get_by_role("alert")).to_contain_text("not answering")
    again = serve("--port", server.port)
    expect(page.get_by_text("This page needs its token")).to_be_visible()
    expect(page.locator("main")).to_be_hidden()
    page.get_by_label("The link or its token").fill(again.link)
    page.keyboard.press("Enter")
    expect(page.locator("#job .pill")).to_be_visible()


def test_the_file_that_a_browser_is_given_leads_to_the_queue(tab, serve):
    Path("browser").write_text('#!/bin/sh\necho "$@" > new; mv new opened\n')
    Path("browser").chmod(0o755)
    serve("--open", env={**os.environ, "BROWSER": os.path.abspath("browser")})
    until(Path("opened").exists)
    tab.goto(Path("opened").read_text().strip(), wait_until="commit")
    expect(tab.get_by_text("The queue is empty")).to_be_visible()


def test_a_page_on_another_port_learns_nothing_and_can_neither_frame_nor_post(queue, tab, server):
    queue.gated("train")
    queue.started("train")
    tab.goto(server.link)
    expect(tab.locator("#stop")).to_be_visible()
    Path("index.html").write_text(f'<iframe src="{server.origin}/"></iframe>')
    handler = partial(SimpleHTTPRequestHandler, directory=os.getcwd())
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as other:
        Thread(target=other.serve_forever, args=(0.01,), daemon=True).start()
        try:
            tab.goto(f"http://127.0.0.1:{other.server_port}/")
        finally:
            other.shutdown()
    assert tab.evaluate("[sessionStorage.length, localStorage.length, document.cookie]") == [
        0,
        0,
        "",
    ]
    assert not tab.frames[1].url.startswith(server.origin)
    post = "url => fetch(url, {method: 'POST', mode: 'no-cors'}).catch(() => 0).then(() => 0)"
    tab.evaluate(post, f"{server.origin}/jobs/1/stop")
    assert queue.row("1")["state"] == "running"
