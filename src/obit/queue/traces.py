"""A resident keeper's journal, which holds its attempts one after another.

Each attempt begins with two events of the queue's own: `assigned`, and then `accepted`, which the
keeper writes before it runs anything. The file is locked for as long as the keeper, or whoever
cleans up after it, could write. So once the lock is free, an attempt with no `accepted` has never
run, and one with no `end` was lost.

The daemon writes `assigned` before it stores the task as running. So a running task with no
`assigned` has lost its journal, and may have run. With the attempt may go an *offer* of more, for
the keeper to take by itself. The keeper then writes `assigned`, and only afterwards looks whether
the offer has been withdrawn or the daemon has died. A daemon withdraws it, or dies, and only
afterwards is the journal read. So whatever the reader does not see in a sound journal will never
run.

A damaged attempt is written again from its keeper's memory, after a `retold` event. The daemon
passes a stop to a rescuer as a `stop-asked` event.
"""

from __future__ import annotations

import fcntl
import os
from collections.abc import Iterable, Iterator
from math import inf
from typing import Any

from obit.model import fold
from obit.model.reasons import Kind, Source
from obit.queue.protocol import is_id
from obit.wire.codec import dumps, loads

Event = dict[str, Any]

DAMAGED = "damaged"  # what a Reader gives in place of a line that it cannot read
STOP_ASKED = "stop-asked"
UNKNOWN_ENDING = "its journal is missing or damaged, so how it ended is unknown"
# What the queue relies on in the events that say whose attempt follows.
_FIELDS: dict[str, dict[str, type]] = {
    "assigned": {"attempt": int, "gpus": list, "time": float, "boot": str, "order": float},
    "job": {"attempt": int, "keeper": dict, "rules": dict},
}


def write(fd: int, event: Event) -> None:
    """Raises OSError, where a Journal would carry on without the disk."""
    line = lines([event]).encode()
    while line:
        line = line[os.write(fd, line) :]


def lines(events: Iterable[Event]) -> str:
    return "".join(dumps(event) + "\n" for event in events)


def retelling(events: Iterable[Event]) -> str:
    """A keeper's events, to follow whatever the journal holds, which may end within a line."""
    return "\n" + lines([{"event": "retold"}, *events])


class Reader:
    """Gives each event once. An attempt that has lost its `assigned` is given another."""

    def __init__(self, fd: int) -> None:
        self.fd, self.offset = fd, 0
        self.damaged = False
        self.torn = False  # the file ends within a line
        self._awaited: tuple[str, int] | None = None  # the attempt whose `job` event is next

    def read(self, unwritten: str = "") -> list[Event]:
        """`unwritten` is the rest, from a keeper that could not rely on the file."""
        data = b""
        while chunk := os.pread(self.fd, max(1 << 17, len(data)), self.offset + len(data)):
            data += chunk
        self.offset += data.rfind(b"\n") + 1
        # JSON allows no NUL, so a line with a stray byte is refused even if that is in a string.
        text = data.decode(errors="replace").replace("\ufffd", "\0")
        *whole, rest = (text + unwritten).split("\n")
        self.torn = bool(rest)
        values = _parsed(f"[{','.join(whole)}]") or map(_parsed, filter(None, whole))
        return list(self._events(values))

    def _events(self, values: Iterable[Any]) -> Iterator[Event]:
        for event in values:
            if not _is_sound(event):
                self.damaged = True
                yield {"event": DAMAGED, "at": None}
                continue
            if event["event"] == "retold":
                self.damaged, self._awaited = True, None
                continue
            if event["event"] == "assigned":
                self._awaited = event["id"], event["attempt"]
            elif event["event"] == "job":
                awaited, self._awaited = self._awaited, None
                if awaited != (event["id"], event["attempt"]):
                    self.damaged = True
                    yield assigned_again(event["id"], event["attempt"])
            event.setdefault("at", None)
            yield event


def assigned_again(id: str, attempt: int) -> Event:
    unknown = dict.fromkeys(("gpus", "time", "boot"))
    return {"event": "assigned", "id": id, "attempt": attempt, "order": inf, **unknown}


def _is_sound(event: Any) -> bool:
    if not isinstance(event, dict) or not isinstance(event.get("event"), str):
        return False
    if (fields := _FIELDS.get(event["event"])) is None:
        return True
    return (
        is_id(event.get("id"))
        and all(isinstance(event.get(name), kind) for name, kind in fields.items())
        and ("keeper" not in fields or {"pid", "start", "address"} <= event["keeper"].keys())
    )


def _parsed(text: str) -> Any:
    try:
        return loads(text)
    except ValueError:  # a death or a power cut tore a line, or it is garbled
        return None


def attempts(events: list[Event]) -> list[list[Event]]:
    return fold.attempts(events, first="assigned")


def last_attempt(events: list[Event]) -> list[Event]:
    return (attempts(events) or [[]])[-1]


def find(events: list[Event], kind: str) -> Event | None:
    return next((event for event in events if event["event"] == kind), None)


def may_have_run(attempt: list[Event]) -> bool:
    """Anything after its `assigned` shows that, even what cannot be read."""
    later = {event["event"] for event in attempt[1:]} - {STOP_ASKED}
    return bool(later) and "declined" not in later


def stop_reason(event: Event) -> str | None:
    """The reason for a stop, if the event gives one."""
    if event["event"] == "reason" and isinstance(kind := event.get("kind"), str):
        return None if Kind.read(kind).source is Source.JOB else kind
    return None


def is_locked(fd: int) -> bool:
    try:
        fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    fcntl.flock(fd, fcntl.LOCK_UN)
    return False
