"""Queued jobs on a real pseudo-terminal."""

import json
import os
import re
import select
import subprocess
import sys
import termios
import time
from pathlib import Path

import pytest

from harness import OBIT, PATIENCE, obit, read_json, until

WATCHER = """
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, heard := {signal.SIGWINCH, signal.SIGINT})
print("up")
while found := signal.sigtimedwait(heard, 60):
    print(*os.get_terminal_size()[::-1] if found.si_signo == signal.SIGWINCH else ["interrupted"])
"""
DETACH = "\x1d"
SAVER = "trap 'echo TERM >>signals; sleep 0.3; echo >saved; exit' TERM; echo up; sleep 60 & wait"


class Terminal:
    def __init__(self, *words):
        self.master, slave = os.openpty()
        termios.tcsetwinsize(slave, (33, 111))
        self.modes, self.unread = termios.tcgetattr(slave), ""
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), slave)
        env = {**os.environ, "SHELL": "/bin/sh", "PS1": "ready> "}
        argv = ["setsid", "--ctty", OBIT, *map(str, words)]
        self.process = subprocess.Popen(argv, env=env, **streams)
        os.close(slave)

    def type(self, keys):
        os.write(self.master, keys.encode())

    def shows(self, pattern):
        deadline = time.monotonic() + PATIENCE
        while not (found := re.search(pattern, self.unread)):
            assert select.select([self.master], [], [], deadline - time.monotonic())[0], self.unread
            try:
                self.unread += os.read(self.master, 65536).decode()
            except OSError:
                pytest.fail(f"{pattern!r} never came: {self.unread!r}")
        self.unread = self.unread[found.end() :]

    def status(self):
        """Its command's, once that has ended and has left the terminal as it found it."""
        status = self.process.wait(PATIENCE)
        assert termios.tcgetattr(self.master) == self.modes
        os.close(self.master)
        return status

    def hang_up(self):
        os.close(self.master)
        self.process.wait(PATIENCE)


def test_a_job_at_a_breakpoint_is_attached_answered_detached_and_continued(queue):
    Path("job.py").write_text("x = 6 * 7\nbreakpoint()\nprint('carried on')\n")
    id = queue.submit("--tty", "--", sys.executable, "job.py")
    first = Terminal("attach", id)
    first.shows(r"\(Pdb\) ")
    first.type("p x\r")
    first.shows(r"42\r\n")
    first.type(DETACH)
    first.shows("detached")
    assert first.status() == 0
    queue.kill(queue.daemon())
    second = Terminal("attach", id)
    second.shows(r"42\r\n\(Pdb\) ")
    second.type("c\r")
    second.shows("carried on")
    assert second.status() == 0
    assert "42\n" in queue.do("logs", id)


def test_an_attached_job_gets_ctrl_c_and_the_window_s_size_and_outlives_a_hang_up(queue):
    id = queue.submit("--tty", "--", sys.executable, "-c", WATCHER)
    until(lambda: "up" in obit("logs", id).stdout)
    terminal = Terminal("attach", id)
    terminal.shows("33 111")
    termios.tcsetwinsize(terminal.master, (20, 70))
    terminal.shows("20 70")
    terminal.hang_up()
    again = Terminal("attach", id)
    again.shows(r"20 70\s+33 111")
    again.type("\x03")
    again.shows("interrupted")
    again.hang_up()
    assert queue.row(id)["state"] == "running"


def test_only_a_live_job_with_a_terminal_can_be_attached(queue):
    assert "--tty" in queue.refusal("attach", queue.gated("plain"))
    assert "needs a terminal" in queue.refusal("attach", queue.gated("other", "--tty"))


def test_a_shell_says_what_it_waits_for_and_then_has_its_gpu_on_this_terminal(queue):
    queue.configure("cpus = 2\ngpus = 1\n")
    queue.gated("first", "--gpus", 1)
    queue.started("first")
    terminal = Terminal("shell", "--gpus", 1)
    terminal.shows("job 2: waiting for GPUs")
    queue.open("first")
    terminal.shows("ready> ")
    terminal.type("echo gpu $CUDA_VISIBLE_DEVICES $(stty size); exit 3\r")
    terminal.shows("gpu 0 33 111")
    assert terminal.status() == 3


def test_a_run_in_the_queue_stops_properly_at_a_hang_up(queue):
    terminal = Terminal("run", "--cpus", 1, "--", "sh", "-c", SAVER)
    terminal.shows("up")
    terminal.hang_up()
    assert queue.ending("1")["reason"] == "stop-requested"
    assert (Path("signals").read_text(), Path("saved").exists()) == ("TERM\n", True)


def test_off_a_terminal_a_run_in_the_queue_has_the_caller_s_own_streams(queue):
    script = "cat; echo complaint >&2; exit 4"
    done = obit("run", "--cpus", 1, "--report", "r.json", "sh", "-c", script, input="no newline")
    assert (done.returncode, done.stdout) == (4, "no newline")
    assert done.stderr.startswith("complaint\n") and read_json("r.json")["id"] == "1"


def test_a_run_that_is_killed_leaves_no_job_behind_whether_waiting_or_running(queue):
    words = [OBIT, "run", "--cpus", "2", "sh", "-c", SAVER]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(words, **streams) as running:
        assert running.stdout.readline() == b"up\n"
        with subprocess.Popen(words, **streams) as waiting:
            assert b"waiting for CPUs" in waiting.stderr.readline()
            waiting.kill()
        running.kill()
    assert [queue.ending(id)["reason"] for id in "12"] == ["stop-requested"] * 2
    assert Path("signals").read_text() == "TERM\n"


@pytest.mark.parametrize(
    ("words", "variable", "greeting"),
    [
        (["salloc", "-n", 2], "SLURM_JOB_ID", "Granted job allocation 1"),
        (["srun", "--pty", "sh"], "SLURM_JOB_ID", ""),
        (["qsub", "-I", "-V"], "PBS_JOBID", "ready"),
    ],
)
def test_other_systems_interactive_jobs_are_the_same(queue, words, variable, greeting):
    terminal = Terminal(*words)
    terminal.shows(f"(?s){greeting}.*ready> ")
    terminal.type(f"echo job=${variable}; exit\r")
    terminal.shows("job=1")
    assert terminal.status() == 0
    assert json.loads(queue.do("why", 1, "--json"))["state"] == "succeeded"
