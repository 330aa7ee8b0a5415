"""`obit logs`, and the latest line in `obit ls`: into a pipe, and on a real terminal."""

import json
import os
import re
import subprocess
import sys
import time
from datetime import datetime
from itertools import pairwise
from pathlib import Path

import pytest

from harness import OBIT, obit, until
from stage import needs


def logs(*words):
    done = subprocess.run([OBIT, "logs", *map(str, words)], capture_output=True, check=True)
    return done.stdout


def awaited(name):
    return f"for _ in $(seq 1200); do [ -e {name} ] && break; sleep 0.05; done"


def test_attempts_are_told_apart_and_raw_is_the_file(queue):
    script = r'printf "try $OBIT_ATTEMPT\n\033[1mbar 40%%"; exit 1'
    queue.ending(queue.shell(script, "--retries", 2, "--retry-delay", 0))
    each = [b"try %d\n\x1b[1mbar 40%%" % attempt for attempt in (1, 2, 3)]
    assert logs(1) == b"".join(part + b"\n" for part in each)
    assert logs(1, "--raw") == b"".join(each) == (queue.home / "logs/1.log").read_bytes()
    assert logs(1, "--attempt", 2, "--follow") == each[1] + b"\n"
    assert logs(1, "--attempt", 1, "--tail", 1, "--raw") == b"\x1b[1mbar 40%"
    assert logs(1, "--tail", 3) == b"\x1b[1mbar 40%\n" + each[2] + b"\n"
    assert "no attempt 4; it has had 3 attempts" in queue.refusal("logs", 1, "--attempt", 4)
    assert "no attempt 0" in queue.refusal("logs", 1, "--attempt", 0)


def test_an_attempt_with_files_of_its_own_has_only_those(queue):
    options = ("--retries", 1, "--retry-delay", 0, "--log-dir", "runs")
    queue.ending(queue.shell("echo try $OBIT_ATTEMPT; exit 1", *options))
    assert (logs(1, "--attempt", 2), logs(1)) == (b"try 2\n", b"try 1\ntry 2\n")
    assert not [path for path in json.loads(logs(1, "--attempt", 1, "--json")) if "/2/" in path]


def test_tail_counts_a_redraw_as_a_line(queue):
    queue.ending(queue.shell("true"))
    bar = b"".join(b"\rstep %d" % number for number in range(50_000))
    for data, count, expected in [
        (b"start\n" + bar, 2, b"step 49998\rstep 49999"),
        (b"start\n" + bar, 50_000, bar),
        (b"a\r\nb\r\n", 1, b"b\r\n"),
        (b"a\n50%\r60%\r", 1, b"60%\r"),
        (b"a\nerror: quota\r\x1b[0m\n", 1, b"error: quota\r\x1b[0m\n"),
        (b"a\n\n\n", 2, b"\n\n"),
        (b"a\nb\n", 9, b"a\nb\n"),
        (b"a\nb\n", 0, b""),
    ]:
        (queue.home / "logs/1.log").write_bytes(data)
        assert logs(1, "--tail", count) == expected


def test_timestamps_say_when_each_line_came(queue):
    began = time.time()
    id = queue.shell(f"echo one; {awaited('go')}; echo two")
    until(lambda: logs(id) == b"one\n")
    between = time.time()
    until(lambda: time.time() > between + 0.3)  # times are kept to a tenth of a second
    Path("go").touch()
    queue.ending(id)
    first, one, second, two = logs(id, "--timestamps").decode().split()
    first, second = (datetime.fromisoformat(stamp).timestamp() for stamp in (first, second))
    assert (one, two) == ("one", "two") and began - 0.1 <= first <= between < second <= time.time()
    queue.client.wait(ids=queue.client.submit([queue.spec("echo", "hi").replace(stdout="out")]))
    done = obit("logs", 2, "-t")
    assert (done.stdout, "out has no times" in done.stderr) == ("hi\n", True)


