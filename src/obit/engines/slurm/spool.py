"""The folder that the daemon shares with the nodes, one for each call of sbatch.

    job.sh          what Slurm runs
    batch.json      the assignments, by their place in Slurm's array
    N.claim         a symbolic link, made by whoever comes first: the daemon, to "recalled",
                    or the node, to JOB:RESTARTS:RANDOM with Slurm's id and count
    N.journal       the keeper's
    N.requests      from the daemon to the keeper, and N.replies back
    N.L.plan        a launch over several nodes, with N.L.requests, and N.L.K.part from node K

Each file has one writer and only grows. None is locked, and any may appear late. symlink(2) is
atomic on NFS too, so an attempt runs at most once, however often Slurm starts its script.
"""

from __future__ import annotations

import os
import time
from typing import Literal, TypeVar

from obit.model.errors import ObitError
from obit.model.events import Ended, Event, last
from obit.model.record import Data, Record
from obit.wire.codec import line, loads
from obit.wire.journal import events_in
from obit.wire.lines import LineReader

FORMAT = 1
RECALLED = "recalled"


class Document(Record):
    """A file that is written whole, once."""

    format: int


D = TypeVar("D", bound=Document)


class Assignments(Document):
    """batch.json. An Assignment's fields are those in `common`, with its `own` laid over them."""

    common: dict[str, object]
    own: dict[str, dict[str, object]]  # by place


class AllocationEnd(Record):
    """The one line in N.requests that is not for the keeper itself."""

    op: Literal["allocation"]
    end: float  # a Unix time; 0 is never
    seq: str = ""


def claim(stem: str, who: str) -> bool:
    try:
        os.symlink(who, stem + ".claim")
    except FileExistsError:
        return claimant(stem) == who  # NFS may have sent the request twice
    return True


def claimant(stem: str) -> str | None:
    try:
        return os.readlink(stem + ".claim")
    except OSError:  # there is none yet, or none that can be seen from here
        return None


def append(path: str, message: Record) -> None:
    """Closing a file is what sends it to an NFS server."""
    with open(path, "ab") as file:
        file.write(line(message))


def await_document(kind: type[D], path: str, patience: float) -> D:
    """Read a file that may take a while to appear on this machine. Raises ObitError."""
    deadline = time.monotonic() + patience
    while True:
        try:
            os.listdir(os.path.dirname(path))  # makes an NFS client forget that it was missing
            with open(path, "rb") as file:
                data = loads(file.read())
        except (OSError, ValueError):  # it has yet to arrive
            if time.monotonic() > deadline:
                raise ObitError(
                    f"{path} cannot be read on {os.uname().nodename}; set folder under [slurm] in"
                    " config.toml to one that the nodes share"
                ) from None
            time.sleep(0.2)
        else:
            if Document.from_data(data).format != FORMAT:
                raise ObitError(f"{path} was written by a later release of obit")
            return kind.from_data(data)


class Tail:
    """Follows a file of JSON lines that another machine is writing."""

    def __init__(self, path: str) -> None:
        self.path, self._offset = path, 0

    def read(self) -> list[Data]:
        """Returns the lines that are new. NFS looks for news only when a file is opened."""
        try:
            with open(self.path, "rb") as file:
                file.seek(self._offset)
                data = file.read()
        except OSError:  # it has yet to appear, or the server is away
            return []
        data = data.partition(b"\0")[0]  # NFS shows what has yet to arrive as zeros
        reader = LineReader()
        lines = reader.feed(data)
        self._offset += len(data) - reader.unfinished
        return [value for value in lines if value is not None]


class RemoteJournal:
    """The events of a keeper on another machine, as far as they have been read."""

    def __init__(self, path: str) -> None:
        self._tail = Tail(path)
        self.events: list[Event] = []

    def read(self) -> list[Event]:
        """Returns the events that are new."""
        new = events_in(self._tail.read())
        self.events += new
        return new

    @property
    def ended(self) -> bool:
        return last(Ended, self.events[-3:]) is not None
