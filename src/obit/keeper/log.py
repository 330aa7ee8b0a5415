"""Writes one attempt's events, timed from its start."""

from __future__ import annotations

import time

from obit.model.reasons import Kind
from obit.model.report import Reason

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from obit.keeper.journal import Journal


class Log:
    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self.started: float | None = None  # on the monotonic clock
        self.reasons: list[Reason] = []

    def at(self) -> float | None:
        return None if self.started is None else round(time.monotonic() - self.started, 4)

    def write(self, event: str, **fields: Any) -> None:
        self.journal.append({"at": self.at(), "event": event, **fields})

    def note(self, message: str) -> None:
        """Something that the user should hear at once."""
        self.write("note", message=message)

    def reason(
        self, kind: Kind, message: str, at: float | None = None, **more: str | None
    ) -> None:
        at = self.at() if at is None else at
        self.reasons.append(Reason(kind=kind, source=kind.source, at=at, message=message))
        given = {name: value for name, value in more.items() if value}
        self.write("reason", at=at, kind=kind, message=message, **given)
