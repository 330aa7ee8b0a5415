"""The one reader of JSON lines, for sockets and files alike."""

import os
from typing import Any

from obit.model.record import Data
from obit.wire.codec import loads

_CHUNK = 1 << 17


class LineReader:
    """Takes bytes as they arrive, and gives a JSON object for each line that is complete."""

    def __init__(self) -> None:
        self._partial = bytearray()

    @property
    def unfinished(self) -> int:
        """The length so far of a line whose end has yet to come."""
        return len(self._partial)

    def feed(self, data: bytes) -> list[Data | None]:
        """None stands for a line that is not a JSON object. Blank lines are passed over."""
        whole, newline, rest = data.rpartition(b"\n")
        if not newline:
            self._partial += rest
            return []
        lines = [line for line in b"".join((self._partial, whole)).split(b"\n") if line.strip()]
        self._partial[:] = rest
        return self.decoded(lines)

    def decoded(self, lines: list[bytes]) -> list[Data | None]:
        # One call of the parser for them all is several times as quick as one for each.
        values = _parsed(b"[%b]" % b",".join(lines))
        if values is None or len(values) != len(lines):
            values = map(_parsed, lines)
        return [value if isinstance(value, dict) else None for value in values]


def _parsed(text: bytes) -> Any:
    try:
        return loads(text)
    except ValueError:
        return None


class FileReader:
    """Follows a file of JSON lines as it grows, and gives each line once."""

    def __init__(self) -> None:
        self.offset = 0
        self.damaged = 0  # how many lines were passed over, such as one that a power cut tore
        self.torn = False  # the file ended within a line, when it was last read

    def read(self, fd: int, continuation: bytes = b"") -> list[Data]:
        """`continuation` is what the writer could not add to the file, for want of space."""
        return [value for value in self.read_all(fd, continuation) if value is not None]

    def read_all(self, fd: int, continuation: bytes = b"") -> list[Data | None]:
        """The same, with None in the place of each damaged line."""
        lines, found, end = LineReader(), [], self.offset
        while chunk := os.pread(fd, _CHUNK, end):
            found += lines.feed(chunk)
            end += len(chunk)
        self.offset = end - lines.unfinished
        found += lines.feed(continuation)
        self.damaged += found.count(None)
        self.torn = bool(lines.unfinished)
        return found
