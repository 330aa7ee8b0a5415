"""Being woken when a folder loses an entry, or goes itself. See inotify(7)."""

import os

from obit.linux.libc import checked, libc

_MOVED_FROM, _DELETE, _DELETE_SELF, _MOVE_SELF = 0x40, 0x200, 0x400, 0x800


def watch_removals(*folders: str) -> int:
    """A descriptor that is readable after one. Raises OSError if the user's quota is spent."""
    fd: int = checked(libc.inotify_init1(os.O_CLOEXEC | os.O_NONBLOCK))
    try:
        for folder in folders:
            mask = _MOVED_FROM | _DELETE | _DELETE_SELF | _MOVE_SELF
            checked(libc.inotify_add_watch(fd, os.fsencode(folder), mask))
    except OSError:
        os.close(fd)
        raise
    return fd
