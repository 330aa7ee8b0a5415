"""`obit top`, through Textual's test driver and on a real terminal."""

import asyncio
import html
import os
import pty
import re
import select
import signal
import subprocess
import termios
import time
from pathlib import Path

import pytest
from rich.text import Text
from textual.widgets import Footer

from obit.show.live.board import Board
from obit.show.top.app import Top
from obit.show.top.screen import Main

from harness import OBIT, PATIENCE, obit, until
from stage import needs


class User:
    def __init__(self, pilot):
        self.app, self.press, self.pilot = pilot.app, pilot.press, pilot

    def screen(self):
        rows = {}
        picture = self.app.export_screenshot()
        for y, text in re.findall(r'<text [^>]*? y="([\d.]+)"[^>]*>([^<]*)</text>', picture):
            rows[y] = rows.get(y, "") + html.unescape(text)
        return "\n".join(rows.values()).replace("\xa0", " ")

    async def sees(self, *words, without="\0"):
        deadline = time.monotonic() + PATIENCE
        while without in (screen := self.screen()) or not all(w in screen for w in words):
            assert time.monotonic() < deadline, f"{words} never came:\n{screen}"
            await asyncio.sleep(0.05)


def watch(queue, size=(80, 24), **options):
    """Runs the decorated function at once, as a user of `top`."""

    async def run(session):
        board = Board(queue.client, "obit top")
        board.start_daemon()
        async with Top(board, **options).run_test(size=size, notifications=True) as pilot:
            await session(User(pilot))

    return lambda session: asyncio.run(run(session))


def test_an_empty_queue_says_what_to_do_and_then_shows_a_new_job(queue):
    @watch(queue)
    async def _(user):
        await user.sees("The queue is empty", "obit submit")
        await user.press("s", "h", "r", "t", "enter", "j", "3", "[", "f", "1", "escape")
        queue.shell("exit 3")
        await user.sees("failed", "exited with code 3", without="The queue is empty")


def test_a_job_is_held_released_and_stopped_only_once_confirmed(queue):
    queue.client.pause()
    id = queue.gated("train")

    @watch(queue)
    async def _(user):
        await user.sees("○ queued", "paused")
        await user.press("h")
        await user.sees("◇ held")
        await user.press("r")
        queue.client.pause(False)
        await user.sees("● running")
        await user.press("s")
        await user.sees("Stop job 1 (train)?")
        await user.press("enter")
        await user.sees("● running", without="Stop job")
        await user.press("h")
        await user.sees("Stop and hold job 1")
        await user.press("y")
        await user.sees("◇ held")
        await user.press("s", "y")
        await user.sees("■ stopped")

    report = queue.ending(id)
    assert report["reasons"][0]["message"] == "asked for in obit top"
    assert len(report["earlier_attempts"]) == 1


def test_markup_escapes_and_stray_bytes_stay_text(queue, awkward):
    @watch(queue, size=(200, 30), light=True)
    async def _(user):
        await user.sees(f"1   {awkward}", f"1  {awkward}", f"{awkward} is running")
        await user.press("2")
        await user.sees("└─ sleep 60")
        await user.press("enter")
        await user.sees(f":' '{awkward}'")
        await user.press("3")
        await user.sees(f"\n{awkward}", "1.log")
        await user.press("s")
        await user.sees(f"Stop job 1 ({awkward})?")


def test_a_log_of_10_gb_opens_at_its_end_and_can_be_paged(queue, huge_log):
    @watch(queue)
    async def _(user):
        await user.press("3")
        await user.sees("the last line", "of 9.3 GiB")
        await user.press("[")
        await user.sees("from byte 10,000,0", without="the last line")
        await user.press("{")
        await user.sees("the first line")
        await user.press("}")
        await user.sees("the last line")
        with open(queue.home / "logs/1.log", "a") as log:
            log.write("one more\n")
        await user.sees("one more")


def test_long_lines_wrap_and_each_log_file_can_be_reached(queue):
    script = "printf '%0300d end\\n' 0; echo oops >&2"
    spec = queue.spec("sh", "-c", script).replace(stdout="out", stderr="err")
    queue.client.wait(ids=queue.client.submit([spec]))

    @watch(queue)
    async def _(user):
        await user.press("left")
        await user.sees("0 end", "next of 2 files")
        await user.press("f")
        await user.sees("oops", without="0 end")


def test_the_cursor_stays_with_its_job_and_the_filter_narrows_the_list(queue):
    queue.client.pause()
    queue.submit("--name", "sweep", "--array", "1-3", "true")
    queue.submit("--name", "second", "true")

    @watch(queue)
    async def _(user):
        await user.sees("▌2")
        await user.press("down")
        queue.submit("--name", "third", "true")
        await user.sees("third", "▌1", "3 tasks")
        await user.press("t")
        await user.sees("▌1.1", "1.3", without="third")
        await user.press("escape", "/", *"sh")
        await user.sees("No job matches")
        await user.press("backspace", "e", "enter")
        await user.sees("▌2", without="sweep")
        await user.press("d", "?")
        await user.sees("dark or light")


def test_it_says_that_the_daemon_has_gone_and_carries_on_with_the_next(queue):
    queue.gated("train")
    queue.started("train")

    @watch(queue)
    async def _(user):
        await user.sees("● running")
        queue.kill(queue.daemon())
        await user.sees("daemon is not running", "train")
        queue.open("train")
        queue.do("daemon", "start")
        await user.sees("✓ succeeded", without="daemon is not running")


