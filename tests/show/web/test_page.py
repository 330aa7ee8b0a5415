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
    expect(page.get_by_role("button", name="Paused")).to_be_visible()
    for button, words in (
        ("Start", "the first line"),
        ("End", "another"),
        ("Earlier", "line 8400"),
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


def append(path, *lines):
    with open(path, "a") as file:
        print(*lines, sep="\n", file=file)


def next_round(page):
    """Waits for a whole reading of the queue that begins after now."""
    for _ in range(2):
        with page.expect_response("**/parts/summary"):
            pass


def test_real_bars_are_their_last_state_and_colours_are_colours(queue, real_bars, page):
    page.get_by_role("button", name="Log").click()
    expect(page.locator("#log")).to_contain_text("error: quota")
    queue.do("why", 1, "--html", "why.html")
    exported = page.context.new_page()
    exported.goto(Path("why.html").resolve().as_uri())
    for log in (page.locator(".obit-log"), exported.locator(".obit-log")):
        assert re.fullmatch(real_bars, log.inner_text().strip())
        needle = log.get_by_text("needle", exact=True)
        expect(needle).to_have_css("color", "rgb(255, 123, 114)")
        expect(log.locator("a")).to_have_count(0)
    assert page.title() == "obit"


def test_a_new_tab_gets_the_view_and_the_token_and_a_wrong_token_is_called_so(queue, page, server):
    queue.ending(queue.shell("echo first"))
    queue.ending(queue.shell("echo second"))
    page.get_by_role("button", name="Log").click()
    with page.context.expect_page() as opened:
        page.locator("[data-job='1']").click(modifiers=["Control"])
    expect(opened.value.locator("#log")).to_have_text("first")
    copy = page.context.new_page()
    copy.goto(opened.value.url)
    expect(copy.locator("#log")).to_have_text("first")
    assert page.context.cookies() == [] and server.token not in copy.url
    with page.context.browser.new_context() as elsewhere:
        stranger = elsewhere.new_page()
        stranger.goto(copy.url)
        field, wrong = stranger.get_by_label("The link or its token"), stranger.locator("#wrong")
        expect(field).to_be_visible()
        expect(wrong).to_be_hidden()
        field.fill("not-the-token")
        field.press("Enter")
        expect(wrong).to_be_visible()
        field.fill(server.token)
        field.press("Enter")
        expect(stranger.locator("#log")).to_have_text("first")


def test_a_paused_log_keeps_its_task_and_earlier_goes_back_from_what_is_shown(queue, page):
    script = 'seq -f "task$OBIT_INDEX %g" 1200; for _ in $(seq 1200); do'
    script += " [ -e go$OBIT_INDEX ] && break; sleep 0.05; done"
    queue.shell(script.replace("OBIT_INDEX", "{OBIT_JOB_ID#*.}"), "--array", "1-2")
    log, path = page.locator("#log"), page.locator(".path")
    page.get_by_role("button", name="Log").click()
    expect(log).to_contain_text("task1 1200")
    log.evaluate("log => log.scrollTo(0, 0)")
    append(queue.home / "logs/1/1.log", *range(2000))
    Path("go1").touch()
    queue.ending("1.1")
    next_round(page)
    expect(path).to_contain_text("1/1.log")
    page.get_by_role("button", name="Earlier").click()
    expect(log.locator("> span").last).to_have_text("task1 700")
    expect(path).to_contain_text("1/1.log")
    page.get_by_role("button", name="Paused").click()
    expect(log).to_contain_text("task2 1200")
    expect(path).to_contain_text("1/2.log")


def test_a_live_log_follows_through_a_resize_and_says_when_a_selection_pauses_it(queue, page):
    queue.gated("train", before="seq 300; ")
    log, paused = page.locator("#log"), page.get_by_role("button", name="Paused")
    page.get_by_role("button", name="Log").click()
    expect(log).to_contain_text("300")
    page.set_viewport_size({"width": 900, "height": 400})
    append(queue.home / "logs/1.log", "smaller")
    expect(log.get_by_text("smaller")).to_be_in_viewport()
    expect(page.locator("#jobs .latest")).to_have_text("smaller")
    expect(page.locator("#jobs .age")).to_have_text(re.compile(r"\d+ s ago"))
    expect(paused).to_be_hidden()
    log.get_by_text("smaller").dblclick(position={"x": 9, "y": 9})
    expect(paused).to_be_visible()
    append(queue.home / "logs/1.log", "selected")
    next_round(page)
    assert page.evaluate("String(getSelection())").strip() == "smaller"
    paused.click()
    expect(log.get_by_text("selected")).to_be_in_viewport()
    expect(paused).to_be_hidden()


def test_a_log_of_10_gb_can_be_searched(queue, huge_log, page):
    page.get_by_role("button", name="Log").click()
    box, marked = page.get_by_label("Search the log"), page.locator("#log .marked")
    box.fill("THE ")
    for key, line in (("Enter", "last"), ("Enter", "first"), ("Shift+Enter", "last")):
        box.press(key)
        expect(marked).to_have_text(f"the {line} line")
        expect(marked.locator("mark")).to_be_in_viewport()
    box.fill("<i>nowhere")
    box.press("Enter")
    expect(page.get_by_role("status")).to_have_text("“<i>nowhere” is not in this log")


def test_a_double_click_holds_and_a_cleared_filter_keeps_its_job(queue, page):
    queue.client.pause()
    for name in ("first", "second", "third"):
        queue.submit("--name", name, "true")
    page.locator("[data-job='2']").click()
    expect(page.locator("#job h2")).to_have_text("second 2")
    page.locator("#hold").click()
    expect(page.locator("#release")).to_be_visible()
    page.locator("#release").hover()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    page.keyboard.press("/")
    page.keyboard.type("first")
    for key in ("Enter", "Escape", "h"):
        page.keyboard.press(key)
    queue.reaches("1", "held")
    expect(page.locator("[data-job]")).to_have_count(3)
    expect(page.locator("[data-job='1']")).to_be_focused()
    assert queue.states() == {"1": "held", "2": "held", "3": "queued"}


def test_an_arrays_failed_tasks_are_a_link_to_their_errors(queue, page):
    script = 'echo fine; [ $OBIT_JOB_ID != 1.2 ] || { echo "it broke" >&2; exit 1; }'
    queue.client.wait(ids=[queue.shell(script, "--array", "1-3", "--log-dir", "runs")])
    page.locator(".verdict").get_by_role("link", name="1 failed").click()
    expect(page.locator("[data-job]")).to_have_count(1)
    expect(page.locator("#job h2")).to_contain_text("1.2")
    page.get_by_role("button", name="Log").click()
    expect(page.locator("#log")).to_have_text("it broke")
    assert queue.do("logs", "1.2") == "fine\nit broke\n"
    shutil.rmtree("runs")
    expect(page.locator("#job .note").last).to_contain_text("stderr has been deleted")


def test_back_leaves_a_typed_filter_and_a_reload_shows_the_chosen_row(queue, page):
    queue.client.pause()
    queue.client.submit([queue.spec("true").replace(name=f"job-{n}") for n in range(1, 61)])
    rows = page.locator("[data-job]")
    expect(rows).to_have_count(60)
    page.locator("#filter").press_sequentially("job-60", delay=130)
    expect(rows).to_have_count(1)
    page.go_back()
    expect(rows).to_have_count(60)
    rows.nth(55).click()
    expect(page.locator("#job h2")).to_have_text("job-5 5")
    page.reload()
    expect(rows.nth(55)).to_be_in_viewport()
