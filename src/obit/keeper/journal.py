"""The record of a job: one JSON event a line, only ever added to. See docs/internals.md."""

from __future__ import annotations

import os

from obit.model.codec import dumps, loads

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Event = dict[str, Any]


class Journal:
    """`fd` is opened for appending. A full disk costs the file its events, but not the listeners.

    What could not be written is kept and tried again with each later event.
    """

    def __init__(self, fd: int, events: list[Event] | None = None) -> None:
        self.fd = fd
        self.events = events or []
        self.listeners: list[Callable[[Event], object]] = []
        self.unwritten = b""

    @classmethod
    def resumed(cls, fd: int) -> Journal:
        """Carry on the journal of a keeper that has died, perhaps in the middle of a line."""
        journal = cls(fd, read_events(fd))
        journal.unwritten = b"\n"
        return journal

    def append(self, *events: Event) -> None:
        self.events.extend(events)
        self.unwritten += "".join([dumps(event) + "\n" for event in events]).encode()
        try:
            while self.unwritten:
                self.unwritten = self.unwritten[os.write(self.fd, self.unwritten) :]
        except OSError:  # the disk is full or failing, and the job must still be kept
            pass
        for listener in tuple(self.listeners):
            for event in events:
                listener(event)


def read_events(fd: int) -> list[Event]:
    """Passes over a line that was cut short."""
    chunks: list[bytes] = []
    offset = 0
    while chunk := os.pread(fd, 1 << 16, offset):
        chunks.append(chunk)
        offset += len(chunk)
    events = []
    for line in b"".join(chunks).splitlines():
        try:
            event = loads(line)
        except ValueError:
            continue
        if isinstance(event, dict) and "event" in event:
            events.append(event)
    return events
