"""Copies logs to standard output."""

import os
from collections.abc import Iterable
from typing import BinaryIO

_BLOCK = 1 << 16


class Reader:
    """Copies what is new in some files, each time that it is asked."""

    def __init__(self, output: BinaryIO, last_lines: int | None = None) -> None:
        self._output, self._last_lines = output, last_lines
        self._offsets: dict[str, int] = {}

    def copy(self, paths: Iterable[str]) -> None:
        for path in paths:
            with open(path, "rb") as file:
                size = file.seek(0, os.SEEK_END)
                offset = self._offsets.get(path, 0)
                if self._last_lines is not None:
                    offset = _start_of_last_lines(file, size, self._last_lines)
                file.seek(offset if offset <= size else 0)  # it was rotated, or written afresh
                while file.tell() < size and (block := file.read(_BLOCK)):
                    self._output.write(block)
                self._offsets[path] = file.tell()
        self._last_lines = None
        self._output.flush()


def _start_of_last_lines(file: BinaryIO, size: int, lines: int) -> int:
    if lines == 0:
        return size
    end = size - 1  # the newline that ends the file begins no line
    while end > 0:
        start = file.seek(max(end - _BLOCK, 0))
        block = file.read(end - start)
        if (count := block.count(b"\n")) >= lines:
            return start + len(block.rsplit(b"\n", lines)[0]) + 1
        lines, end = lines - count, start
    return 0
