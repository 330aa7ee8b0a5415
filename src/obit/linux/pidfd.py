"""Signals that cannot reach a stranger who has been given a dead process's pid.

An open /proc/PID folder is a pidfd: it stays tied to one process. The start time is read through
it, and the signal is sent through it. One is open at a time, so no descriptor limit is in play.
"""

from __future__ import annotations

import os

from obit.linux import procfs
from obit.linux.libc import pidfd_send_signal


def available() -> bool:
    """Some sandboxes, such as gVisor and old seccomp profiles, refuse the call."""
    try:
        fd = os.open("/proc/self", os.O_RDONLY | os.O_DIRECTORY)
        try:
            pidfd_send_signal(fd, 0)
        finally:
            os.close(fd)
    except OSError:
        return False
    return True


def send(pid: int, start: int, *signals: int) -> bool:
    """Whether the first signal was sent: not if the process has gone, or may not be signalled."""
    try:
        fd = os.open(procfs.folder(pid), os.O_RDONLY | os.O_DIRECTORY)
    except OSError:  # it has gone
        return False
    sent = False
    try:
        if procfs.start_of(fd) == start:
            for number in signals:
                pidfd_send_signal(fd, number)
                sent = True
    except ProcessLookupError:  # it has gone
        pass
    except OSError:  # it is another user's, or the call is refused
        sent = _send_to_child(pid, start, signals)
    finally:
        os.close(fd)
    return sent


def _send_to_child(pid: int, start: int, signals: tuple[int, ...]) -> bool:
    """The one safe use of a bare pid: our own child keeps it until we reap it."""
    process = procfs.read(pid)
    if process is None or process.start != start or process.ppid != os.getpid():
        return False
    try:
        for number in signals:
            os.kill(pid, number)
    except PermissionError:  # it is setuid
        return False
    return True
