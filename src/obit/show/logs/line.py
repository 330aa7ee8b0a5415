"""Makes a row of a log into text that is safe to show, with the colours that it asked for.

Text at the start of a row replaces the whole row, so a bar is its last state. Escapes that set a
title, a mode, a link or the clipboard are dropped. Any other is shown as text, such as `\x1b[2J`.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from obit.model.text import printable
from obit.model.units import format_size
from obit.show.logs.canvas import Row

Pen = tuple[str, ...]  # the parameters of the colour escapes that are in force, oldest first

_CONTROL = re.compile(
    r"\x1b\[(?P<parameters>[0-9;:]{0,60}+)(?P<command>[mKGCDsu])"
    r"|(?P<cursor>[\r\b\t]|\x1b[78])"
    r"|(?P<zeros>\0{8,})"
    r"|\x1b\[[<-?][0-9;]{0,60}+[ -/]?[@-~]"  # private modes, such as hiding the cursor
    r"|\x1b[\]PX^_][^\x07\x1b]*+(?:\x07|\x1b\\)"  # titles, links, the clipboard, pictures
    r"|\x1b[()][0-9AB]|\x1b[=>]|[\x07\x0e\x0f]"  # character sets, the keypad, the bell
)
_COMMANDS = {"\r": "G", "\b": "D", "\x1b7": "s", "\x1b8": "u"}
_FURTHEST = 500  # the column beyond which the cursor cannot jump into empty space
_DEEPEST_PEN = 12
_NOTICE: Pen = ("2", "7")  # dim and reversed, for obit's own words


class Run(NamedTuple):
    text: str
    pen: Pen = ()


class Line(NamedTuple):
    runs: tuple[Run, ...]
    start: int = 0  # its row's offset in the log
    time: float | None = None
    is_heading: bool = False  # obit's own words, between two attempts

    @property
    def text(self) -> str:
        return "".join(run.text for run in self.runs)


class Painter:
    """Paints rows in order, since a colour lasts until it is changed."""

    def __init__(self, pen: Pen = ()) -> None:
        self.pen = pen

    def lines(self, rows: Iterable[Row]) -> Iterator[Line]:
        for row in rows:
            if row.heading:
                self.pen = ()
                yield Line((Run(printable(row.heading)),), row.start, is_heading=True)
                if not (row.data or row.omitted):
                    continue
            row.shorten()
            runs: list[Run] = []
            if row.omitted:
                notice = Run(f"[{format_size(row.omitted)} left out]", _NOTICE)
                runs = [*self.runs(row.head), notice]
            yield Line((*runs, *self.runs(row.data)), row.start, row.time)

    def runs(self, data: bytes) -> list[Run]:
        text = data.decode(errors="surrogateescape")
        if text.isprintable():
            return [Run(text, self.pen)] if text else []
        cells, place = _Cells(self.pen), 0
        for found in _CONTROL.finditer(text):
            cells.write(text[place : found.start()])
            place = found.end()
            if found["cursor"] == "\t":
                cells.tab()
            elif found["zeros"]:
                cells.write(f"[{len(found[0])} NUL bytes]")
            elif command := found["command"] or _COMMANDS.get(found["cursor"]):
                cells.obey(command, found["parameters"] or "")
        cells.write(text[place:])
        self.pen = cells.pen
        return cells.runs()


class _Cells:
    """The characters of one row, each with its pen, and a cursor among them."""

    def __init__(self, pen: Pen) -> None:
        self.pen = pen
        self._characters: list[str] = []
        self._pens: list[Pen] = []
        self._column = self._saved = 0

    def write(self, text: str) -> None:
        if not text:
            return
        if self._column == 0:
            self._erase_from(0)
        start = min(self._column, len(self._characters))
        text = " " * (self._column - start) + text
        self._column = end = start + len(text)
        self._characters[start:end] = text
        self._pens[start:end] = [self.pen] * len(text)

    def tab(self) -> None:
        self.write(" " * (8 - self._column % 8))

    def obey(self, command: str, parameters: str) -> None:
        number = int(parameters) if parameters.isdigit() else 0
        if command == "m":
            self.pen = _changed(self.pen, parameters)
        elif command == "K" and number == 1:
            count = len(self._characters[: self._column + 1])
            self._characters[:count] = " " * count
        elif command == "K":
            self._erase_from(0 if number else self._column)
        elif command == "s":
            self._saved = self._column
        else:
            column, count = self._column, max(number, 1)
            goals = {"G": count - 1, "C": column + count, "D": column - count, "u": self._saved}
            self._column = min(max(goals[command], 0), max(len(self._characters), _FURTHEST))

    def _erase_from(self, column: int) -> None:
        del self._characters[column:], self._pens[column:]

    def runs(self) -> list[Run]:
        text, runs, place = "".join(self._characters).rstrip(" "), [], 0
        for pen, same in groupby(self._pens[: len(text)]):
            end = place + len(list(same))
            runs.append(Run(printable(text[place:end]), pen))
            place = end
        return runs


def _changed(pen: Pen, parameters: str) -> Pen:
    first, _, rest = parameters.partition(";")
    if not first.strip("0"):  # a reset
        return (rest,) if rest else ()
    return (*(earlier for earlier in pen[-_DEEPEST_PEN:] if earlier != parameters), parameters)
