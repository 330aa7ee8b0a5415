"""Finds where `obit logs --tail` begins."""

import re

from obit.show.logs.escapes import REDRAW
from obit.show.logs.open_log import BLOCK, OpenLog, is_zeros
from obit.show.logs.skim import spans_before
from obit.show.logs.window import rendered

_LINE_START = re.compile(rb"\n|(?<!\n)" + REDRAW)
_LOOK_AHEAD = 2 << 10


def tail_of_bytes(log: OpenLog, first: int, end: int, lines: int) -> tuple[int, int]:
    """The offset of the last `lines` between two offsets, and how many lines were found.

    Each redraw of a progress bar counts as a line.
    """
    found, stop = 0, end - 1  # the newline at the very end begins no line
    while stop > first:
        start = max(stop - BLOCK, first)
        data = log.read(start, stop)
        if b"\n" in data or b"\r" in data or b"\x1b" in data:
            behind = min(start - first, 1)
            wider = log.read(start - behind, min(stop + _LOOK_AHEAD, end))
            matches = _LINE_START.finditer(wider, behind)
            starts = [start - behind + m.end() for m in matches if m.start() - behind < len(data)]
            if found + len(starts) >= lines:
                return starts[found - lines], lines
            found += len(starts)
        stop = log.hole_start(start) if is_zeros(data) else start
    return first, found + (end > first)


def tail_as_shown(log: OpenLog, first: int, end: int, lines: int) -> tuple[int, int]:
    """The same for lines as they are rendered, where a whole bar is one."""
    rows = rendered(log, spans_before(log, end, lines + 1, first), {})[-lines:]
    return (rows[0].start if rows else end), len(rows)
