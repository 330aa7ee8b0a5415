"""Folds a journal's events into a report."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, TypeVar

from obit.model import events as ev
from obit.model.events import Event, every
from obit.model.reasons import Kind, Source, State
from obit.model.record import Record
from obit.model.report import Leftover, LogFile, Rank, Reason, Report, Run, StepReport
from obit.model.status import Exit
from obit.model.text import storable

_NOT_IN_TIMELINE = frozenset(
    (ev.Opened, ev.HelperStarted, ev.Over, ev.Verdict, ev.Diagnosed, ev.LogOpened, ev.LogClosed)
)
_PRIVATE_KEYS = frozenset(
    ("start", "clock", "rules", "cgroup", "private_folder", "sender", "watching", "origin")
)
_NUMBERS = {int, float, bool, type(None)}
_SOURCES = list(Source)
_NO_VERDICT, _NO_DIAGNOSIS, _NO_END = ev.Verdict(), ev.Diagnosed(), ev.Ended()

E = TypeVar("E", bound=Event)


class _ByKind:
    """One attempt's events, sorted by class in one pass."""

    def __init__(self, events: list[Event]) -> None:
        self._lists: defaultdict[type, list[Any]] = defaultdict(list)
        for event in events:
            self._lists[type(event)].append(event)

    def every(self, kind: type[E]) -> Sequence[E]:
        return self._lists.get(kind, ())

    def last(self, kind: type[E]) -> E | None:
        return self._lists[kind][-1] if kind in self._lists else None


