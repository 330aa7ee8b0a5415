"""A page of a log: so many shown lines, which cost the same whatever the log's size."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

from obit.model.units import format_size
from obit.show.logs.canvas import Canvas, Row
from obit.show.logs.line import Line, Painter
from obit.show.logs.open_log import OpenLog
from obit.show.logs.skim import Span, offset_after, spans_before

LINES = 500
_MOST_BYTES = 128 << 10  # of the rows on a page
_MARGIN = 40  # rows beyond the page are rendered too, since a bar or a colour may cross its edge


@dataclass(frozen=True)
class Place:
    """Which page is wanted, by an offset in the log. With none given, it is the last."""

    start: int | None = None  # the page that begins here,
    end: int | None = None  # or ends here,
    around: int | None = None  # or has this in its middle

    @property
    def is_last(self) -> bool:
        return self == LAST


LAST = Place()


@dataclass(frozen=True)
class Window:
    start: int = 0
    end: int = 0
    size: int = 0
    lines: tuple[Line, ...] = ()
    marked: int | None = None  # the index of the line that the page is around

    @property
    def earlier(self) -> Place | None:
        return Place(end=self.start) if self.start else None

    @property
    def later(self) -> Place | None:
        return Place(start=self.end) if self.end < self.size else None

    @property
    def extent(self) -> str:
        whole = format_size(self.size)
        if self.later:
            return f"from byte {self.start:,} of {whole}"
        return f"the last {format_size(self.end - self.start)} of {whole}" if self.start else whole


def read_window(
    path: str, place: Place = LAST, headings: Mapping[int, str] | None = None, lines: int = LINES
) -> Window:
    """`headings` are put before the bytes at their offsets. Raises OSError."""
    with OpenLog(path) as log:
        size = log.status().st_size
        given = (offset for offset in (place.start, place.end, place.around) if offset is not None)
        anchor = min(next(given, size), size)
        after = 0 if place.start is None else lines
        after = lines // 2 if place.around is not None else after
        before, headings = lines - after, headings or {}
        end = offset_after(log, anchor, size, after + _MARGIN)
        spans = spans_before(log, anchor, before + _MARGIN, 0, headings)
        spans += spans_before(log, end, math.inf, anchor, headings)
        rows = rendered(log, spans, {at: words for at, words in headings.items() if at <= end})
    starts = [row.start for row in rows]
    if after:
        middle = max(bisect_right(starts, anchor) - 1, 0)
    else:
        middle = len(rows) if anchor == size else bisect_left(starts, anchor)
    first = middle - _fitting(rows[:middle][::-1][:before])
    last = middle + _fitting(rows[middle:][:after])
    painter = Painter()
    list(painter.lines(rows[max(first - _MARGIN, 0) : first]))
    above, below = list(painter.lines(rows[first:middle])), list(painter.lines(rows[middle:last]))
    marked = len(above) + (len(below) > 1 and below[0].is_heading)
    return Window(
        start=starts[first] if first < len(rows) else anchor,
        end=starts[last] if last < len(rows) else end,
        size=size,
        lines=(*above, *below),
        marked=marked if below and place.around is not None else None,
    )


def rendered(log: OpenLog, spans: Sequence[Span], headings: Mapping[int, str]) -> list[Row]:
    start = spans[0].start if spans else 0
    canvas = Canvas(start)
    pending = sorted((at for at in headings if at >= start), reverse=True)
    for span in spans:
        while pending and pending[-1] <= span.start:
            canvas.divide(headings[pending[-1]], pending.pop())
        if span.omitted:
            canvas.omit(span.end - span.start)
        else:
            canvas.feed(log.read(span.start, span.end), span.start)
    for at in reversed(pending):
        canvas.divide(headings[at], at)
    return canvas.used_rows()


def _fitting(rows: Iterable[Row]) -> int:
    """How many of these rows a page has room for."""

    def length(row: Row) -> int:
        row.shorten()
        return len(row.head) + len(row.data)

    return bisect_right(list(accumulate(map(length, rows))), _MOST_BYTES)
