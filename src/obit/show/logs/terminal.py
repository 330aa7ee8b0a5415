"""Prints a log on a terminal, rendered. While it is followed, its bars are redrawn in place."""

from __future__ import annotations

import os
import shutil
from typing import TextIO

from rich.cells import cell_len

from obit.show.logs.canvas import Canvas
from obit.show.logs.colours import as_ansi
from obit.show.logs.follower import Piece
from obit.show.logs.line import Line, Painter
from obit.show.logs.open_log import OpenLog
from obit.show.logs.outputs import stamp
from obit.show.logs.tail import tail_as_shown

_MOST_WAITING = 2000  # rows, before the screen is brought up to date


class TerminalOutput:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._is_dumb = os.environ.get("TERM") == "dumb"
        self._coloured = not (self._is_dumb or os.environ.get("NO_COLOR"))
        self._canvas, self._painter = Canvas(), Painter()
        self._printed: list[Line] = []  # the last lines on the screen, which may yet change
        self._has_news = False

    def tail(self, log: OpenLog, first: int, end: int, lines: int) -> tuple[int, int]:
        return tail_as_shown(log, first, end, lines)

    def begin(self, heading: str) -> None:
        self._canvas.divide(heading)

    def write(self, piece: Piece) -> None:
        self._canvas.feed(piece.data, time=piece.time)
        if piece.zeros:
            self._canvas.omit(piece.zeros)
        self._has_news = True
        if not self._printed:
            self._print(list(self._painter.lines(self._canvas.take_settled())))
        elif len(self._canvas.rows) > _MOST_WAITING:
            self.flush()

    def end_line(self) -> None:
        self._canvas.divide("")

    def flush(self) -> None:
        """Bring the screen up to date, from the first line that has changed."""
        if not self._has_news:
            return
        settled = list(self._painter.lines(self._canvas.take_settled()))
        unsettled = list(Painter(self._painter.pen).lines(self._canvas.used_rows()))
        lines = settled + unsettled
        pairs = enumerate(zip(lines, self._printed, strict=False))
        same = next((at for at, (new, old) in pairs if new != old), None)
        same = min(len(lines), len(self._printed)) if same is None else same
        if (stale := self._printed[same:]) and not self._is_dumb:
            width, height = shutil.get_terminal_size()
            rows = sum(max(-(-cell_len(_plain(line)) // width), 1) for line in stale)
            self._stream.write(f"\r\x1b[{min(rows, height - 1)}A\x1b[J")
        self._print(lines[same:])
        self._stream.flush()
        self._printed, self._has_news = unsettled, False

    def _print(self, lines: list[Line]) -> None:
        text = "".join((self._in_colour if self._coloured else _plain)(x) + "\n" for x in lines)
        encoding = self._stream.encoding
        self._stream.write(text.encode(encoding, "backslashreplace").decode(encoding))

    def _in_colour(self, line: Line) -> str:
        if line.is_heading:
            return f"\x1b[1m{_plain(line)}\x1b[0m"
        return (f"\x1b[2m{stamp(line.time)}\x1b[0m" if line.time else "") + as_ansi(line)


def _plain(line: Line) -> str:
    return f"==> {line.text} <==" if line.is_heading else stamp(line.time) + line.text
