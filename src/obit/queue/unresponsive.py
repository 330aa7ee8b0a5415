"""Waiting for one of the queue's processes, and telling the user of one that does not answer."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable
from math import inf

from obit.linux import procfs
from obit.linux.streams import say
from obit.model.errors import ObitError

PATIENCE = 3.0  # how long a client waits before it says what for
_NEEDED = 3  # descriptors, for a daemon to take a client
_EXIT_PATIENCE = 30.0
_POLL = 0.005
DAEMON = "the queue's daemon"

# By the state in /proc/PID/stat. A process in a frozen cgroup shows as asleep.
_STATES = {
    "T": "is suspended; kill -CONT {pid} resumes it",
    "t": "is stopped by a debugger",
    "D": "is in uninterruptible sleep, as on a stalled disk",
    "R": "is running, and busy",
    "S": "is sleeping, or frozen",
}


class NoAnswer(ObitError):
    """A client has given up waiting. Its request may yet be carried out."""


class Unresponsive:
    """The process `pid`, which is 0 if it is not known, as it is at this moment."""

    def __init__(self, role: str, pid: int) -> None:
        process = procfs.read(pid) if pid else None
        self.suspended = bool(process and process.state in "Tt")
        self.busy = bool(process and process.state == "R")
        state = _STATES.get(process.state if process else "", "cannot be seen from here")
        if process and process.state == "S" and _lacks_descriptors(pid):
            state = "has run out of file descriptors"
        who = f"{role} (pid {pid})" if pid else role
        self.words = f"{who}, which {state.format(pid=pid)}"


Whom = Callable[[], Unresponsive]  # the process to name to the user, if a wait is long


def _lacks_descriptors(pid: int) -> bool:
    base = procfs.folder(pid)
    limit = procfs.contents(base + "/limits").partition(b"Max open files")[2].split()[:1]
    try:
        return len(os.listdir(base + "/fd")) + _NEEDED > int(limit[0])
    except (OSError, IndexError):  # it has ended
        return False


def tell(*lines: str) -> None:
    """In a program that was started without standard error, descriptor 2 may be any file."""
    if sys.__stderr__ is not None:
        say(*lines)


def keep_waiting(process: Unresponsive) -> None:
    tell(f"waiting for {process.words}")


def give_up(process: Unresponsive) -> None:
    raise NoAnswer(f"no answer from {process.words}")


def wait_only_if_busy(process: Unresponsive) -> None:
    (keep_waiting if process.busy else give_up)(process)


def wait_until(done: Callable[[], bool], whom: Whom, longest: float = inf) -> bool:
    """False if it was not done within `longest` seconds."""
    began, told = time.monotonic(), False
    while not done():
        waited = time.monotonic() - began
        if waited > longest:
            return False
        if waited > PATIENCE and not told:
            keep_waiting(whom())
            told = True
        time.sleep(_POLL)
    return True


def await_exit(pid: int, start: int) -> None:
    def has_ended() -> bool:
        return not procfs.is_running(pid, start)

    if not wait_until(has_ended, lambda: Unresponsive(DAEMON, pid), _EXIT_PATIENCE):
        raise ObitError(f"the queue's daemon (pid {pid}) was asked to end, but has not")
