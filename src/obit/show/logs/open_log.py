"""A log file that is open for reading, while its job may be writing it."""

from __future__ import annotations

import errno
import fcntl
import os
import time
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Self

BLOCK = 64 << 10
_ZEROS = bytes(BLOCK)
_LOCK_TRIES = 25


class OpenLog:
    """Its methods raise OSError."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._fd)

    def status(self) -> os.stat_result:
        return os.fstat(self._fd)

    def read(self, start: int, end: int) -> bytes:
        return os.pread(self._fd, max(end - start, 0), start)

    @contextmanager
    def uncut(self) -> Iterator[None]:
        """Keeps --max-log from cutting the file. The job waits meanwhile, so be brief."""
        with suppress(OSError):  # the file system has no locks
            _lock(self._fd)
        try:
            yield
        finally:
            with suppress(OSError):
                fcntl.flock(self._fd, fcntl.LOCK_UN)

    def hole_end(self, offset: int) -> int:
        """The end of the sparse file's hole in which `offset` lies, or else `offset`."""
        try:
            return os.lseek(self._fd, offset, os.SEEK_DATA)
        except OSError as error:  # ENXIO: no data follows. Otherwise holes cannot be found here.
            return max(self.status().st_size, offset) if error.errno == errno.ENXIO else offset

    def hole_start(self, offset: int) -> int:
        """The start of the hole that reaches up to `offset`, or else `offset`."""
        return bisect_left(range(offset), True, key=lambda at: self.hole_end(at) >= offset)


def is_zeros(data: bytes) -> bool:
    """True for a whole block that may lie in a hole."""
    return data == _ZEROS


def _lock(fd: int) -> None:
    """A cut takes moments, but a job may lock a file of its own for as long as it likes."""
    for _ in range(_LOCK_TRIES):
        with suppress(BlockingIOError):
            fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
            return
        time.sleep(0.002)
