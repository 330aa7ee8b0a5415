"""Writes one attempt's events, timed from its start."""

from __future__ import annotations

import os
import time

from obit.keeper.context import Context
from obit.model.reasons import Kind
from obit.model.report import FORMAT, Reason

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from obit.keeper.assignment import Assignment
    from obit.keeper.journal import Journal
    from obit.model.spec import JobSpec

_LIMITS = (
    *("time", "cpu_time", "memory", "soft_memory", "disk", "processes"),
    *("start_timeout", "idle_timeout"),
)


def rule_fields(spec: JobSpec) -> dict[str, Any]:
    """Those of `decide.stop.Rules`."""
    return {name: getattr(spec, name) for name in ("grace", "signal", "scope", "hold_back")}


class Log:
    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self.started: float | None = None  # on the monotonic clock
        self.reasons: list[Reason] = []
        self.closed = False  # the attempt has ended, and the journal may be the next one's

    def at(self) -> float | None:
        return None if self.started is None else round(time.monotonic() - self.started, 4)

    def write(self, event: str, **fields: Any) -> None:
        self.journal.append({"at": self.at(), "event": event, **fields})

    def open(self, assignment: Assignment, keeper: dict[str, Any]) -> None:
        """The first event of an attempt."""
        shown = Context(assignment).shown
        spec = assignment.spec
        one_step = len(spec.own_steps) == 1
        self.write(
            "job",
            format=FORMAT,
            id=assignment.id,
            name=shown(spec.title),
            attempt=assignment.attempt,
            host=assignment.values.get("host") or os.uname().nodename,
            submitted_at=assignment.submitted_at,
            command=[*map(shown, spec.own_steps[0].argv)] if one_step else None,
            steps=[step.name for step in spec.steps],
            final=[step.name for step in spec.steps if step.final],
            grace=spec.grace,
            limits={n: limit for n in _LIMITS if (limit := getattr(spec, n)) is not None},
            rules=rule_fields(spec),
            keeper=keeper,
        )

    def note(self, message: str) -> None:
        """Something that the user should hear at once."""
        self.write("note", message=message)

    def reason(self, kind: Kind, message: str, at: float | None = None, **more: str | None) -> None:
        at = self.at() if at is None else at
        self.reasons.append(Reason(kind=kind, source=kind.source, at=at, message=message))
        given = {name: value for name, value in more.items() if value}
        self.write("reason", at=at, kind=kind, message=message, **given)
