"""The timeline of `obit why`, as text and as a page in a real browser."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from obit.decide.limits import worth_recording
from obit.model.report import Report
from obit.show.timeline.as_html import timeline_fragment
from obit.show.timeline.as_text import timeline_lines
from obit.show.timeline.axis import Axis
from obit.show.timeline.chart import Chart
from obit.show.why.story import story

from harness import obit, read_json, until
from stage import Running, alive, needs, pid_of, ready, timeline

HOSTILE = "<img src=x onerror=alert(1)>\x1b[2J[red]"
QUIET = ("quic", "gpu", "background-networking", "component-update", "sync")


def bars(report):
    return {bar.pid: bar for bar in Chart(Report.from_data(report)).bars}


def crowd(count=1000, days=30):
    """The report of a month's job with many workers, of which every hundredth had to be killed."""
    stop = days * 86400.0
    workers = [{"pid": 10 + n, "ppid": 9, "command": f"w{n}", "born": n} for n in range(count)]
    common = {"step": "s", "signal": "SIGTERM"}
    events = [
        {"at": 0, "event": "run", "step": "s", "pid": 9},
        *({"at": at, "event": "sample", "cpu": at, "memory": 1 + at} for at in (1, stop / 2, stop)),
        {"at": stop, "event": "stop", "grace": 30, **common},
        *({"at": stop, "event": "signal", **common, **worker} for worker in workers),
        *(
            {"at": stop + n / 50, "event": "gone", "pids": [10 + n]}
            for n in range(count)
            if n % 100
        ),
        {"at": stop + 30, "event": "kill", "step": "s", "escalated": True}
        | {"count": count // 100, "processes": [w | {"was": "signalled"} for w in workers[::100]]},
        {"at": stop + 30, "event": "end"},
    ]
    facts = Report(id="1", name="crowd", state="stopped").to_data()
    return facts | {"limits": {"memory": 4e6, "cpu_time": 4e6}, "timeline": events}


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    with api.sync_playwright() as playwright:
        flags = ["--no-first-run", *(f"--disable-{feature}" for feature in QUIET)]
        with playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=flags
        ) as launched:
            yield launched


def opened(browser, path, **options):
    assert obit("why", path, "--html", "page.html").returncode == 0
    page, requests = browser.new_page(**options), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(Path("page.html").resolve().as_uri())
    assert len(requests) == 1
    return page


def test_each_process_of_a_stop_has_its_birth_its_signal_and_its_end():
    job = Running("sleep 0.3; $A quick --saves & $A slow --saves --gate=go; true")
    ready(2)
    job.stop()
    until(lambda: not alive(pid_of("quick")))
    Path("go").touch()
    report = job.finish()
    found, stop = bars(report), timeline(report, "stop")[0]["at"]
    quick, slow = found[pid_of("quick")], found[pid_of("slow")]
    assert 0.28 <= quick.start < stop <= quick.signalled[0] <= quick.end - 0.1
    assert quick.end <= slow.end and slow.parent.kind == "step"
    said = obit("why", "report.json").stdout
    assert said.count("●") == 4 and re.search(r"needed .* of its grace of 30 s", said)


def test_a_process_that_is_born_in_the_grace_has_a_bar_and_its_kill():
    job = Running("exec $A saver --saves '--then=exec sleep 30'", "--grace", 1.5)
    report = job.stop_when_ready()
    (late,) = [bar for bar in bars(report).values() if bar.name == "sleep"]
    assert (late.outcome, late.signalled, late.parent.pid) == ("killed", None, pid_of("saver"))


def test_nothing_is_sampled_unless_a_limit_or_the_user_asks():
    obit("run", "--report", "plain.json", "--", "sleep", 0.3)
    assert not timeline(read_json("plain.json"), "sample")
    facts, _, drawn = obit("why", "plain.json").stdout.partition("Timeline")
    assert "of memory in any one process" in facts and "memory  " not in drawn
    obit("run", "--report", "sampled.json", "--sample", "--", "sh", "-c", "sleep 1.3; true")
    report = read_json("sampled.json")
    assert [bar.kind for bar in bars(report).values()] == ["step", "process"]
    assert not report["limits"]
    assert re.search(r"memory .*up to", obit("why", "sampled.json").stdout)


