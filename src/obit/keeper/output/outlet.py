"""Writes to a descriptor whose reader may stall, without stalling the caller.

O_NONBLOCK would do it, but the flag belongs to the open file, which obit's caller and the job
share, and they would start to see EAGAIN. So a thread of its own makes blocking writes.
"""

from __future__ import annotations

import os
import select
import stat
import threading
from collections.abc import Callable

_PIECE = 65536


class Outlet:
    """`write` never blocks or fails. The caller bounds the memory by asking `has_room` first.

    `wake` is called from the writing thread when room that was asked for has come, and when
    `error` or `gone` is set. The thread inherits the signal mask of the first caller of `write`.
    """

    def __init__(self, fd: int, wake: Callable[[], None]) -> None:
        self.fd = fd
        self.is_pipe = stat.S_ISFIFO(os.fstat(fd).st_mode)
        self.gone = False  # the reader has left, and what is written is dropped
        self.error: OSError | None = None  # the first write that failed in any other way
        self.closed = False
        self.by_line = False  # keep lines from mixing with those of a pipe's other writers
        self._wake = wake
        self._queue: list[bytes | None] = []
        self._work = threading.Lock()  # released when the queue has something
        self._started = False
        self._given = 0  # only the caller changes this,
        self._done = 0  # and only the thread this
        self._wanted = 0

    def write(self, data: bytes) -> None:
        if data and not self.gone:
            self._given += len(data)
            self._post(data)

    def close(self) -> None:
        """Close the descriptor once all is written."""
        self._post(None)

    def has_room(self, limit: int) -> bool:
        """Whether fewer than `limit` bytes are unwritten. If not, `wake` will say when."""
        if self._given - self._done < limit:
            return True
        self._wanted = max(self._wanted, limit)
        # The thread may have made the room before it could see that it was wanted.
        return self._given - self._done < limit

    def is_flushed(self) -> bool:
        """Whether all is written. If not, `wake` will say when."""
        return self.has_room(1)

    def _post(self, item: bytes | None) -> None:
        self._queue.append(item)
        if not self._started:
            try:
                threading.Thread(target=self._run, daemon=True).start()
                self._started = True
            except RuntimeError:  # the limit on tasks has been reached: better to wait than to lose
                self._write_queue()
        elif self._work.locked():
            self._work.release()

    def _run(self) -> None:
        while not self.closed and self._work.acquire():
            self._write_queue()

    def _write_queue(self) -> None:
        batch = self._queue[:]
        del self._queue[: len(batch)]
        data, closing = b"".join(filter(None, batch)), None in batch
        del batch
        self._write_all(data)
        if closing:
            os.close(self.fd)
            self.closed = True

    def _write_all(self, data: bytes) -> None:
        start = 0
        while start < len(data):
            end = start + _PIECE
            if self.by_line and self.is_pipe:
                # A pipe takes up to PIPE_BUF bytes in one piece, whoever else writes to it.
                end = data.rfind(b"\n", start, start + select.PIPE_BUF) + 1 or end
            count = self._write_some(data[start:end])
            start += count
            self._done += count
            if self._given - self._done < self._wanted:
                self._wanted = 0
                self._wake()

    def _write_some(self, piece: bytes) -> int:
        """How many bytes were written or dropped."""
        if self.gone:
            return len(piece)
        try:
            return os.write(self.fd, piece)
        except BlockingIOError:  # another holder of the open file has made it non-blocking
            writable = select.poll()
            writable.register(self.fd, select.POLLOUT)
            writable.poll()
            return 0
        except (BrokenPipeError, ConnectionResetError):
            self.gone = True
            self._wake()
        except OSError as error:  # a full disk, which may pass, or a terminal that has hung up
            if self.error is None:
                self.error = error
                self._wake()
        return len(piece)
