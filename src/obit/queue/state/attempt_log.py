"""A worker's journal, which holds its attempts one after another.

Each attempt begins with two events of the queue's own: `Assigned`, and then `Accepted`, which the
worker writes before it runs anything. The file is locked for as long as the worker, or the rescuer
that cleans up after it, could write. So once the lock is free, an attempt with no `Accepted` has
never run, and one with no `Ended` was lost.

The daemon writes `Assigned` before it stores the task as running. So a running task with no
`Assigned` has lost its journal, and may have run.

An attempt may come with prefetched tasks, which the worker starts by itself. For each, the worker
first writes `Assigned`, and then checks that they have not been withdrawn and that the daemon is
alive. The daemon first withdraws them, or dies, and only then is the journal read.
So a task that the reader does not find in a sound journal will never run.
"""

import fcntl
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from obit.model import fold
from obit.model.errors import BadField
from obit.model.events import Event, Opened, ReasonGiven
from obit.model.reasons import Kind, Source
from obit.model.record import Data
from obit.model.report import FORMAT
from obit.model.spec import JobSpec
from obit.model.stop import StopRequest
from obit.queue.protocol import is_id
from obit.wire.codec import line
from obit.wire.lines import FileReader

E = TypeVar("E", bound=Event)

UNKNOWN_ENDING = "its journal is missing or damaged, so how it ended is unknown"


class Assigned(Event, tag="assigned"):
    """The fields after `attempt` are None in one that a Reader has made up for a lost line."""

    id: str
    attempt: int
    gpus: tuple[int, ...] | None = None
    time: float | None = None  # Unix time
    boot: str | None = None  # the kernel's boot id
    order: float | None = None  # the monotonic clock


class Accepted(Event, tag="accepted"):
    """The worker is about to run the attempt."""


class Declined(Event, tag="declined"):
    """The worker found its prefetched tasks withdrawn, and will not run the attempt."""


class Rewritten(Event, tag="retold"):
    """The journal was damaged, and the attempt's events follow again from the worker's memory."""


class StopForRescuer(Event, StopRequest, tag="stop-asked"):
    """The daemon's way to pass a stop to a rescuer, which has no socket."""

    deadline: float | None = None  # for SIGKILL, on the monotonic clock


class Unreadable(Event, tag="damaged"):
    """What a Reader gives in place of a line that it cannot read. It is never written."""


def write(fd: int, event: Event) -> None:
    """Raises OSError, where a Journal would carry on without the disk."""
    data = line(vars(event))
    while data:
        data = data[os.write(fd, data) :]


def lines(events: Iterable[Event]) -> bytes:
    return b"".join([line(vars(event)) for event in events])


def rewritten(events: Iterable[Event]) -> bytes:
    """Lines that repeat an attempt's events. They may be added to a file that ends in mid-line."""
    return b"\n" + lines([Rewritten(), *events])


class Reader:
    """Gives each event once. An attempt that has lost its `Assigned` is given another."""

    def __init__(self, fd: int) -> None:
        self.fd, self.file = fd, FileReader()
        self.damaged = False
        self._awaited: tuple[str, int] | None = None  # the attempt whose `Opened` is next

    def read(self, unwritten: bytes = b"") -> list[Event]:
        """`unwritten` is the rest, from a worker that could not write it to the file."""
        return list(self._events(self.file.read_all(self.fd, unwritten)))

    def _events(self, values: Iterable[Data | None]) -> Iterator[Event]:
        for data in values:
            event = _decoded(data)
            if opened := event if isinstance(event, Opened) else not event and _salvaged(data):
                awaited, self._awaited = self._awaited, None
                if awaited != (opened.id, opened.attempt):
                    self.damaged = True
                    yield Assigned(id=opened.id, attempt=opened.attempt)
                yield opened
            if event is None:
                self.damaged = True
                yield Unreadable()
            elif isinstance(event, Rewritten):
                self.damaged, self._awaited = True, None
            elif event is not opened:
                if isinstance(event, Assigned):
                    self._awaited = event.id, event.attempt
                yield event


def _decoded(data: Data | None) -> Event | None:
    """None for a line that was torn by a death or a power cut, or is garbled."""
    if data is None or not isinstance(data.get("event"), str):
        return None
    try:
        event = Event.from_data(data if "at" in data else {**data, "at": None})
    except BadField:
        return None
    if isinstance(event, Assigned) and None in (event.gpus, event.time, event.boot, event.order):
        return None
    return None if isinstance(event, Assigned | Opened) and not is_id(event.id) else event


def _salvaged(data: Data | None) -> Opened | None:
    """From a garbled `Opened`, the keeper's address, by which the job's processes are found."""
    if data is None or data.get("event") != "job":
        return None
    kept = {key: data.get(key) for key in ("event", "id", "attempt", "keeper")}
    spec = JobSpec()
    blank = {"format": FORMAT, "name": "", "host": "", "steps": [], "final": [], "limits": {}}
    event = _decoded({**kept, **blank, "grace": spec.grace, "rules": vars(spec.stop_rules())})
    return event if isinstance(event, Opened) else None


def attempts(events: Sequence[Event]) -> list[list[Event]]:
    """Each begins with its `Assigned`."""
    return fold.attempts(events, first=Assigned)


def last_attempt(events: Sequence[Event]) -> list[Event]:
    return (attempts(events) or [[]])[-1]


def first(kind: type[E], events: Iterable[Event]) -> E | None:
    for event in events:
        if isinstance(event, kind):
            return event
    return None


def assigned(attempt: Sequence[Event]) -> Assigned:
    assert isinstance(attempt[0], Assigned)
    return attempt[0]


def may_have_run(attempt: Sequence[Event]) -> bool:
    """True if any line follows its `Assigned`, even an unreadable one, and it was not declined."""
    later = {type(event) for event in attempt[1:]} - {StopForRescuer}
    return bool(later) and Declined not in later


def stop_reason(event: Event) -> Kind | None:
    """The reason for a stop, if the event gives one."""
    if isinstance(event, ReasonGiven) and event.kind.source is not Source.JOB:
        return event.kind
    return None


def is_locked(fd: int) -> bool:
    try:
        fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    fcntl.flock(fd, fcntl.LOCK_UN)
    return False