def timestamp(unix: float | None) -> str | None:
    return None if unix is None else _second(unix // 1)


@lru_cache(maxsize=8)
def _second(unix: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(unix))


def reasons_of(events: Sequence[Event]) -> tuple[Reason, ...]:
    """One attempt's reasons, by source and then by time."""
    given = sorted(every(ev.ReasonGiven, events), key=lambda e: _SOURCES.index(e.kind.source))
    return tuple(
        Reason(
            kind=e.kind, source=e.kind.source, at=e.at, message=storable(e.message), signal=e.signal
        )
        for e in given
    )


def final_state(reasons: Sequence[Reason], exit: Exit) -> State:
    """`reasons` are in the order that `reasons_of` gives."""
    if not reasons or any(reason.kind.state is State.LOST for reason in reasons):
        return State.LOST
    first = reasons[0].kind
    return State.SUCCEEDED if first is Kind.EXITED and exit.code == 0 else first.state


def attempts(events: Sequence[Event], first: type[Event] = ev.Opened) -> list[list[Event]]:
    """The events, split before each one of the class `first`. Any before that are dropped."""
    parts: list[list[Event]] = []
    for event in events:
        if type(event) is first:
            parts.append([])
        if parts:
            parts[-1].append(event)
    return parts


def fold(events: Sequence[Event]) -> Report:
    """The last attempt, with the others in `earlier_attempts`.

    Raises ValueError if there is no `Opened` event, and LookupError if events are missing.
    """
    *earlier, latest = map(_report, attempts(events))
    return latest.replace(earlier_attempts=earlier)


def _report(events: list[Event]) -> Report:
    job = events[0]
    assert isinstance(job, ev.Opened)
    kinds = _ByKind(events)
    start, end = kinds.last(ev.Started), kinds.last(ev.Ended)
    verdict, update = kinds.last(ev.Verdict) or _NO_VERDICT, kinds.last(ev.LimitsChanged)
    diagnosis = kinds.last(ev.Diagnosed) or _NO_DIAGNOSIS
    watch = kinds.last(ev.TraceFailed) or start
    origin = start.origin if start else ev.Started.origin
    reasons = reasons_of(kinds.every(ev.ReasonGiven))
    if end:
        state = final_state(reasons, verdict.exit)
    else:
        stopping = any(reason.source is not Source.JOB for reason in reasons)
        state = State.STOPPING if stopping else State.RUNNING
    shown = [event for event in events if type(event) not in _NOT_IN_TIMELINE]
    return Report(
        id=job.id,
        name=storable(job.name),
        state=state,
        reason=reasons[0].kind if reasons else None,
        attempt=job.attempt,
        host=storable(job.host),
        enforcement=start.enforcement if start else "proc",
        submitted_at=timestamp(job.submitted_at),
        started_at=timestamp(start.time if start else None),
        ended_at=timestamp(end.time if end else None),
        reasons=reasons,
        cause=diagnosis.cause,
        deaths=diagnosis.deaths,
        watching=watch.watching if watch else None,
        exit=verdict.exit,
        escalated=any(kill.escalated for kill in kinds.every(ev.Killed)),
        usage=(end or _NO_END).usage,
        command=job.command and tuple(map(storable, job.command)),
        folder=job.folder and storable(job.folder),
        git=origin.git,
        changed_scripts=tuple(map(storable, origin.changed_scripts)),
        snapshot=origin.snapshot and storable(origin.snapshot),
        grace=job.grace,
        limits=job.limits | (update.limits if update else {}),
        ended_by=verdict.step and storable(verdict.step),
        steps=_steps(job, events, state),
        ranks=_ranks(job, kinds.every(ev.RankChanged)),
        leftovers=_leftovers(kinds),
        logs=_logs(kinds),
        timeline=tuple(map(_public, sorted(shown, key=lambda event: event.at or 0))),
    )


def _public(value: Any) -> Any:
    """Plain JSON data with valid Unicode, without the keys that only obit's own processes need."""
    if isinstance(value, str):
        return storable(str(value))
    if isinstance(value, (Record, dict)):
        # Nearly every value needs nothing, and the queue folds a thousand reports a second.
        return {
            key: item
            if (kind := type(item)) in _NUMBERS or (kind is str and item.isascii())
            else _public(item)
            for key, item in (value if isinstance(value, dict) else vars(value)).items()
            if key not in _PRIVATE_KEYS
        }
    return [_public(item) for item in value] if isinstance(value, list | tuple) else value


def _steps(job: ev.Opened, events: list[Event], job_state: State) -> tuple[StepReport, ...]:
    runs: dict[str, list[Run]] = {name: [] for name in job.steps}
    failures: dict[str, int] = {}
    next_states: dict[str, str] = {}
    for event in events:
        if isinstance(event, ev.RunStarted):
            runs[event.step].append(Run(pid=event.pid, started=event.at))
        elif isinstance(event, ev.RunEnded):
            error = event.error and storable(event.error)
            runs[event.step][-1] = runs[event.step][-1].replace(
                exit=event.exit, ended=event.at, stopped=event.stopped, error=error
            )
            next_states[event.step] = event.next
            if event.failures is not None:
                failures[event.step] = event.failures
    finals = set(job.final)
    return tuple(
        StepReport(
            name=storable(name),
            state=_step_state(its_runs, next_states.get(name, ""), job_state),
            failures=failures.get(name, 0),
            runs=tuple(its_runs),
            final=name in finals,
        )
        for name, its_runs in runs.items()
    )


def _step_state(runs: list[Run], next_state: str, job_state: State) -> str:
    if not runs:
        return "skipped" if job_state.ended else "pending"
    if runs[-1].ended is None:
        return "lost" if job_state.ended else "running"
    if next_state == "ready":  # it was to run again
        return "stopped" if job_state.ended else "pending"
    return next_state


def _ranks(job: ev.Opened, changes: Sequence[ev.RankChanged]) -> tuple[Rank, ...]:
    if not changes:
        return ()
    latest = {(event.launch, event.rank): event for event in changes}
    return tuple(
        Rank(
            rank=event.rank,
            launch=event.launch,
            step=event.step and storable(event.step),
            host=storable(event.host or job.host),
            exit=event.exit or Exit(),
        )
        for event in map(latest.__getitem__, sorted(latest))
    )


def _leftovers(kinds: _ByKind) -> tuple[Leftover, ...]:
    if not (found := kinds.every(ev.LeftoverFound)):
        return ()
    sent = {event.pid: event.signal for event in kinds.every(ev.StopSignalSent)}
    sent |= {p.pid: "SIGKILL" for kill in kinds.every(ev.Killed) for p in kill.processes}
    return tuple(
        Leftover(
            pid=e.pid, command=storable(e.command), step=storable(e.step), signal=sent.get(e.pid)
        )
        for e in found
    )


def _logs(kinds: _ByKind) -> tuple[LogFile, ...]:
    """One for each file, however many runs wrote to it."""
    logs: dict[str, LogFile] = {}
    for opened in kinds.every(ev.LogOpened):
        if opened.path not in logs:
            log = LogFile(path=storable(opened.path), offset=opened.offset)
            logs[opened.path] = log.replace(step=storable(opened.step)) if opened.step else log
    for closed in kinds.every(ev.LogClosed):
        if known := logs.get(closed.path):
            logs[closed.path] = known.replace(
                dropped=known.dropped + closed.dropped,
                lost=known.lost + closed.lost,
                error=known.error or closed.error,
            )
    return tuple(logs.values())
