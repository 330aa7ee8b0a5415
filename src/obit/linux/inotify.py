"""Being woken when a file is written, or a folder loses an entry or goes itself. See inotify(7)."""

import os

from obit.linux.libc import checked, libc

_MODIFY, _MOVED_FROM, _DELETE, _DELETE_SELF, _MOVE_SELF = 0x2, 0x40, 0x200, 0x400, 0x800


def watch_removals(*folders: str) -> int:
    """A descriptor that is readable after one. Raises OSError if the user's quota is spent."""
    return _watch(_MOVED_FROM | _DELETE | _DELETE_SELF | _MOVE_SELF, *folders)


def watch_writes(path: str) -> int:
    """As `watch_removals`, for writes to a file."""
    return _watch(_MODIFY, path)


def _watch(mask: int, *paths: str) -> int:
    fd: int = checked(libc.inotify_init1(os.O_CLOEXEC | os.O_NONBLOCK))
    try:
        for path in paths:
            checked(libc.inotify_add_watch(fd, os.fsencode(path), mask))
    except OSError:
        os.close(fd)
        raise
    return fd
