"""How much of its grace a job needed."""

from collections.abc import Iterable
from typing import NamedTuple

from obit.model import events as ev
from obit.model.units import format_duration

_SLACK = 0.1  # seconds by which the journal's times may miss a deadline


class GraceUse(NamedTuple):
    given: float
    needed: float  # if it was killed, the job needed more than this
    killed: bool

    @classmethod
    def until_kill(cls, stop: ev.StopBegan, kill: ev.Killed) -> "GraceUse":
        return cls(stop.grace, round((kill.at or 0) - (stop.at or 0), 4), killed=True)

    @property
    def cut_short(self) -> bool:
        """True if a later request brought SIGKILL before the grace was over."""
        return self.killed and self.needed < self.given - _SLACK

    @property
    def ran_out(self) -> bool:
        return self.killed and not self.cut_short

    def describe(self) -> str:
        given, needed = format_duration(self.given), format_duration(self.needed)
        if self.cut_short:
            return f"was still running when its grace of {given} was cut short at {needed}"
        if self.ran_out:
            return f"was still running at the end of its grace of {given}"
        return f"needed {needed} of its grace of {given}"


def grace_use(events: Iterable[ev.Event]) -> GraceUse | None:
    """Measures the job's first stop. None if it had none, is stopping, or was killed at once."""
    stop, last = None, 0.0
    for event in events:
        if stop is None:
            if isinstance(event, ev.StopBegan) and event.signal != "SIGKILL":
                stop, last = event, event.at or 0
        elif isinstance(event, ev.Killed):
            return GraceUse.until_kill(stop, event) if event.escalated else None
        elif isinstance(event, ev.RunEnded | ev.Gone | ev.TaskChanged):
            last = event.at or 0
        elif isinstance(event, ev.RunStarted | ev.Ended):  # a run after a stop is a final step's
            return GraceUse(stop.grace, round(last - (stop.at or 0), 4), killed=False)
    return None


def graces_at_kills(events: Iterable[ev.Event]) -> dict[ev.Killed, GraceUse]:
    """For each kill that ended the grace of a job's stop, how much of that grace had passed."""
    stop, found = None, {}
    for event in events:
        if isinstance(event, ev.StopBegan):
            stop = event
        elif isinstance(event, ev.RunStarted):
            stop = None
        elif isinstance(event, ev.Killed) and event.escalated and stop:
            found[event] = GraceUse.until_kill(stop, event)
    return found
