"""A resident keeper's journal, which holds its attempts one after another.

Each attempt begins with two events of the queue's own: `assigned`, and then `accepted`, which the
keeper writes before it runs anything. The file is locked for as long as the keeper, or whoever
cleans up after it, could write. So once the lock is free, an attempt with no `accepted` has never
run, and one with no `end` was lost.

The daemon writes `assigned` before it hands an attempt over. With it may go an *offer* of more,
for the keeper to take by itself. The keeper then writes `assigned`, and only afterwards looks
whether the offer has been withdrawn or the daemon has died. A daemon withdraws it, or dies, and
only afterwards is the journal read. So whatever the reader does not see there will never run.
"""

from __future__ import annotations

import fcntl
import os

from obit.model import fold
from obit.model.codec import dumps, loads

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Event = dict[str, Any]


def write(fd: int, event: Event) -> None:
    """Raises OSError, where a Journal would carry on without the disk."""
    line = (dumps(event) + "\n").encode()
    while line:
        line = line[os.write(fd, line) :]


class Reader:
    """Gives each event once."""

    def __init__(self, fd: int) -> None:
        self.fd, self.offset = fd, 0

    def read(self, unwritten: str = "") -> list[Event]:
        """`unwritten` is the rest, from a keeper that found the disk full."""
        data = b""
        while chunk := os.pread(self.fd, max(1 << 17, len(data)), self.offset + len(data)):
            data += chunk
        self.offset += data.rfind(b"\n") + 1
        lines = (data.decode("latin-1") + unwritten).split("\n")[:-1]
        values = _parsed(f"[{','.join(lines)}]") or map(_parsed, lines)
        return [value for value in values if isinstance(value, dict) and "event" in value]


def _parsed(text: str) -> Any:
    try:
        return loads(text)
    except ValueError:  # a death or a power cut tore a line
        return None


def attempts(events: list[Event]) -> list[list[Event]]:
    return fold.attempts(events, first="assigned")


def last_attempt(events: list[Event]) -> list[Event]:
    return (attempts(events) or [[]])[-1]


def find(events: list[Event], kind: str) -> Event | None:
    return next((event for event in events if event["event"] == kind), None)


def is_locked(fd: int) -> bool:
    try:
        fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    fcntl.flock(fd, fcntl.LOCK_UN)
    return False
