"""Commands that are started with a standard stream closed."""

import subprocess
import sys
from pathlib import Path

from harness import OBIT

COMMANDS = [
    *("ls", "ls --json", "why 1", "why 1 --html", "logs 1", "wait 1 --json", "stats", "metrics"),
    *("events", "clean --older-than 1d --json", "daemon status", "doctor", "schema job", "--help"),
    *("submit --hold --json true", "squeue", "qstat", "qmgr"),
]


def closed(streams, *words):
    return subprocess.run(
        ["sh", "-c", f'exec "$@" {streams}', "sh", *words], capture_output=True, text=True
    )


def test_every_command_does_its_work_with_its_streams_closed(queue):
    assert closed("<&- >&- 2>&-", OBIT, "submit", "echo", "hello").returncode == 0
    queue.do("wait", "1")
    assert queue.do("logs", "1") == "hello\n"
    for command in COMMANDS:
        done = closed("<&- >&-", OBIT, *command.split())
        assert (done.returncode, "Traceback" in done.stderr) == (0, False), command


def test_a_refusal_keeps_its_status_and_stays_off_standard_output(queue):
    for command in ("why 9", "why -", "check -", "submit --each-line - true", "scancel 1.5", ""):
        done = closed("<&- 2>&-", OBIT, *command.split())
        assert (done.returncode in (1, 125), done.stdout) == (True, ""), command
    assert "Traceback" not in closed("<&-", OBIT, "submit", "--each-line", "-", "true").stderr


def test_a_python_program_with_no_streams_can_use_the_queue(queue):
    code = "import obit; open('state', 'w').write(obit.Queue().submit(['true']).result().state)"
    assert closed("<&- >&- 2>&-", sys.executable, "-c", code).returncode == 0
    assert Path("state").read_text() == "succeeded"
