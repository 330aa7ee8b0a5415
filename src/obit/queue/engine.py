"""What the queue asks of whatever runs its attempts, and what it is told in return.

Attempts are named by their task's id, since a task has one at a time. No method may block.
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
    def found(
        self, id: str, attempt: int, started: float | None, gpus: Sequence[int] | None
    ) -> bool:
        """An earlier daemon handed this attempt over. False if the queue knows how it ended.

        What a damaged journal no longer says is None.
        """

    def found_unrun(self, id: str, attempt: int) -> None:
        """An earlier daemon was about to hand it over, and it is certain that nothing has run."""

    def found_waiting(self, id: str, attempt: int) -> bool:
        """The same, from a cluster, where it may have yet to begin."""

    def began(self, id: str, started: float) -> None:
        """A cluster has found room for it."""

    def followed(self, offered: str, started: float) -> None:
        """An offered task has taken over the room of the one whose ending is told next."""

    def declined(self, offered: Collection[str]) -> None: ...

    def stopping(self, id: str, reason: Kind | None) -> None: ...

    def ended(self, id: str, report: Report) -> None:
        """Its tree is empty."""

    def never_started(self, id: str, cause: str) -> None:
        """It is certain that nothing of the attempt has run, or ever will. The task waits."""

    def tidy(self) -> None:
        """The engine has traces to drop, and asks for a call of `recorded`."""


class Engine(Protocol):
    saw_damage: bool  # `adopt` found a damaged trace, so a task that is `queued` may have run

    def adopt(self) -> None:
        """Tell the listener of every attempt that earlier daemons handed over, and follow it."""

    def start(
        self, assignment: Assignment, gpus: tuple[int, ...], offer: Sequence[Assignment]
    ) -> None:
        """Before anything runs, there must be a trace by which `adopt` finds the attempt.

        `offer` holds very short tasks that may follow it in its room without a word from the
        queue. An engine that has no use for them calls `declined` at once.
        """

    def withdraw_prefetched(self) -> None:
        """Before it returns, every task on offer has `followed` or been `declined`."""

    def stop(self, id: str, request: StopRequest) -> None: ...

    def signal(self, id: str, signal: int, to: Audience | None, answer: Answer) -> None: ...

    def update(self, id: str, time: float, answer: Answer) -> None:
        """Set the time limit, counted from the attempt's start."""

    def report(self, id: str) -> Report | None:
        """As it stands. None if the attempt has said nothing yet."""

    def silent_keepers(self) -> list[str]:
        """Words about each keeper that has left a request unanswered for `SILENT` seconds."""

    def recorded(self) -> None:
        """Everything that the listener was told is on disk, so its traces can go."""


class Local(Engine, Protocol):
    """The engine of this machine, whose tasks are stored as running before they start."""

    def reserve(self, id: str, attempt: int, gpus: tuple[int, ...]) -> str | None:
        """Before that: find it a keeper and leave its trace, or else say why it cannot start."""

    def cancel(self, id: str) -> None:
        """In place of `start`, after `reserve`."""


class Cluster(Engine, Protocol):
    """An engine with a scheduler of its own. A task that it is given stays queued until `began`.

    It is the `engine` of the module `obit.engines.NAME.engine`, with traces in `OBIT_HOME/NAME`.
    """

    def recall(self, id: str) -> bool:
        """True if the attempt will never run. Otherwise the listener has been told of it."""

    def is_submitting(self, id: str) -> bool:
        """Whether the cluster has yet to take or reject it, and can be expected to soon."""

    def obstacle(self, id: str) -> str:
        """Why it has not begun."""

    def host(self, id: str) -> str | None: ...
