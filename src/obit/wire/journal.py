"""The record of a job: one JSON event a line, only ever added to. See model/events.py."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from typing import Self

from obit.model.events import Event, decode_event
from obit.model.record import Data
from obit.wire.codec import line
from obit.wire.lines import FileReader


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
    def resumed(cls, fd: int) -> Self:
        """Carry on the journal of a keeper that has died, perhaps in the middle of a line."""
        journal = cls(fd, read_events(fd))
        journal.unwritten = b"\n"
        return journal

    def append(self, *events: Event) -> None:
        self.events.extend(events)
        self.unwritten += b"".join([line(vars(event)) for event in events])
        try:
            while self.unwritten:
                self.unwritten = self.unwritten[os.write(self.fd, self.unwritten) :]
        except OSError:  # the disk is full or failing, and the job must still be kept
            pass
        for listener in tuple(self.listeners):
            for event in events:
                listener(event)


def events_in(lines: Iterable[Data]) -> list[Event]:
    return [decode_event(data) for data in lines if "event" in data]


def read_events(fd: int) -> list[Event]:
    """All of a journal's events. A line that was cut short is passed over."""
    return events_in(FileReader().read(fd))
