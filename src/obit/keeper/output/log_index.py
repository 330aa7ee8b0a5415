"""The file beside a queue's log that says when each part of it came, and how --max-log has cut it.

It has a header and then marks, 16 bytes each. A mark is an offset in the log and the Unix time at
which the bytes from there on began to come. There is at most one for each RESOLUTION, and none for
the first RESOLUTION of an attempt, so the log of a very short job has no index.
"""

import os
import struct
from bisect import bisect_right
from typing import NamedTuple

from obit.model.report import INDEX_SUFFIX

RESOLUTION = 0.1

_HEADER, _MARK = struct.Struct("<qq"), struct.Struct("<qd")


class Cuts(NamedTuple):
    """For a reader that follows the log: its place moves back by as much as `removed` grows."""

    removed: int = 0  # by how many bytes all the cuts have shortened the log
    resumes_at: int = 0  # the offset of the first byte after the latest cut


class Mark(NamedTuple):
    offset: int
    time: float


class LogIndex:
    """A sequence of marks, in the order of their offsets. Its methods raise OSError."""

    def __init__(self, log_path: str, *, writable: bool = False) -> None:
        flags = os.O_RDWR | os.O_CREAT if writable else os.O_RDONLY
        self._fd = os.open(log_path + INDEX_SUFFIX, flags, 0o666)

    def close(self) -> None:
        os.close(self._fd)

    def __len__(self) -> int:
        return max(os.fstat(self._fd).st_size - _HEADER.size, 0) // _MARK.size

    def __getitem__(self, at: int) -> Mark:
        data = os.pread(self._fd, _MARK.size, _place(at))
        if len(data) < _MARK.size:
            raise IndexError(at)
        return Mark(*_MARK.unpack(data))

    def count_up_to(self, offset: int) -> int:
        """How many marks are at or before `offset`. The last of them has that byte's time."""
        return bisect_right(self, offset, key=lambda mark: mark.offset)

    def cuts(self) -> Cuts:
        data = os.pread(self._fd, _HEADER.size, 0)
        return Cuts(*_HEADER.unpack(data)) if len(data) == _HEADER.size else Cuts()

    def add(self, mark: Mark) -> None:
        os.pwrite(self._fd, _MARK.pack(*mark), _place(len(self)))

    def cut(self, start: int, old_tail: int, new_tail: int) -> None:
        """The log has lost its bytes from `start` to `old_tail`, which is now `new_tail`."""
        kept, first = self.count_up_to(start - 1), max(self.count_up_to(old_tail) - 1, 0)
        data = os.pread(self._fd, (len(self) - first) * _MARK.size, _place(first))
        shift = old_tail - new_tail
        moved = [(max(offset - shift, start), time) for offset, time in _MARK.iter_unpack(data)]
        os.pwrite(self._fd, b"".join(_MARK.pack(*mark) for mark in moved), _place(kept))
        os.ftruncate(self._fd, _place(kept + len(moved)))
        os.pwrite(self._fd, _HEADER.pack(self.cuts().removed + shift, new_tail), 0)


def _place(at: int) -> int:
    return _HEADER.size + at * _MARK.size
