"""How much of its grace a job needed."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from obit.model.units import format_duration


class GraceUse(NamedTuple):
    given: float
    needed: float  # if it ran out, the job needed more than this
    ran_out: bool

    def describe(self) -> str:
        given = format_duration(self.given)
        if self.ran_out:
            cut = self.needed < self.given * 0.99
            after = f", cut short at {format_duration(self.needed)}" if cut else ""
            return f"was still running at the end of its grace of {given}{after}"
        return f"needed {format_duration(self.needed)} of its grace of {given}"


def grace_use(timeline: Iterable[dict[str, Any]]) -> GraceUse | None:
    """Of the job's first stop. None if it had none, is still stopping, or was killed at once."""
    stop, last = None, 0.0
    for event in timeline:
        kind = event["event"]
        if stop is None:
            if kind == "stop" and event["signal"] != "SIGKILL":
                stop, last = event, event["at"]
        elif kind == "kill":
            needed = round(event["at"] - stop["at"], 4)
            return GraceUse(stop["grace"], needed, True) if event["escalated"] else None
        elif kind in ("exit", "gone", "rank", "task"):
            last = event["at"]
        elif kind in ("run", "end"):  # a step that starts after a stop is a final one
            return GraceUse(stop["grace"], round(last - stop["at"], 4), False)
    return None