def pipeline():
    """A sampled job whose step fails beside a looping sidecar, and then has a final step."""

    def seen(at, pid, ppid, command, born):
        process = {"pid": pid, "ppid": ppid, "command": command, "born": born}
        return {"at": at, "event": "seen", "step": None, "processes": [process]}

    def exit(at, step, pid, **more):
        status = {"exit": {"code": 1}, "stopped": False, "next": "failed"}
        return {"at": at, "event": "exit", "step": step, "pid": pid, **status, **more}

    events = [
        {"at": 0, "event": "run", "step": "work", "pid": 1},
        {"at": 0, "event": "run", "step": "side", "pid": 2},
        seen(1, 3, 1, "child", 0),
        seen(1, 4, 1, "left", 0),
        *(seen(n, 10 + n, 2, "poll", n) for n in range(2, 8)),
        {"at": 9, "event": "gone", "pids": list(range(12, 18))},
        exit(50, "work", 1),
        {"at": 50, "event": "leftover", "step": "work", "pid": 4, "command": "left"},
        {"at": 60, "event": "stop", "grace": 30, "signal": "SIGTERM"},
        exit(60.001, "side", 2, stopped=True),
        {"at": 60.002, "event": "run", "step": "upload", "pid": 5},
        seen(61, 6, 5, "curl", 59.995),
        {"at": 61, "event": "gone", "pids": [3, 4]},
        exit(65, "upload", 5),
        {"at": 65, "event": "end"},
    ]
    facts = Report(id="1", name="pipeline", state="failed").to_data()
    return Chart(Report.from_data(facts | {"timeline": events}))


def test_only_what_a_stop_found_is_drawn_as_waiting_for_it():
    chart = pipeline()
    phases = {bar.name: chart.phases(bar) for bar in chart.bars}
    assert phases["child"] == [("running", 0, 50)]
    assert phases["left"] == [("running", 0, 60), ("waiting", 60, 61)]
    assert phases["curl"] == [("running", 60.002, 65)]


def test_a_loops_commands_share_a_row_and_final_steps_are_not_magnified():
    chart = pipeline()
    labels = ["work", "child", "left", "side", "6 x poll", "upload", "curl"]
    assert ([row.label for row in chart.rows(30)], chart.axis.fold) == (labels, None)


def test_a_kill_for_memory_has_no_grace_and_is_plotted_at_the_limit():
    events = [
        {"at": 0, "event": "run", "step": "s", "pid": 9},
        {"at": 1, "event": "sample", "memory": 1024},
        {"at": 2, "event": "stop", "grace": 30, "signal": "SIGKILL"},
    ]
    facts = Report(id="1", name="hog", state="stopped").to_data()
    reason = {"kind": "memory-limit", "source": "enforcer", "at": 2, "message": "needed more"}
    facts |= {"reason": "memory-limit", "reasons": [reason]}
    facts |= {"limits": {"memory": 4096}, "usage": {"peak_memory": 4096}, "timeline": events}
    said = "\n".join(story(Report.from_data(facts), 100))
    assert "up to 4 KiB of 4 KiB" in said and "the stop began, with no grace" in said


def test_why_says_what_a_job_waits_for_and_how_its_array_fares(queue):
    array = queue.submit("--hold", "--array", "1-3", "--", "true")
    assert "This is task 1.1 of an array: 3 held" in queue.do("why", array)
    assert "waiting for job 1" in queue.do("why", queue.shell("true", "--after", array))


def test_a_page_has_an_arrays_tally_and_what_a_job_waits_for(queue):
    array = queue.submit("--hold", "--array", "1-3", "--", "true")
    assert "Job 1 is an array of 3 tasks: 3 held" in queue.do("why", array, "--html")
    assert "waiting for job 1" in queue.do("why", queue.shell("true", "--after", array), "--html")


def test_a_reports_page_has_its_log_unless_a_later_run_has_replaced_that():
    obit("run", "--report", "report.json", "--log-dir", "logs", "--", "expr", 6000, "+", 789)
    assert "\n6789</pre>" in obit("why", "report.json", "--html").stdout
    os.utime(next(Path("logs").glob("*/*/stdout")), (2**32, 2**32))
    assert "6789</pre>" not in obit("why", "report.json", "--html").stdout


def test_a_grace_that_a_second_stop_cut_short_is_not_said_to_have_run_out(queue):
    id = queue.gated("job", "--grace", 30, stubborn=True)
    queue.started("job")
    queue.do("stop", id)
    until(Path("job.terms").exists)
    queue.do("stop", id, "--grace", 0, "--wait")
    said = queue.do("why", id) + queue.do("stats")
    assert "the 30 s grace was cut short at" in said
    assert not re.search("ran out|grace ended|try --grace|end of its grace", said)


def test_a_month_of_samples_is_a_few_hundred():
    recorded = [0.0]
    for at in range(1, 31 * 86400, 5):
        if worth_recording(at, recorded[-1]):
            recorded.append(at)
    assert len(recorded) < 800


def test_a_running_job_is_drawn_up_to_the_present(queue):
    id = queue.gated("a")
    queue.started("a")
    until(lambda: queue.client.report(id).steps[0].runs)
    assert re.search(r"━{20,}  running", queue.do("why", id))
    assert "tl-bar-running" in queue.do("why", id, "--html")


def test_a_job_that_never_ran_has_a_page(queue):
    id = queue.submit("--hold", "--", "true")
    assert "Nothing has run" in queue.do("why", id, "--html")


