"""Kernels, sandboxes and Python builds that lack something."""

import os
import subprocess
import sys

import pytest

from obit.linux import pidfd, procfs

from stage import Running, saved, signals

REFUSE = """
import ctypes, os, struct, sys
# A seccomp filter that answers these system calls with ENOSYS.
rules = [(0x20, 0, 0, 0)]
for number in map(int, sys.argv[1].split(",")):
    rules += [(0x15, 0, 1, number), (0x06, 0, 0, 0x50000 | 38)]
code = ctypes.create_string_buffer(
    b"".join(struct.pack("HBBI", *rule) for rule in [*rules, (0x06, 0, 0, 0x7FFF0000)])
)
libc, long = ctypes.CDLL(None), ctypes.c_long
assert libc.prctl(38, long(1), long(0), long(0), long(0)) == 0
assert libc.prctl(22, long(2), struct.pack("HP", len(rules) + 1, ctypes.addressof(code))) == 0
os.execv(sys.argv[2], sys.argv[2:])
"""
PIDFD_SEND_SIGNAL, PIDFD_OPEN = 424, 434
KCMP = {"x86_64": 312}.get(os.uname().machine, 272)


def refusing(*calls):
    return [sys.executable, "-c", REFUSE, ",".join(map(str, calls))]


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


def test_a_python_without_pidfd_functions_still_signals_by_pidfd():
    code = """
import _signal, subprocess
del _signal.pidfd_send_signal
from obit.linux import pidfd, procfs
process = subprocess.Popen(["sleep", "50"])
assert pidfd.available() and pidfd.send(process.pid, procfs.read(process.pid).start, 15)
assert process.wait() == -15
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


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
