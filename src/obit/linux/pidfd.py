"""Signals that cannot reach a stranger who has been given a dead process's pid.

An open /proc/PID folder is a pidfd: it stays tied to one process. The start time is read through
it, and the signal is sent through it. One is open at a time, so no descriptor limit is in play.
"""

from __future__ import annotations

import fcntl
import os
from functools import cache

from obit.linux import procfs
from obit.linux.libc import ANY_CHILD, ended_child, pidfd_open, pidfd_send_signal

# From linux/pidfd.h. The first form of struct pidfd_info begins with a mask and ends in a status.
_GET_INFO, _INFO_SIZE, _INFO_EXIT = 0xC040FF0B, 64, 8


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


def reaped_status(fd: int) -> int | None:
    """The wait status of a process that anyone has reaped, from a descriptor of `pidfd_open`.

    None if it has not been reaped, or before Linux 6.15.
    """
    info = memoryview(bytearray(_INFO_SIZE))
    info.cast("Q")[0] = _INFO_EXIT
    try:
        fcntl.ioctl(fd, _GET_INFO, info)
    except OSError:  # the kernel lacks the request, or keeps nothing of a reaped process
        return None
    return info.cast("i")[-1] if info.cast("Q")[0] & _INFO_EXIT else None


@cache
def gives_statuses() -> bool:
    """Whether `reaped_status` works here. It is tried, since kernels have it backported."""
    if not (pid := ended_child()):
        return False
    try:
        fd = pidfd_open(pid)
    except OSError:  # a sandbox refuses it
        return False
    finally:
        os.waitpid(pid, ANY_CHILD)
    status = reaped_status(fd)
    os.close(fd)
    return status is not None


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
