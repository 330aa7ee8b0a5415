"""Chooses which bytes of a log must be rendered to show so many lines, by counting alone.

A progress bar can put gigabytes between two shown lines. Counting passes over those quickly, and
leaves out redraws that later ones overwrite, the middle of a long line, and holes.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from obit.show.logs.canvas import REACH
from obit.show.logs.escapes import REDRAW, VERTICAL, rows_moved
from obit.show.logs.open_log import BLOCK, OpenLog, is_zeros

# The bounds on the work for one page. Past any of them it has fewer lines, and can still be turned.
_MOST_READ = 256 << 20  # bytes
_MOST_MOVES_READ = 4_000_000  # of the cursor
_MOST_MOVES_RENDERED = 400_000

# The end of a frame of nested bars: the cursor has gone back to the first of them.
_FRAME_END = re.compile(rb"\x1b\[[0-9]*+[AF](?:\r|\x1b\[[02]?K|\x1b\[[0-9]*+[AF])*")
_REDRAW = re.compile(REDRAW)
_ALL_BUT_MOVES = bytes(set(range(256)) - set(b"\n\r\x1b"))


class Span(NamedTuple):
    start: int
    end: int
    omitted: bool = False  # it lies within one line, and only its length is shown


class _Block:
    """What some bytes do to the cursor."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.moves = Counter(VERTICAL.findall(data) if b"\x1b" in data else ())
        self.is_within_a_line = not self.moves and b"\n" not in data

    def rows_added(self) -> int:
        if self.is_within_a_line:
            return 0
        return self.data.count(b"\n") + sum(rows_moved(*m) * n for m, n in self.moves.items())

    def redraws(self) -> set[object]:
        """A mark for each kind of redraw in it. Two of one kind overwrite the same row."""
        if self.is_within_a_line:
            return {"one line"} if b"\r" in self.data and _REDRAW.search(self.data) else set()
        return {*self.data.translate(None, _ALL_BUT_MOVES).split(b"\x1b"), *self.moves}


def offset_after(log: OpenLog, start: int, size: int, lines: int) -> int:
    """An offset that is at least `lines` shown lines after `start`, unless that is too far."""
    read = moves = 0
    while start < size and lines >= 0 and read < _MOST_READ / 2 and moves < _MOST_MOVES_READ / 2:
        if not (data := log.read(start, min(start + BLOCK, size))):
            break
        block = _Block(data)
        lines, moves = lines - max(block.rows_added(), -REACH), moves + block.moves.total()
        read, start = read + len(data), start + len(data)
        if is_zeros(data):
            start = min(log.hole_end(start), size)
    return start


def spans_before(
    log: OpenLog, end: int, lines: float, first: int = 0, divisions: Collection[int] = ()
) -> list[Span]:
    """The spans, in order, that give the `lines` shown lines before `end`, or some more.

    They begin no earlier than `first`, and none crosses an offset in `divisions`.
    """
    skim = _Skim()
    while end > first and skim.rows <= lines and skim.is_within_bounds():
        floor = max([first, *(offset for offset in divisions if offset < end)])
        start = max(end - BLOCK, floor)
        data = log.read(start, end)
        if is_zeros(data) and (hole := max(log.hole_start(start), floor)) < start:
            skim.spans += [Span(start, end), Span(hole, start, omitted=True)]
            start = hole
        else:
            cut = _cut(data) if start > floor else 0
            skim.add(Span(start := start + cut, end), _Block(data[cut:]), start == floor)
        end = start
    return skim.spans[::-1]


def _cut(data: bytes) -> int:
    """Where a block should begin: after a frame, so that it holds whole ones, or after a line."""
    frame = _FRAME_END.search(data) if b"\x1b" in data and b"\n" in data else None
    places = (frame.end() if frame else 0, data.find(b"\n") + 1)
    return next((place for place in places if 0 < place < len(data)), 0)


class _Skim:
    """Takes blocks from the last to the first, and keeps the spans of those that can be seen."""

    def __init__(self) -> None:
        self.spans: list[Span] = []
        self.rows = 0
        self._read = self._moves_read = self._moves_rendered = 0
        self._overwritten: set[object] = set()  # the kinds of redraw that come later, on these rows
        self._in_long_line = 0  # how many blocks in a row have been plain text within one line

    def is_within_bounds(self) -> bool:
        return (
            self._read < _MOST_READ
            and self._moves_read < _MOST_MOVES_READ
            and self._moves_rendered < _MOST_MOVES_RENDERED
        )

    def add(self, span: Span, block: _Block, is_first: bool) -> None:
        """`is_first` says that an attempt begins with it."""
        self._read += span.end - span.start
        self._moves_read += block.moves.total()
        added = block.rows_added()
        self.rows = max(self.rows + added, -REACH)
        redraws = set() if added or is_first else block.redraws()
        if redraws and redraws <= self._overwritten:
            return
        self._overwritten = set() if added or is_first else self._overwritten | redraws
        self._moves_rendered += block.moves.total() + block.data.count(b"\x1b[J")
        plain = block.is_within_a_line and not redraws
        self._in_long_line = self._in_long_line + 1 if plain else 0
        if self._in_long_line > 2:  # only the two ends of the line are read
            self.spans[-1] = self.spans[-1]._replace(omitted=True)
        self.spans.append(span)
