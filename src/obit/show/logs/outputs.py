"""Where `obit logs` prints: what the two kinds of output share, and the one that gives bytes."""

from __future__ import annotations

import re
import time
from typing import BinaryIO, Protocol

from obit.show.logs.follower import Piece
from obit.show.logs.open_log import BLOCK, OpenLog
from obit.show.logs.tail import tail_of_bytes

_LINES = re.compile(rb"[^\n]*\n|[^\n]+")


class Output(Protocol):
    def tail(self, log: OpenLog, first: int, end: int, lines: int) -> tuple[int, int]:
        """The offset of the last `lines` between two offsets, and how many lines were found."""

    def begin(self, heading: str) -> None:
        """What follows is from another file or attempt."""

    def write(self, piece: Piece) -> None: ...

    def end_line(self) -> None:
        """An attempt's output is complete."""

    def flush(self) -> None: ...


def stamp(unix: float | None) -> str:
    """What --timestamps puts before a line: UTC, to the tenth of a second that is known."""
    if unix is None:
        return ""
    return time.strftime(f"%Y-%m-%dT%H:%M:%S.{int(unix % 1 * 10)}Z ", time.gmtime(unix))


class ByteOutput:
    """Gives the job's bytes. Unless it is `raw`, it ends an attempt's unfinished last line."""

    def __init__(self, stream: BinaryIO, raw: bool) -> None:
        self._stream, self._raw = stream, raw
        self._mid_line = False

    def tail(self, log: OpenLog, first: int, end: int, lines: int) -> tuple[int, int]:
        return tail_of_bytes(log, first, end, lines)

    def begin(self, heading: str) -> None:
        pass

    def write(self, piece: Piece) -> None:
        data, prefix = piece.data, stamp(piece.time).encode()
        if data and prefix:
            data = (b"" if self._mid_line else prefix) + prefix.join(_LINES.findall(data))
        self._stream.write(data)
        for done in range(0, piece.zeros, BLOCK):
            self._stream.write(bytes(min(piece.zeros - done, BLOCK)))
        self._mid_line = not data.endswith(b"\n")

    def end_line(self) -> None:
        if self._mid_line and not self._raw:
            self.write(Piece(b"\n"))

    def flush(self) -> None:
        self._stream.flush()
