"""Kernels, sandboxes and Python builds that lack something."""

import os
import subprocess
from pathlib import Path

import pytest

from obit.linux import pidfd, procfs

from harness import read_json
from kernels import KCMP, PIDFD_OPEN, PIDFD_SEND_SIGNAL, refusing
from stage import Running, saved, signals


@pytest.mark.parametrize(
    ("calls", "script"),
    [
        ([PIDFD_OPEN], "trap exit TERM; $A saver --saves"),
        ([PIDFD_OPEN, PIDFD_SEND_SIGNAL], "sh -c '$A saver --saves; true'; true"),
        ([KCMP], "trap exit TERM; $A saver --saves"),
        ([KCMP], "trap 'kill $!; wait; exit' TERM; $A saver --saves & wait"),
    ],
)
def test_a_job_is_stopped_once_where_a_system_call_is_refused(calls, script):
    Running(script, prefix=refusing(*calls)).stop_when_ready()
    assert (signals("saver"), saved("saver")) == (["SIGTERM"], 1)


def test_a_pid_with_another_start_time_is_not_signalled():
    with subprocess.Popen(["sleep", "50"]) as process:
        start = procfs.read(process.pid).start
        assert not pidfd.send(process.pid, start - 1, 15)
        assert pidfd.send(process.pid, start, 9)
    assert process.returncode == -9


def test_a_python_built_against_old_kernel_headers_runs_and_stops_a_job(monkeypatch):
    Path("sitecustomize.py").write_text(
        "import _signal, os\n"
        "for name in ('memfd_create', 'pidfd_open', 'P_PIDFD', 'pidfd_send_signal'):\n"
        "    vars(os).pop(name, None), vars(_signal).pop(name, None)\n"
    )
    monkeypatch.setenv("PYTHONPATH", os.getcwd())
    Running("$A saver --saves; true", "--on-end", "cat > told").stop_when_ready()
    assert (signals("saver"), read_json("told")["state"]) == (["SIGTERM"], "stopped")


def test_a_kernel_without_child_lists_gives_the_same_tree(monkeypatch):
    script = "sh -c 'echo; cat; true'; true"
    with subprocess.Popen(
        ["sh", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as shell:
        shell.stdout.readline()
        shell.stdin.write(b"cat has started\n")
        shell.stdin.flush()
        shell.stdout.readline()
        listed = [process.pid for process in procfs.walk(lambda: [shell.pid])]
        monkeypatch.setattr(procfs, "lists_children", lambda: False)
        assert [process.pid for process in procfs.walk(lambda: [shell.pid])] == listed
    assert len(listed) == 3
