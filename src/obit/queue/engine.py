"""The interface between the queue and an engine, which is what runs its attempts.

The queue calls an `Engine`, and the engine calls back a `Listener`. Attempts are named by their
task's id, since a task has one at a time. No method may block.

An engine keeps a record on disk of each attempt that it is given, so that after a crash the next
daemon can tell whether the attempt ran. It deletes a record only once the queue has stored the
attempt's ending.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from importlib import import_module
from types import ModuleType
from typing import Protocol

from obit.keeper.protocol import Reply
from obit.model.assignment import Assignment
from obit.model.reasons import Kind
from obit.model.report import Report
from obit.model.stop import Audience, StopRequest

Answer = Callable[[Reply], None]  # is given the keeper's reply
SILENT = 2.0  # seconds after which a keeper that has not answered is named to the user
PREFETCH_SECONDS = 0.2  # for how long an engine starts prefetched tasks, and so the daemon's lag


def engine_module(name: str, part: str = "engine") -> ModuleType:
    """Engines are plug-ins: they import the queue, and the queue loads each by its name."""
    return import_module(f"obit.engines.{name}.{part}")


class Listener(Protocol):
    """What an engine tells the queue. The `found` methods are for `Engine.adopt`."""

    def found(
        self, id: str, attempt: int, started: float | None, gpus: Sequence[int] | None
    ) -> bool:
        """This attempt may have run. Returns False if the queue has stored its ending already.

        `started` and `gpus` are None if a damaged record has lost them.
        """

    def found_unrun(self, id: str, attempt: int) -> None:
        """This attempt was about to be started, and it is certain that none of it ran."""

    def found_waiting(self, id: str, attempt: int) -> bool:
        """This attempt was given to a cluster. Returns False if the queue no longer wants it."""

    def began(self, id: str, started: float) -> None:
        """A cluster has found room for the attempt, and it is running."""

    def prefetched_began(self, id: str, started: float) -> None:
        """A prefetched task has started, in the room of the attempt whose ending is told next."""

    def prefetched_returned(self, ids: Collection[str]) -> None:
        """These prefetched tasks have not been started, and the engine will not start them."""

    def stopping(self, id: str, reason: Kind | None) -> None:
        """The attempt's stop has begun."""

    def ended(self, id: str, report: Report) -> None:
        """No process of the attempt is left."""

    def never_started(self, id: str, cause: str) -> None:
        """It is certain that nothing of the attempt has run, or ever will. The task waits."""

    def commit_soon(self) -> None:
        """The engine has records to delete, and asks for a commit and a call of `recorded`."""


class Engine(Protocol):
    saw_damage: bool  # `adopt` found a damaged record, so a task that is `queued` may have run

    def adopt(self) -> None:
        """Tell the listener of every attempt that earlier daemons handed over, and follow it."""

    def start(self, assignment: Assignment, prefetched: Sequence[Assignment] = ()) -> None:
        """Run the attempt. Its record must be on disk before any of it runs.

        The engine may run the `prefetched` tasks after it, in turn, without asking the queue. Only
        the local engine is given any.
        """

    def stop(self, id: str, request: StopRequest) -> None: ...

    def signal(self, id: str, signal: int, to: Audience | None, answer: Answer) -> None: ...

    def update(self, id: str, time: float, answer: Answer) -> None:
        """Set the time limit, counted from the attempt's start."""

    def report(self, id: str) -> Report | None:
        """The report so far. None if the attempt has written nothing yet."""

    def silent_keepers(self) -> list[str]:
        """Words about each keeper that has left a request unanswered for `SILENT` seconds."""

    def recorded(self) -> None:
        """All that the listener was told is in the database, so ended attempts' records can go."""


class Local(Engine, Protocol):
    """The engine of this machine. The queue calls `reserve`, stores the task as running, and then
    calls `start`.
    """

    def reserve(self, id: str, attempt: int, gpus: tuple[int, ...]) -> str | None:
        """Find the attempt a worker, and write its record. Returns the obstacle, if that fails."""

    def cancel(self, id: str) -> None:
        """Undo `reserve`, since the task could not be stored as running."""

    def keeper(self, id: str) -> int | None:
        """The pid of a running attempt's keeper, from which all its processes descend."""

    def withdraw_prefetched(self) -> None:
        """By its return, the listener knows of each prefetched task whether it has begun."""


class Cluster(Engine, Protocol):
    """An engine with a scheduler of its own. A task that it is given stays queued until `began`.

    `obit.engines.NAME.engine.engine()` makes one, and its records are in `OBIT_HOME/NAME`.
    """

    def recall(self, id: str) -> bool:
        """Take back an attempt. False if it is too late, and the listener knows that it began."""

    def is_submitting(self, id: str) -> bool:
        """True if the cluster has yet to take or reject the attempt, and is likely to soon."""

    def obstacle(self, id: str) -> str:
        """Why the attempt has not begun, in words."""

    def host(self, id: str) -> str | None: ...
