"""The pipes between processes, as their /proc/PID/fd folders show them."""

from __future__ import annotations

import fcntl
import os
import stat
import sys
import termios
from collections.abc import Container, Iterable

from obit.linux import procfs
from obit.model.process import Process

_SEARCHED_FOR_WRITERS = 20_000
_SEARCHED_FOR_READERS = 2000


def is_pipe(link: str) -> bool:
    if not link.startswith("/") or link == os.devnull:
        return link.startswith("pipe:")
    try:
        return stat.S_ISFIFO(os.stat(link).st_mode)
    except OSError:  # it has been deleted
        return False


def _is_written(path: str) -> bool:
    """The permissions of a link in /proc/PID/fd are the mode in which the file was opened."""
    try:
        return bool(os.lstat(path).st_mode & stat.S_IWUSR)
    except OSError:  # it has been closed
        return False


def _descriptors(pid: int) -> list[str]:
    try:
        return os.listdir(procfs.folder(pid) + "/fd")
    except OSError:  # it has gone, or it is not ours to read
        return []


def _ends(pid: int, descriptors: Iterable[str], pipes: Container[str]) -> list[tuple[str, str]]:
    """Those of the descriptors that are on one of the pipes: the pipe, and the path in /proc."""
    base = procfs.folder(pid) + "/fd/"
    return [(link, base + fd) for fd in descriptors if (link := procfs.link(base + fd)) in pipes]


def ends(pid: int, pipes: Container[str]) -> list[tuple[str, str]]:
    """A process's descriptors that are on one of the pipes: the pipe, and the path in /proc."""
    return _ends(pid, _descriptors(pid), pipes)


def writers(
    table: dict[int, Process], pipes: Container[str], readers: list[Process]
) -> dict[str, set[int]]:
    """Everyone's output is looked at, and other descriptors among the readers' close kin."""
    found: dict[str, set[int]] = {}
    parents = {reader.ppid for reader in readers}
    budget = _SEARCHED_FOR_WRITERS
    for pid, process in table.items():
        descriptors = ["1", "2"]
        if budget > 0 and (pid in parents or process.ppid in parents):
            descriptors += _descriptors(pid)[3:budget]
            budget -= len(descriptors)
        for link, path in _ends(pid, descriptors, pipes):
            if _is_written(path):
                found.setdefault(link, set()).add(pid)
    return found


def readers(
    processes: Iterable[Process], pipes: Container[str], thorough: bool = False
) -> dict[str, list[tuple[Process, str]]]:
    """Each with the path of its descriptor. Unless `thorough`, a crowd is asked only for input."""
    found: dict[str, list[tuple[Process, str]]] = {}
    budget = sys.maxsize if thorough else _SEARCHED_FOR_READERS
    for process in processes:
        descriptors = _descriptors(process.pid)[:budget] if budget > 0 else ["0"]
        budget -= len(descriptors)
        for link, path in _ends(process.pid, descriptors, pipes):
            if not _is_written(path):
                found.setdefault(link, []).append((process, path))
    return found


def outputs(pid: int) -> set[str]:
    """The unnamed pipes among a process's standard output and error."""
    base = procfs.folder(pid) + "/fd/"
    return {link for fd in "12" if (link := procfs.link(base + fd)).startswith("pipe:")}


def held_by(pid: int, beyond: int = -1) -> set[str]:
    """All that a process has open, pipes among them, on the descriptors above `beyond`."""
    base = procfs.folder(pid) + "/fd/"
    return {procfs.link(base + fd) for fd in _descriptors(pid) if int(fd) > beyond}


def are_hidden(pid: int) -> bool:
    """Whether it may have pipes that we cannot see: it is another user's, or not dumpable."""
    try:
        os.readlink(procfs.folder(pid) + "/cwd")
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


def backlog(fd: int) -> int:
    """How many bytes wait in a pipe."""
    return int.from_bytes(fcntl.ioctl(fd, termios.FIONREAD, bytes(4)), sys.byteorder)


def is_filling(fd: int) -> bool:
    """Its pages need not be full, so a writer can block long before its size is reached."""
    return backlog(fd) >= fcntl.fcntl(fd, fcntl.F_GETPIPE_SZ) // 4


def reopen(path: str, pipe: str) -> int | None:
    """A read end of our own, by way of another process's descriptor."""
    try:
        handle = os.open(path, os.O_PATH)  # which opens no device, if that has taken its place
    except OSError:  # it has been closed
        return None
    try:
        ours = f"/proc/self/fd/{handle}"
        return os.open(ours, os.O_RDONLY | os.O_NONBLOCK) if procfs.link(ours) == pipe else None
    except OSError:  # another user made it
        return None
    finally:
        os.close(handle)
