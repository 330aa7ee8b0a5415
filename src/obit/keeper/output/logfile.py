"""A file that takes a copy of a job's output, and may be rotated."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable

from obit.keeper.output.opening import open_file
from obit.keeper.output.outlet import Outlet
from obit.keeper.output.size_limit import SizeLimit

_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_APPEND


class LogFile:
    """Opening and writing raise OSError. A write that failed does not spoil the next.

    A file never grows past `rotate_size`: it becomes PATH.1, which becomes PATH.2, and so on up
    to `backups`. The cut is at the end of a line where there is one to cut at. A file that
    is not rotated grows by at most `max_size`.
    """

    def __init__(
        self,
        path: str,
        *,
        append: bool,
        rotate_size: int | None,
        backups: int,
        wake: Callable[[], None],
        max_size: int | None = None,
    ) -> None:
        self.path = path
        self._backups = backups
        self._fd = open_file(path, _FLAGS if append else _FLAGS | os.O_TRUNC)
        status = os.fstat(self._fd)
        self._size = status.st_size
        self._rotate_size = rotate_size if stat.S_ISREG(status.st_mode) else None
        self._limit: SizeLimit | None = None
        if max_size and not rotate_size and stat.S_ISREG(status.st_mode):
            self._limit = SizeLimit(self._fd, self._size, max_size)
        self._mid_line = False
        has_reader = stat.S_ISFIFO(status.st_mode) or os.isatty(self._fd)
        self.outlet = Outlet(self._fd, wake) if has_reader else None

    def write(self, data: bytes) -> None:
        if self.outlet is not None:
            self.outlet.write(data)
            return
        start = 0
        while self._rotate_size and self._size + len(data) - start > self._rotate_size:
            room = max(self._rotate_size - self._size, 0)
            end = data.rfind(b"\n", start, start + room) + 1
            if not end:
                end = start + room if self._mid_line or not self._size else start
            self._append(data[start:end])
            self._rotate()
            start = end
        self._append(data[start:])
        if self._limit:
            self._size = self._limit.enforce(self._size)

    @property
    def dropped(self) -> int:
        """How many bytes `max_size` has cost."""
        return self._limit.dropped if self._limit else 0

    def close(self) -> None:
        if self.outlet is not None:
            self.outlet.close()
        else:
            os.close(self._fd)

    def _append(self, data: bytes) -> None:
        while data:
            self._mid_line = not data.endswith(b"\n")
            count = os.write(self._fd, data)
            self._size += count
            data = data[count:]

    def _rotate(self) -> None:
        names = [self.path]
        while len(names) <= self._backups and os.path.lexists(names[-1]):
            names.append(f"{self.path}.{len(names)}")
        for number in range(len(names) - 1, 0, -1):
            os.rename(names[number - 1], names[number])
        full, self._fd = self._fd, open_file(self.path, _FLAGS | os.O_TRUNC)
        self._size = 0
        os.close(full)
