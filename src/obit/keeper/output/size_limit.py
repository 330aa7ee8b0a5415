"""`--max-log`: keeps the start and the end of what one attempt writes to a file."""

import fcntl
import os
import time

from obit.keeper.output.log_index import LogIndex
from obit.model.units import format_size

_BLOCK = 1 << 20
_LONGEST_LINE = 4096  # a cut moves this far at most, to fall between two lines
_READER_PATIENCE = 0.1


class SizeLimit:
    """The first half of `limit` stays as it is. The end slides: a quarter is kept at each cut.

    `start` is the file's size when the attempt began. A reader that holds a shared flock(2) sees no
    cut half made, unless it holds that for long.
    """

    def __init__(self, fd: int, start: int, limit: int) -> None:
        self._fd, self._start, self._limit = fd, start, limit
        self._head_end: int | None = None
        self._tail_start = 0
        self.dropped = 0

    def enforce(self, size: int, index: LogIndex | None = None) -> int:
        """Cut the file if `size` is over the limit. Returns its new size. Raises OSError."""
        if size - self._start <= self._limit:
            return size
        # The job's descriptor only appends.
        fd = os.open(f"/proc/self/fd/{self._fd}", os.O_RDWR)
        try:
            return self._cut(fd, size, index)
        finally:
            os.close(fd)

    def _cut(self, fd: int, size: int, index: LogIndex | None) -> int:
        reach = min(_LONGEST_LINE, self._limit // 8)
        if self._head_end is None:
            end = self._start + self._limit // 2
            last = os.pread(fd, reach, end - reach).rfind(b"\n")
            self._head_end = self._tail_start = end if last < 0 else end - reach + last + 1
        head_end, tail = self._head_end, size - self._limit // 4
        tail += os.pread(fd, reach, tail).find(b"\n") + 1
        dropped = self.dropped + tail - self._tail_start
        ends_line = head_end == self._start or os.pread(fd, 1, head_end - 1) == b"\n"
        notice = (b"" if ends_line else b"\n") + self._notice(dropped)
        if (new_tail := head_end + len(notice)) > tail:  # a tiny limit has no room for it yet
            return size
        _lock(fd)
        os.pwrite(fd, notice, head_end)
        for offset in range(0, size - tail, _BLOCK):
            os.pwrite(fd, os.pread(fd, _BLOCK, tail + offset), new_tail + offset)
        os.ftruncate(fd, size := new_tail + size - tail)
        self.dropped, self._tail_start = dropped, new_tail
        if index is not None:
            index.cut(head_end, tail, new_tail)
        return size

    def _notice(self, dropped: int) -> bytes:
        limit = format_size(self._limit)
        return f"[obit: dropped {dropped} bytes here, to stay within --max-log {limit}]\n".encode()


def _lock(fd: int) -> None:
    """Lock the log, waiting only briefly, since a suspended reader must not block the job."""
    deadline = time.monotonic() + _READER_PATIENCE
    while time.monotonic() < deadline:
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.001)
        except OSError:  # the file system has no locks
            return
        else:
            return
