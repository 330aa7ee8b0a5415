"""Reads one log onwards, for `obit logs`, and keeps its place when --max-log cuts the file."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

from obit.keeper.output.log_index import Cuts, LogIndex
from obit.show.logs.open_log import BLOCK, OpenLog, is_zeros

_MOST_MOVES = 3  # by cuts, in one reading
_LONGEST_NOTICE = 200  # of the line that stands where a cut was made


class Piece(NamedTuple):
    data: bytes
    time: float | None = None  # when it came, if that was asked for and is known
    zeros: int = 0  # the length of a hole that follows it


class Follower:
    """Its methods raise OSError."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.offset = 0
        self._removed: int | None = None  # by cuts, when `offset` was last right
        self._inode: int | None = None
        self._mid_line = False

    def has_news(self) -> bool:
        found = os.stat(self.path)
        with self._index() as index:
            removed = (index.cuts() if index is not None else Cuts()).removed
        return (found.st_ino, found.st_size, removed) != (self._inode, self.offset, self._removed)

    @contextmanager
    def opened(self) -> Iterator[OpenLog]:
        """The file, with `offset` brought up to date."""
        with OpenLog(self.path) as log:
            with log.uncut(), self._index() as index:
                self._find_place(log, index)
            yield log

    def pieces(
        self, log: OpenLog, end: int, timed_from: tuple[int, float] | None
    ) -> Iterator[Piece]:
        """The bytes from `offset` up to `end`. A job that floods its log is not pursued for ever.

        `timed_from` asks for times. It has the offset and the time at which the attempt began.
        """
        moves = 0
        while self.offset < end and moves < _MOST_MOVES:
            with log.uncut(), self._index() as index:
                before = self.offset
                overtaken = self._find_place(log, index)
                moves += self.offset != before
                data = log.read(self.offset, min(self.offset + BLOCK, end))
                pieces = _timed(data, self.offset, index, *timed_from) if timed_from else None
            if not data:
                return
            if overtaken and self._mid_line:
                yield Piece(b"\n")
            self.offset, self._mid_line = self.offset + len(data), not data.endswith(b"\n")
            yield from pieces or [Piece(data)]
            if is_zeros(data) and (zeros := min(log.hole_end(self.offset), end) - self.offset) > 0:
                self.offset += zeros
                yield Piece(b"", zeros=zeros)

    @contextmanager
    def _index(self) -> Iterator[LogIndex | None]:
        try:
            index = LogIndex(os.path.realpath(self.path))
        except OSError:  # only the queue's own logs have one, and not those of very short jobs
            index = None
        if index is None:
            yield None
        else:
            with closing(index):
                yield index

    def _find_place(self, log: OpenLog, index: LogIndex | None) -> bool:
        """Moves `offset` as the file has moved. True if a cut took bytes that were still unread."""
        cuts, status = index.cuts() if index is not None else Cuts(), log.status()
        shift = 0 if self._removed is None else cuts.removed - self._removed
        replaced = self._inode not in (None, status.st_ino)
        self._removed, self._inode, overtaken = cuts.removed, status.st_ino, False
        if shift > 0:
            before = max(cuts.resumes_at - _LONGEST_NOTICE, 0)
            notice = before + log.read(before, cuts.resumes_at - 1).rfind(b"\n") + 1
            if self.offset > notice:
                overtaken = self.offset - shift < cuts.resumes_at
                self.offset = notice if overtaken else self.offset - shift
        if replaced or self.offset > status.st_size:  # it was rotated, or written afresh
            self.offset = 0
        return overtaken


def _timed(
    data: bytes, offset: int, index: LogIndex | None, first: int, began: float
) -> list[Piece]:
    """Divides bytes at the index's marks. Those before an attempt's first mark came as it began."""
    time, place, pieces = began, 0, []
    if index is not None:
        for number in range(max(index.count_up_to(offset) - 1, 0), len(index)):
            mark = index[number]
            if mark.offset >= offset + len(data):
                break
            if mark.offset > offset + place:
                pieces.append(Piece(data[place : mark.offset - offset], time))
                place = mark.offset - offset
            if mark.offset >= first:
                time = max(mark.time, began)
    return [*pieces, Piece(data[place:], time)]
