"""The report: how a job ended, and why. `schemas/report.json` describes its JSON form."""

import json
import signal
from typing import Any, Self

from obit.model.cause import Cause, Death, Watching
from obit.model.errors import OWN_ERROR
from obit.model.events import Event, decode_event
from obit.model.origin import Git
from obit.model.reasons import Kind, Source, State
from obit.model.record import Record
from obit.model.signals import signal_number
from obit.model.status import Exit, Usage

FORMAT = 1
LIMIT_REACHED = 124
INDEX_SUFFIX = ".times"  # of the file beside a queue's log: see keeper/output/log_index.py


class Reason(Record):
    kind: Kind
    source: Source
    at: float | None
    message: str
    signal: str | None = None  # the one that asked for the stop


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


class LogFile(Record):
    """A file that holds some of an attempt's output."""

    path: str
    offset: int = 0  # where this attempt's part begins
    step: str | None = None  # if only one run wrote to it
    dropped: int = 0  # bytes, by --max-log
    lost: int = 0  # bytes that could not be written
    error: str | None = None  # why the file does not hold all of it


class Report(Record):
    """How a job ended, and why. Times called `at` are seconds since it started."""

    format: int = FORMAT
    id: str
    name: str
    state: State
    reason: Kind | None = None
    attempt: int = 1
    earlier_attempts: tuple[Self, ...] = ()
    host: str | None = None
    devices: tuple[int, ...] = ()  # the GPUs that a queue gave it
    device_uuids: tuple[str, ...] = ()  # theirs, if nvidia-smi gave them
    enforcement: str = "proc"
    submitted_at: str | None = None
    started_at: str | None = None
    ended_at: str | None = None
    reasons: tuple[Reason, ...] = ()
    cause: Cause | None = None
    deaths: tuple[Death, ...] = ()
    watching: Watching | None = None  # None if it never started
    exit: Exit = Exit()
    escalated: bool = False
    usage: Usage = Usage()
    command: tuple[str, ...] | None = None  # of a job of one step
    folder: str | None = None
    git: Git | None = None
    changed_scripts: tuple[str, ...] = ()  # between its submission and this attempt's start
    snapshot: str | None = None  # the frozen copy that it ran from
    values: dict[str, str] = {}  # of a sweep's task, by name
    grace: float | None = None
    limits: dict[str, float] = {}
    ended_by: str | None = None  # the step whose status is `exit`
    steps: tuple[StepReport, ...] = ()
    ranks: tuple[Rank, ...] = ()
    leftovers: tuple[Leftover, ...] = ()
    logs: tuple[LogFile, ...] = ()
    timeline: tuple[dict[str, Any], ...] = ()

    @property
    def events(self) -> list[Event]:
        """The timeline, with each entry as its typed event."""
        return [decode_event(entry) for entry in self.timeline]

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

    def to_json(self) -> str:
        """The text of a report's file."""
        return json.dumps(self.to_data(), indent=2) + "\n"


def _plain(value: Any) -> Any:
    if isinstance(value, Record):
        known = {name: _plain(getattr(value, name)) for name in value.field_names()}
        return known | {key: item for key, item in vars(value).items() if key not in known}
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return str(value) if isinstance(value, str) else value
