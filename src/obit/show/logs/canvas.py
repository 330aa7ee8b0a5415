"""Sorts a log's bytes into the rows on which a terminal would show them.

This is a small part of a terminal: it has no width and no height, and the cursor only moves
among the last rows. So nothing in a log can clear it, and a row of any length takes little memory.
"""

from __future__ import annotations

import re

from obit.show.logs.escapes import COLOUR, REDRAW, TEXT_FOLLOWS, VERTICAL, rows_moved

REACH = 200  # rows, of which the cursor can go back to any
KEPT = 8 << 10  # bytes from each end of a long row

_MOVE = re.compile(rb"(\n|\x1b\[(?:[0-9]{0,4}[ABEF]|0?J))")
_UNFINISHED_MOVE = re.compile(rb"\x1b(?:\[[0-9]{0,4})?\Z")
_LAST_REDRAW = re.compile(rb"(?s).*(?=" + REDRAW + rb")")
_HAS_TEXT = re.compile(TEXT_FOLLOWS)
# Groups are atomic, never possessive: before Python 3.11.5, `(...)*+` can match wrongly.
_BLANK = re.compile(rb"(?>(?:[\r ]++|\x1b\[[0-9;:?]*+[mKhl])*)\Z")
_ERASED = re.compile(rb"\x1b\[2K(?>(?:[\r ]|\x1b\[[0-9;:?]*+[mKhl]){0,200})\Z")
_COLOURS_KEPT = 512  # bytes of overwritten text in which a colour that still holds is sought


class Row:
    """The bytes of one row. Of a long one, `head` and `data` are the two ends."""

    __slots__ = ("data", "head", "heading", "omitted", "start", "time", "written")

    def __init__(self, start: int, time: float | None = None) -> None:
        self.start = self.written = start  # offsets in the log: of its first and its latest write
        self.time = time  # of its latest write, if that is known
        self.head = self.data = b""
        self.omitted = 0  # bytes between the two
        self.heading = ""  # obit's own words above it, if an attempt or a file begins here

    def shorten(self) -> None:
        """Forget what has been overwritten, and the middle of what is still too long."""
        data = self.data
        if len(data) < _COLOURS_KEPT and not self.omitted:
            return
        if (b"\r" in data or b"\x1b" in data) and (found := _LAST_REDRAW.match(data)):
            old = data[: found.end()]
            colours = COLOUR.findall(old[-_COLOURS_KEPT:]) or COLOUR.findall(old[:_COLOURS_KEPT])
            self.head, self.omitted = b"", 0
            data = b"".join(colours) + data[found.end() :]
        if not self.omitted and len(data) > 2 * KEPT:
            self.head, data = data[:KEPT], data[KEPT:]
        if self.head and len(data) > KEPT:
            self.omitted, data = self.omitted + len(data) - KEPT, data[-KEPT:]
        self.data = data

    def omit(self, count: int) -> None:
        """`count` more bytes of the row were not read."""
        self.shorten()
        if not self.omitted:
            self.head, self.data = self.data[:KEPT] or b" ", self.data[KEPT:]
        self.omitted, self.data = self.omitted + len(self.data) + count, b""


class Canvas:
    def __init__(self, start: int = 0) -> None:
        self.rows = [Row(start)]
        self.cursor = 0  # an index into `rows`
        self._top = 0  # the highest row that the cursor may reach
        self._at_left = True  # the cursor is in the first column
        self._unfinished, self._end = b"", start

    def feed(self, data: bytes, offset: int | None = None, time: float | None = None) -> None:
        """Draw bytes that lie at `offset` in the log, or else straight after the last."""
        if offset is None or offset == self._end:
            data, offset = self._unfinished + data, self._end - len(self._unfinished)
        self._end, self._unfinished = offset + len(data), b""
        if found := _UNFINISHED_MOVE.search(data, max(len(data) - 8, 0)):
            data, self._unfinished = data[: found.start()], found[0]
        parts = _MOVE.split(data) if b"\x1b" in data or b"\n" in data else [data]
        for text, move in zip(parts[::2], [*parts[1::2], b""], strict=True):
            if text:
                self._write(text, offset, time)
            offset += len(text) + len(move)
            if move == b"\n":
                self.cursor, self._at_left = self.cursor + 1, True
                if self.cursor == len(self.rows):
                    self.rows.append(Row(offset, time))
            elif move:
                self._move(move)

    def omit(self, count: int) -> None:
        """Pass over bytes that hold no line's end: a hole, or the middle of a long line."""
        self.rows[self.cursor].omit(count)
        self._end, self._unfinished, self._at_left = self._end + count, b"", False

    def divide(self, heading: str, offset: int | None = None) -> None:
        """Go on beneath a heading, from where the cursor cannot go back."""
        self._end, self._unfinished = self._end if offset is None else offset, b""
        self.rows = [*self.used_rows(), Row(self._end)]
        self._top = self.cursor = len(self.rows) - 1
        self.rows[-1].heading, self._at_left = heading, True

    def used_rows(self) -> list[Row]:
        """All but the empty rows at the end, which the cursor has not left behind."""
        count = len(self.rows)
        while count > self.cursor and _is_empty(self.rows[count - 1]):
            count -= 1
        return self.rows[:count]

    def take_settled(self) -> list[Row]:
        """Remove and return the rows that nothing can change any more."""
        count = min(max(self._top, len(self.rows) - REACH), self.cursor)
        settled, self.rows = self.rows[:count], self.rows[count:]
        self.cursor, self._top = self.cursor - count, 0
        return settled

    def _write(self, text: bytes, offset: int, time: float | None) -> None:
        row = self.rows[self.cursor]
        row.data += b"\r" + text if self._at_left and row.data else text
        row.written, row.time = offset, time
        if len(row.data) > 2 * KEPT:
            row.shorten()
        returned = text.rfind(b"\r") + 1
        if self._at_left or returned:
            self._at_left = not _HAS_TEXT.match(text, returned)

    def _move(self, move: bytes) -> None:
        if found := VERTICAL.match(move):
            last = len(self.rows) - 1
            wanted = self.cursor + rows_moved(*found.groups())
            self.cursor = min(max(wanted, self._top, last + 1 - REACH), last)
            self._at_left = self._at_left or found[2] in b"EF"
        else:  # it erases from the cursor down
            row = self.rows[self.cursor]
            row.data += b"\r\x1b[K" if self._at_left else b"\x1b[K"
            row.shorten()
            del self.rows[self.cursor + 1 :]


def _is_empty(row: Row) -> bool:
    if row.heading or row.omitted:
        return False
    return bool(_BLANK.match(row.data) or _ERASED.search(row.data[-400:]))
