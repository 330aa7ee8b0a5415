"""Writes one attempt's events to a journal, timed from the attempt's start."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from typing import Any

from obit.keeper.context import Context
from obit.model import events
from obit.model.cause import Watching
from obit.model.events import Event
from obit.model.origin import Origin
from obit.model.reasons import Kind
from obit.model.report import FORMAT
from obit.model.settings import LIMITS
from obit.model.stop import StopRequest
from obit.wire.journal import Journal

_TICKS = 10_000  # in a second, on an attempt's clock
_NUMERIC_LIMITS = [option.name for option in LIMITS if float in option.syntax.types]


class Log:
    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self.events: list[Event] = []  # of this attempt alone, as are the next two
        self.reasons: list[Kind] = []
        self.listeners: list[Callable[[Event], object]] = []
        self.started: float | None = None  # on the monotonic clock
        self.closed = False  # the attempt has ended, and the journal may be the next one's

    def at(self) -> float | None:
        if self.started is None:
            return None
        return round((time.monotonic() - self.started) * _TICKS) / _TICKS

    def write(self, *untimed: Event) -> None:
        """Those that have no `at` get the same one."""
        at = self.at()
        timed = [event.stamped(at) for event in untimed]
        self.events += timed
        self.journal.append(*timed)
        for listener in self.listeners:
            for event in timed:
                listener(event)

    def open(self, context: Context, keeper: events.KeeperIdentity) -> None:
        """Write the attempt's first event."""
        assignment, spec, own_steps = context.assignment, context.spec, context.own_steps
        opened = events.Opened(
            format=FORMAT,
            id=assignment.id,
            name=context.shown(spec.title),
            attempt=assignment.attempt,
            host=assignment.values.get("host") or os.uname().nodename,
            submitted_at=assignment.submitted_at,
            command=tuple(map(context.shown, own_steps[0].argv)) if len(own_steps) == 1 else None,
            steps=tuple([step.name for step in spec.steps]),
            final=tuple([step.name for step in spec.steps if step.final]),
            grace=spec.grace,
            limits={n: limit for n in _NUMERIC_LIMITS if (limit := getattr(spec, n)) is not None},
            rules=spec.stop_rules(),
            keeper=keeper,
            folder=context.shown_folder(),
        )
        self.write(opened)

    def start(
        self, cgroup: str | None, private_folder: str | None, watching: Watching, origin: Origin
    ) -> float:
        """Start the attempt's clock. Returns the Unix time of that moment."""
        now, self.started = time.time(), time.monotonic()
        started = events.Started(
            time=now,
            clock=self.started,
            enforcement="cgroup" if cgroup else "proc",
            cgroup=cgroup,
            private_folder=private_folder,
            watching=watching,
            origin=origin,
        )
        self.write(started)
        return now

    def close(self, end: events.Ended) -> None:
        self.closed = True
        self.write(end)
        self.listeners = []

    def note(self, message: str) -> None:
        """Something that the user should hear at once."""
        self.write(events.Note(message=message))

    def reason(self, request: StopRequest, at: float | None = None) -> None:
        """`at` is when it arose, if that was earlier."""
        if request.reason is Kind.NODE_SHUTDOWN and request.reason in self.reasons:
            return  # systemd and the queue may each tell of it
        self.reasons.append(request.reason)
        details = {
            "at": at,
            "signal": request.asked_by,
            "sender": request.sender,
            "from_terminal": request.from_terminal or None,
            "limit": request.limit,
            "then": request.next_action,
        }
        given: dict[str, Any] = {k: v for k, v in details.items() if v is not None}
        self.write(events.ReasonGiven(kind=request.reason, message=request.message or "", **given))