@pytest.mark.parametrize("width", [20, 40, 80, 200])
def test_a_thousand_processes_take_a_few_lines_of_any_width(width):
    lines = timeline_lines(Report.from_data(crowd()), width)
    assert len(lines) < 14 and max(map(cell_len, lines)) <= width
    assert lines[-1].endswith("✕ SIGKILL")
    assert width < 80 or any("10 processes" in line and "SIGKILL" in line for line in lines)


def test_the_fragment_needs_neither_script_nor_style_attributes():
    assert not re.search(r"<script|<style|style=", timeline_fragment(Report.from_data(crowd())))


def test_an_output_that_is_not_utf_8_gets_ascii_bars():
    obit("run", "--report", "report.json", "true")
    said = obit("why", "report.json", env={**os.environ, "PYTHONIOENCODING": "ascii"}).stdout
    assert said.isascii() and re.search(r"true +-+ +exited 0", said)


@given(st.floats(0, 3e9), st.floats(0, 1), st.lists(st.floats(0, 1), min_size=2, max_size=2))
def test_the_axis_keeps_times_in_order(end, stop, shares):
    axis = Axis(end, end * stop, end)
    first, second = (axis.place(end * share) for share in sorted(shares))
    assert 0 <= first <= second <= 1
    assert 0 < len(axis.ticks(8)) <= 11


def test_a_page_never_replaces_a_report():
    obit("run", "--report", "report", "true")
    for words in (("report", "--html", "./report"), ("report", "--html", "other.json")):
        assert obit("why", *words).returncode == 125
    assert "cannot write" in obit("why", "report", "--html", "no/page.html").stderr
    assert obit("why", "--html", "page.html", "report").returncode == 0
    assert Path("page.html").read_text() == obit("why", "report", "--html").stdout


@pytest.mark.parametrize(
    "damage",
    [
        {"at": "soon", "event": "gone", "pids": []},
        {"at": 1, "event": "gone"},
        {"at": 1, "event": "seen", "processes": [7]},
        {"at": 1, "event": "sample", "memory": "lots"},
        {"at": float("inf"), "event": "end"},
    ],
)
def test_a_damaged_timeline_gets_a_clear_message(damage):
    report = crowd(3)
    assert obit("why", "-", input=json.dumps(report)).returncode == 0
    Path("report.json").write_text(json.dumps(report | {"timeline": [*report["timeline"], damage]}))
    done = obit("why", "report.json", "--html")
    assert (done.returncode, done.stdout) == (125, "")
    assert re.search("is damaged: (its )?timeline", done.stderr)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [({"state": "fine"}, 'state cannot be "fine"'), ({"limits": {"time": []}}, "limits.time")],
)
def test_a_damaged_value_is_named(damage, cause):
    assert cause in obit("why", "-", input=json.dumps(crowd(3) | damage)).stderr


@needs("chromium")
def test_the_page_shows_the_stop_and_keeps_hostile_names_as_text(browser):
    Path("<img src=x>").symlink_to(shutil.which("sleep"))
    script = "trap '' TERM; './<img src=x>' 30 & exec $A deaf"
    Running(script, "--name", HOSTILE, "--grace", 0.3, "--memory", "1G").stop_when_ready()
    assert "\x1b" not in obit("why", "report.json").stdout
    page = opened(browser, "report.json")
    assert page.locator("img, script").count() == 0
    assert page.inner_text("h1").startswith("<img src=x onerror=alert(1)>\\x1b[2J[red]")
    assert page.locator(".tl-name", has_text="<img src=x>").count() == 1
    signal, kill = (
        page.locator(f".tl-row .tl-{m}").first.bounding_box() for m in ("signal", "kill")
    )
    grace = page.locator(".tl-grace").first.bounding_box()
    assert grace["x"] - 8 <= signal["x"] <= kill["x"] <= grace["x"] + grace["width"]


@needs("chromium")
def test_a_thousand_processes_of_a_months_job_fit_one_screen_in_light_and_dark(browser):
    Path("report.json").write_text(json.dumps(crowd()))
    colours = set()
    for scheme, width in (("light", 1200), ("dark", 400)):
        size = {"width": width, "height": 800}
        page = opened(browser, "report.json", color_scheme=scheme, viewport=size)
        assert page.locator(".obit-timeline").bounding_box()["height"] < 600
        assert page.evaluate("document.documentElement.scrollWidth") == width
        assert page.locator(".tl-grace").first.bounding_box()["width"] > width / 6
        assert page.locator(".tl-limit").count() == 2
        assert page.locator("details tr").count() == 1002
        page.locator("summary").click()
        assert page.locator("details tr").last.bounding_box()["height"] < 30  # no word is broken
        assert page.evaluate("document.documentElement.scrollWidth") == width
        colours.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(colours) == 2