def test_what_is_missing_from_a_log_is_said(queue):
    queue.ending(queue.shell("seq 100000", "--max-log", "10K"))
    done = obit("logs", 1)
    assert done.stdout.startswith("1\n2\n") and done.stdout.endswith("\n100000\n")
    for said in (done.stderr, queue.do("why", 1)):
        assert re.search(r"--max-log dropped 5\d\d(\.\d)? KiB from the middle of .*1.log", said)
    os.unlink(queue.home / "logs/1.log")
    assert re.fullmatch(r"obit: the log .*/1.log has been deleted\n", obit("logs", 1).stderr)


def test_following_keeps_its_place_through_the_cuts_of_max_log(queue):
    script = f"echo 0; {awaited('go')}; for n in $(seq 0 39); do"
    script += " seq $((n * 500 + 1)) $((n * 500 + 500)); sleep 0.02; done"
    id = queue.shell(script, "--max-log", "20K")
    with subprocess.Popen([OBIT, "logs", id, "-f"], stdout=subprocess.PIPE, text=True) as follower:
        assert follower.stdout.readline() == "0\n"
        Path("go").touch()
        lines = ["0", *follower.stdout.read().splitlines()]
    assert lines[-1] == "20000"
    numbers = [int(line) for line in lines if line.isdigit()]
    assert numbers == sorted(set(numbers))
    for before, line in pairwise(lines):
        assert "dropped" in before + line or int(line) == int(before) + 1


def test_ls_has_a_running_jobs_latest_line_and_its_age(queue):
    id = queue.gated("train", before=r"printf 'start\n\033[32mstep 1\rstep 2\033]0;x\007'; ")
    until(lambda: re.search(r"running +\[\d+ s ago\] step 2\n", queue.do("ls")))
    os.utime(queue.home / "logs/1.log", (time.time() - 7200,) * 2)
    assert "[2 h ago] step 2" in queue.do("ls")
    queue.open("train")
    queue.ending(id)
    assert "step 2" not in queue.do("ls")


@needs("tmux")
def test_on_a_terminal_real_bars_are_their_last_state_and_only_colours_are_obeyed(
    real_bars, terminal
):
    screen = terminal(f"{OBIT} logs 1")
    screen.shows(r"\A" + real_bars)
    assert re.search(r"a (\x1b\[[0-9;]+m)*\x1b\[31mneedle", screen.screen("-e"))
    assert "file:///x" not in screen.screen("-e")
    assert "a title" not in screen.tmux("display", "-p", "#{pane_title}")
    assert screen.tmux("list-buffers") == ""


@needs("tmux")
def test_following_on_a_terminal_redraws_bars_in_place_and_heads_each_attempt(queue, terminal):
    Path("job.sh").write_text(
        rf"""[ $OBIT_ATTEMPT = 2 ] && echo again && exit
        printf 'start\n\repoch 0\n\r%0150d\033[A' 1; {awaited("one")}
        printf '\repoch 1\n\rbatch 2\033[A'; {awaited("two")}; exit 1"""
    )
    queue.submit("--retries", 1, "--retry-delay", 0, "--", "sh", "job.sh")
    screen = terminal(f"{OBIT} logs 1 -f; echo over")
    screen.shows(r"\Astart\nepoch 0\n0+\n0+1\n")
    Path("one").touch()
    screen.shows(r"\Astart\nepoch 1\nbatch 2\n\n")
    Path("two").touch()
    screen.shows(r"\Astart\nepoch 1\nbatch 2\n==> attempt 2 <==\nagain\nover\n")


@needs("tmux")
@pytest.mark.parametrize("options", ["", "--tail 4"])
def test_binary_output_a_huge_line_and_a_hole_harm_no_terminal(queue, terminal, options):
    code = "import random, sys; sys.stdout.buffer.write(random.Random(1).randbytes(20_000))"
    queue.ending(queue.submit("--", sys.executable, "-c", code))
    with open(queue.home / "logs/1.log", "r+b") as log:
        log.seek(10**10)
        log.write(b"\n\x1b[?1049h" + b"x" * 10**7 + b"\nthe end\n")
    screen = terminal(f"{OBIT} logs 1 {options}; echo status $?")
    screen.shows(r"xxx\nthe end\nstatus 0")
    assert "[9.3 GiB left out]" in screen.screen("-J")
    assert screen.tmux("display", "-p", "#{alternate_on}") == "0\n"
