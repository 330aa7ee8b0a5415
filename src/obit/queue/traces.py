"""A resident keeper's journal, which holds its attempts one after another.

Each attempt begins with two events of the queue's own. The daemon writes `assigned` before it hands
the attempt over, and the keeper writes `accepted` before it runs anything. The file is locked for
as long as the keeper, or whoever cleans up after it, could write. So once the lock is free, an
attempt with no `accepted` has never run, and one with no `end` was lost.
"""

from __future__ import annotations

import fcntl

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Event = dict[str, Any]


def attempts(events: list[Event]) -> list[list[Event]]:
    parts: list[list[Event]] = []
    for event in events:
        if event["event"] == "assigned":
            parts.append([])
        if parts:
            parts[-1].append(event)
    return parts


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
