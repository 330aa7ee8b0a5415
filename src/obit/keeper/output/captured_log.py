"""One file that the keeper fills from a pipe."""

import os
import time

from obit.keeper.output.log_index import RESOLUTION, LogIndex, Mark
from obit.keeper.output.size_limit import SizeLimit
from obit.keeper.output.tails import Tail
from obit.model.events import LogClosed, LogOpened


class CapturedLog:
    """Takes over `fd`, which appends to the file. What the file will not take is counted."""

    def __init__(self, fd: int, opened: LogOpened, max_size: int | None, tail: Tail | None) -> None:
        self._tail = tail
        self.path, self._fd, self._timed = opened.path, fd, opened.timed
        self._size = os.fstat(fd).st_size
        self._limit = SizeLimit(fd, opened.offset, max_size) if max_size else None
        self._index: LogIndex | None = None
        self._marked_at = time.monotonic()
        self._lost = 0
        self.error: str | None = None  # why the first write that failed did

    def write(self, data: memoryview) -> None:
        if self._tail:
            self._tail.add(data)
        now = time.monotonic()
        if self._timed and now - self._marked_at >= RESOLUTION:
            self._marked_at = now
            self._mark()
        try:
            while data:
                count = os.write(self._fd, data)
                self._size += count
                data = data[count:]
            if self._limit:
                self._size = self._limit.enforce(self._size, self._opened_index())
        except OSError as error:  # a full disk, a quota, or a limit on a file's size
            self._lost += len(data)
            self.error = self.error or error.strerror

    def close(self) -> LogClosed | None:
        """An event for the journal, if the file does not hold all that was written to it."""
        if self._index is not None:
            self._index.close()
        try:
            if not os.fstat(self._fd).st_nlink:
                self.error = self.error or "it was deleted while the job ran"
            os.close(self._fd)
        except OSError as error:  # NFS reports a failed write only now
            self.error = self.error or error.strerror
        dropped = self._limit.dropped if self._limit else 0
        if not (dropped or self.error):
            return None
        return LogClosed(path=self.path, dropped=dropped, lost=self._lost, error=self.error)

    def _opened_index(self) -> LogIndex | None:
        if self._index is None and self._timed:
            try:
                self._index = LogIndex(self.path, writable=True)
            except OSError:  # the log matters more than its times
                return None
        return self._index

    def _mark(self) -> None:
        try:
            if (index := self._opened_index()) is not None:
                index.add(Mark(self._size, time.time()))
        except OSError:  # the same
            pass