@pytest.mark.parametrize(("key", "status"), [(b"q", 0), (None, 143)], ids=["q", "SIGTERM"])
def test_on_a_terminal_it_passes_on_no_escape_and_restores_the_modes(queue, awkward, key, status):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    modes, shown = termios.tcgetattr(theirs), bytearray()

    def has_shown(words):
        while select.select([ours], [], [], 0)[0]:
            shown.extend(os.read(ours, 65536))
        return words in shown

    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen([OBIT, "top", "running"], start_new_session=True, **streams) as top:
        try:
            until(lambda: has_shown(f"{awkward} is running".encode()), "the job")
            os.write(ours, key) if key else top.terminate()
            until(lambda: has_shown(b"") and top.poll() is not None, "it to end")
        finally:
            top.kill()
    assert (top.returncode, termios.tcgetattr(theirs)) == (status, modes)
    assert b"[red]\x1b[2J" not in shown
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize("part", [Main, Footer])
def test_sigterm_while_a_part_is_being_put_together_ends_it_cleanly(queue, monkeypatch, part):
    def compose(self, as_usual=part.compose):
        for widget in as_usual(self):
            signal.raise_signal(signal.SIGTERM)
            yield widget

    monkeypatch.setattr(part, "compose", compose)
    app = Top(Board(queue.client, "obit top"))
    app.run(headless=True)
    assert app.return_code == 143


def test_without_a_terminal_it_points_to_ls():
    done = obit("top")
    assert (done.returncode, "obit ls" in done.stderr) == (125, True)


def append(path, *lines):
    with open(path, "a") as file:
        print(*lines, sep="\n", file=file)


@needs("tmux")
def test_on_a_real_terminal_real_bars_are_their_last_state(real_bars, terminal):
    screen = terminal(f"{OBIT} top")
    screen.shows("succeeded")
    screen.tmux("send", "3")
    screen.shows(real_bars)
    assert re.search(r"a (\x1b\[[0-9;]+m)+needle", screen.screen("-e"))
    assert "a title" not in screen.tmux("display", "-p", "#{pane_title}")
    screen.tmux("send", "q")


def test_a_live_log_follows_through_a_resize_and_says_when_it_is_paused(queue):
    queue.gated("train", before="seq -f 'line %g.' 1200; ")
    log = queue.home / "logs/1.log"

    @watch(queue, size=(100, 40))
    async def _(user):
        await user.sees("s ago] line 1200.")
        await user.press("3", "enter")
        await user.sees("line 1199.")
        await user.pilot.resize_terminal(80, 20)
        append(log, "smaller")
        await user.sees("smaller", without="paused")
        await user.press("pageup")
        await user.sees("paused", without="smaller")
        append(log, *range(2000), "the newest")
        await user.press("[")
        await user.sees("line 701.", "paused", without="line 702.")
        await user.press("}")
        await user.sees("the newest", without="paused")


def test_a_key_is_not_undone_by_lines_that_come_at_the_same_moment(queue):
    queue.gated("train", before="seq -f 'line %g.' 300; ")

    @watch(queue)
    async def _(user):
        await user.sees("s ago] line 300.")
        await user.press("3", "enter")
        await user.sees("line 299.")
        lines = user.app.focused
        lines.show([Text(f"row {n}.") for n in range(400)], None, None)
        lines.action_page_up()
        assert lines.scrolled_up
        await user.sees("paused", "row 3", without="row 399.")


def test_a_log_of_10_gb_can_be_searched(queue, huge_log):
    @watch(queue)
    async def _(user):
        await user.press("3")
        await user.sees("the last line", "Search")
        await user.press("ctrl+f", *"E 432", "enter")
        await user.sees("line 4329", without="the last line")
        await user.press("enter", "/", *"first", "enter")
        await user.sees("the first line")
        await user.press("/", *"[/b]", "enter")
        await user.sees("“[/b]” is not in this log")


def test_a_cleared_filter_keeps_its_job_however_old(queue):
    queue.client.pause()
    queue.submit("--name", "oldest", "true")
    queue.client.submit([queue.spec("true")] * 120)

    @watch(queue)
    async def _(user):
        await user.sees("▌121")
        await user.press("/", *"old", "enter")
        await user.sees("▌1 ")
        await user.press("escape")
        await user.sees("▌1 ", "121")
        await user.press("h")
        await user.sees("◇ held")

    assert [row["id"] for row in queue.ls("--state", "held")] == ["1"]


def test_one_key_lists_an_arrays_failed_tasks_and_their_errors_come_first(queue):
    script = 'echo fine; [ $OBIT_JOB_ID != 1.2 ] || { echo "it" "broke" >&2; exit 1; }'
    queue.client.wait(ids=[queue.shell(script, "--array", "1-3", "--log-dir", "runs")])

    @watch(queue)
    async def _(user):
        await user.sees("1 failed", "Failed")
        await user.press("F", "3")
        await user.sees("▌1.2", "it broke", without="1.3")
        for path in Path("runs").glob("*/*/*"):
            path.unlink()
        await user.sees("deleted")


def test_a_double_click_on_hold_does_not_release(queue, monkeypatch):
    monkeypatch.setattr("obit.show.top.screen._DOUBLE_CLICK", 3600)  # however slow the machine
    queue.client.pause()
    queue.submit("true")

    @watch(queue)
    async def _(user):
        await user.sees("○ queued", "Hold")
        keys = user.app.screen.query("FooterKey")
        (hold,) = [key for key in keys if key.description == "Hold"]
        place = (hold.region.x + 1, hold.region.y)
        await user.pilot.click(offset=place)
        await user.sees("◇ held", "is held", without="Release")
        await user.pilot.click(offset=place)

    assert queue.states() == {"1": "held"}
