"""The obituary. `schemas/report.json` describes its JSON form."""

from __future__ import annotations

from obit.model.errors import OWN_ERROR
from obit.model.reasons import Kind, Source, State
from obit.model.record import Record
from obit.model.signals import signal, signal_name, signal_number

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

FORMAT = 1
LIMIT_REACHED = 124

_CLD_EXITED, _CLD_DUMPED = 1, 3


class Exit(Record):
    """A wait status. Both `code` and `signal` are None where there is none, or it is unknown."""

    code: int | None = None
    signal: str | None = None
    core: bool = False

    @classmethod
    def of_child(cls, how: int, status: int) -> Exit:
        """From the `si_code` and `si_status` that waitid(2) gives."""
        if how == _CLD_EXITED:
            return cls(code=status)
        return cls(signal=signal_name(status), core=how == _CLD_DUMPED)

    @property
    def status(self) -> int | None:
        """What a shell would put in `$?`."""
        return self.code if self.signal is None else 128 + (signal_number(self.signal) or 0)

    def is_among(self, retry_on: tuple[str, ...]) -> bool:
        """Whether a failure is of a sort that `retry_on` names. An empty one names all."""
        kind = Kind.SIGNALLED if self.signal else Kind.EXITED
        return not retry_on or kind in retry_on or f"exit:{self.code}" in retry_on

    def describe(self) -> str:
        if self.signal is not None:
            return f"killed by {self.signal}" + (" (core dumped)" if self.core else "")
        return "status unknown" if self.code is None else f"exited with code {self.code}"

    def as_predicate(self) -> str:
        """What follows a process's name in a sentence."""
        return "was " * bool(self.signal) + self.describe()


class Reason(Record):
    kind: Kind
    source: Source
    at: float | None
    message: str
    signal: str | None = None  # the one that asked for the stop


class Usage(Record):
    wall: float | None = None
    cpu: float | None = None
    peak_memory: int | None = None


class Run(Record):
    exit: Exit = Exit()
    pid: int | None = None
    started: float | None = None
    ended: float | None = None
    stopped: bool = False  # obit had asked it to end, so it is no failure
    error: str | None = None  # why it could not be started


class StepReport(Record):
    name: str
    state: str  # pending, running, succeeded, failed, stopped, skipped or lost
    failures: int = 0
    runs: tuple[Run, ...] = ()
    final: bool = False


class Rank(Record):
    rank: int
    launch: int
    step: str | None
    host: str
    exit: Exit = Exit()


class Leftover(Record):
    pid: int
    command: str
    step: str
    signal: str | None = None  # the last that obit sent it; None if it ended by itself


class Report(Record):
    """How a job ended, and why. Times called `at` are seconds since it started."""

    format: int = FORMAT
    id: str
    name: str
    state: State
    reason: Kind | None = None
    attempt: int = 1
    earlier_attempts: tuple[Report, ...] = ()
    host: str | None = None
    enforcement: str = "proc"
    submitted_at: str | None = None
    started_at: str | None = None
    ended_at: str | None = None
    reasons: tuple[Reason, ...] = ()
    exit: Exit = Exit()
    escalated: bool = False
    usage: Usage = Usage()
    command: tuple[str, ...] | None = None  # of a job of one step
    grace: float | None = None
    limits: dict[str, float] = {}
    ended_by: str | None = None  # the step whose status is `exit`
    steps: tuple[StepReport, ...] = ()
    ranks: tuple[Rank, ...] = ()
    leftovers: tuple[Leftover, ...] = ()
    timeline: tuple[dict[str, Any], ...] = ()

    @property
    def succeeded(self) -> bool:
        return self.state is State.SUCCEEDED

    @property
    def exit_status(self) -> int:
        """What `obit run` exits with."""
        if self.succeeded:
            return 0
        if self.state is State.LOST or self.reason is Kind.LIMITS_FAILED:
            return OWN_ERROR
        if self.state is State.FAILED:
            return self.exit.status or 1
        if self.reason is not Kind.STOP_REQUESTED:
            return LIMIT_REACHED
        asked_by = signal_number(self.reasons[0].signal or "") or signal.SIGTERM
        return self.exit.status or 128 + asked_by

    def to_data(self) -> dict[str, Any]:
        """The JSON form, with every key present."""
        data: dict[str, Any] = _plain(self)
        return data

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> Report:
        """The inverse of `to_data`, for a report that obit wrote. It validates nothing."""
        report: Report = _build(cls, data)
        return report


def _plain(value: Any) -> Any:
    if isinstance(value, Record):
        return {name: _plain(getattr(value, name)) for name in value.field_names()}
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return str(value) if isinstance(value, str) else value


_PARTS: dict[str, Any] = {
    "earlier_attempts": Report,
    "reasons": Reason,
    "exit": Exit,
    "usage": Usage,
    "steps": StepReport,
    "runs": Run,
    "ranks": Rank,
    "leftovers": Leftover,
}
_WORDS: dict[tuple[type, str], Any] = {
    (Report, "state"): State.read,
    (Report, "reason"): Kind.read,
    (Reason, "kind"): Kind.read,
    (Reason, "source"): Source.read,
}


def _build(cls: Any, data: dict[str, Any]) -> Any:
    fields: dict[str, Any] = {}
    for name in cls.field_names():
        if (value := data.get(name)) is None:
            if not hasattr(cls, name):
                fields[name] = None
        elif isinstance(value, list):
            part = _PARTS.get(name)
            fields[name] = tuple(_build(part, item) if part else item for item in value)
        elif name in _PARTS:
            fields[name] = _build(_PARTS[name], value)
        else:
            word = _WORDS.get((cls, name))
            fields[name] = word(value) if word else value
    return cls(**fields)
