"""Finds the queue's processes by their locks on its files, since a name would prove nothing."""

from __future__ import annotations

import os

from obit.linux import procfs


def held_by(pid: int) -> dict[str, str]:
    """The paths that a process has under flock(2), each with a name in /proc that opens the file.

    The path of a file that has been deleted is the one that it had.
    """
    base = procfs.folder(pid)
    try:
        fds = os.listdir(base + "/fd")
    except OSError:  # it has ended, or is another user's
        return {}
    links = {fd: procfs.link(f"{base}/fd/{fd}") for fd in fds}
    return {
        path.removesuffix(" (deleted)"): f"{base}/fd/{fd}"
        for fd, path in links.items()
        if path.startswith("/") and b" FLOCK " in procfs.contents(f"{base}/fdinfo/{fd}")
    }


def holder_of(path: str) -> int:
    """The pid of a process that has this file locked, or 0."""
    real = os.path.realpath(path)
    return next((pid for pid in procfs.all_pids() if real in held_by(pid)), 0)
