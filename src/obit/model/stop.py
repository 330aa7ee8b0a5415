"""A request to stop a job, and the rules by which its processes are then signalled."""

import signal
from typing import Annotated, Literal

from obit.model.fields import Parsed, Word
from obit.model.reasons import Kind
from obit.model.record import Record
from obit.model.signals import parse_stop_signal
from obit.model.units import parse_duration

Scope = Literal["cascade", "tree", "leader"]
Audience = Literal["handlers", "leader", "tree"]  # of a signal that is not the stop's
# In a request, these may be written as on the command line: "45s", "TERM".
Duration = Annotated[float, Parsed(parse_duration)]
StopSignal = Annotated[int, Parsed(parse_stop_signal)]


class NextAction(Word):
    """What follows an attempt, from the least final to the most."""

    RETRY = "retry"  # whatever the job's own rule for retries says
    REQUEUE = "requeue"
    HOLD = "hold"
    END = "end"

    @property
    def finality(self) -> int:
        """An action that only a later release knows counts as the most final."""
        return (*NextAction, self).index(self)


class StopRequest(Record):
    """One cause of a stop: a user's request, a signal, a limit, a policy.

    The first request sets the stop's grace and signal. A later one adds its reason, and its grace
    can only bring the kill closer.
    """

    reason: Kind = Kind.STOP_REQUESTED
    message: str | None = None
    grace: Duration | None = None  # None is the job's own,
    signal: StopSignal | None = None  # and so is this
    then: NextAction | None = None
    asked_by: str | None = None  # the name of the signal that obit itself was sent
    sender: str | None = None  # the command of the process that sent it
    from_terminal: bool = False  # which sent that signal
    limit: str | None = None  # the option whose limit was reached, or OUTER_LIMIT

    @property
    def next_action(self) -> NextAction | None:
        """A stop that a user asks for ends the job, unless they say otherwise."""
        return self.then or (NextAction.END if self.reason is Kind.STOP_REQUESTED else None)


def shutdown_request(allowed: float, grace: float) -> StopRequest:
    """The stop of a job with this grace, when all will be killed in `allowed` seconds."""
    request = StopRequest(reason=Kind.NODE_SHUTDOWN, message="the machine was shut down")
    allowed = max(allowed - _TIME_TO_RECORD, allowed / 2)
    return request.replace(grace=allowed) if allowed < grace else request


_TIME_TO_RECORD = 2.0  # for the kill and the journal

UNSEEN_SENDER = "?"  # of a signal, if it has ended or is hidden

# Limits on memory that are not the job's own.
OUTER_LIMIT = "outer"  # that of a container or a systemd unit
MACHINE_LIMIT = "machine"


class Rules(Record):
    """How one tree of processes is stopped."""

    grace: float
    signal: int = int(signal.SIGTERM)
    scope: Scope = "cascade"
    hold_back: float | None = None  # None is half the grace
    leftovers: bool = False  # the leader has ended by itself

    @property
    def held_for(self) -> float:
        return self.grace / 2 if self.hold_back is None else self.hold_back
