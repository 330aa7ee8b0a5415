"""Finds text in a log, in any case, as it is shown: colours do not hide a match."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator
from dataclasses import dataclass

from obit.show.logs.canvas import Canvas
from obit.show.logs.line import Painter
from obit.show.logs.open_log import BLOCK, OpenLog, is_zeros

LONGEST_QUERY = 200
_TURN = 0.25  # seconds, after which a search hands back, so that it can be given up
_OVERLAP = 4 << 10  # of two blocks that must be cut within a line
_INVISIBLE = re.compile(rb"\x1b(?:\[[0-9;:?]*+[mKhl]|\(B|\][^\x07\x1b\n]*+(?:\x07|\x1b\\))")


@dataclass(frozen=True)
class Found:
    """Neither field is set if the search has reached the end of the log."""

    line: int | None = None  # an offset within the line that matches
    go_on_from: int | None = None


def search(path: str, text: str, origin: int | None, backward: bool) -> Found:
    """Seeks the nearest match before `origin`, or on a later line than it. Raises OSError.

    With no origin, the search begins at one end of the log.
    """
    sought, deadline = text[:LONGEST_QUERY].lower(), time.monotonic() + _TURN
    with OpenLog(path) as log:
        size = log.status().st_size
        if backward:
            blocks = _backward(log, size if origin is None else min(origin, size))
        else:
            blocks = _forward(log, min(origin or 0, size), size)
        for start, data, go_on_from in blocks:
            lines = [
                offset
                for offset in (_matches(data, start, sought) if _holds(data, sought) else ())
                if origin is None or (offset < origin if backward else offset > origin)
            ]
            if lines:
                return Found(line=lines[-1 if backward else 0])
            if time.monotonic() > deadline:
                return Found(go_on_from=go_on_from if backward else go_on_from - 1)
    return Found()


def _holds(data: bytes, sought: str) -> bool:
    if b"\x1b" in data:
        data = _INVISIBLE.sub(b"", data)
    if sought.isascii():
        return sought.encode() in data.lower()
    return sought in data.decode(errors="replace").lower()


def _matches(data: bytes, start: int, sought: str) -> Iterator[int]:
    """The offsets of the rows that show the text, or have it in a part that is left out."""
    canvas = Canvas(start)
    canvas.feed(data)
    ends = [*(row.start for row in canvas.rows[1:]), start + len(data)]
    for row, end in zip(canvas.rows, ends, strict=True):
        row.shorten()
        if row.omitted:
            shows = _holds(data[row.start - start : end - start], sought)
        else:
            shows = _holds(row.data, sought) and sought in next(Painter().lines([row])).text.lower()
        if shows:
            yield row.start


def _forward(log: OpenLog, start: int, size: int) -> Iterator[tuple[int, bytes, int]]:
    """Blocks of whole lines, each with its offset and that of the next."""
    while data := log.read(start, min(start + BLOCK, size)):
        end = following = start + len(data)
        if is_zeros(data):
            following = log.hole_end(end)
        elif end < size:
            whole = data.rfind(b"\n") + 1
            data, following = (data[:whole], start + whole) if whole else (data, end - _OVERLAP)
        yield start, data, following
        start = following


def _backward(log: OpenLog, end: int) -> Iterator[tuple[int, bytes, int]]:
    """Blocks of whole lines, the last first, each with its offset and the end of the next."""
    while data := log.read(start := max(end - BLOCK, 0), end):
        end = start
        if is_zeros(data):
            end = log.hole_start(start)
        elif start:
            part = data.find(b"\n", 0, -1) + 1
            data, start, end = data[part:], start + part, start + (part or _OVERLAP)
        yield start, data, end
