"""A window on a log. It costs the same whatever the log's size."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass

from obit.model.text import printable
from obit.model.units import format_size

WINDOW = 32 << 10
_REST_OF_A_LINE = 4 << 10
_HOLE = re.compile("\0{8,}")


@dataclass(frozen=True)
class Window:
    files: tuple[str, ...] = ()
    file: int = 0
    start: int = 0
    end: int = 0
    size: int = 0
    lines: tuple[str, ...] = ()

    @property
    def earlier(self) -> int | None:
        """The `end` to ask for, for the window before this one."""
        return self.start or None

    @property
    def later(self) -> int | None:
        """Likewise for the next. None stands for the log's end, wherever that is by then."""
        return self.end + WINDOW if self.end + WINDOW < self.size else None

    @property
    def place(self) -> str:
        whole = format_size(self.size)
        if self.end < self.size:
            return f"from byte {self.start:,} of {whole}"
        return f"the last {format_size(self.end - self.start)} of {whole}" if self.start else whole


def read_window(paths: list[str], file: int, end: int | None) -> Window:
    """The lines up to the byte `end` of one of `paths`. Only a very long line is cut in two."""
    if not paths:
        return Window()
    file %= len(paths)
    with open(paths[file], "rb") as log:
        size = log.seek(0, os.SEEK_END)
        end = size if end is None else min(end, size)
        start = log.seek(max(end - WINDOW - _REST_OF_A_LINE, 0))
        data = log.read(end - start)
        if not data.endswith(b"\n"):
            data += log.readline(min(size - end, _REST_OF_A_LINE))
    if start:
        cut = data.rfind(b"\n", 0, _REST_OF_A_LINE) + 1 or _REST_OF_A_LINE
        start, data = start + cut, data[cut:]
    lines = data.decode(errors="surrogateescape").removesuffix("\n").split("\n") if data else []
    names = tuple(map(printable, paths))
    return Window(names, file, start, start + len(data), size, tuple(map(_shown, lines)))


def _shown(line: str) -> str:
    """A progress bar redraws itself after a carriage return, so only its last state is kept."""
    line = line.rstrip("\r").rpartition("\r")[2]
    return printable(_HOLE.sub(lambda hole: f"[{len(hole[0])} NUL bytes]", line).expandtabs())
