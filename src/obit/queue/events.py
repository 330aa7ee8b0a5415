"""The queue's changes of state as one stream: the past from the database, then the daemon's news.

The database holds each attempt's submission, start and ending. Holds, releases and the beginnings
of stops reach only those who follow.
"""

import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from obit.model.cause import Cause
from obit.model.events import Ended, Started, last
from obit.model.reasons import UNFINISHED, Kind, State
from obit.model.record import Record
from obit.model.report import Report
from obit.model.status import Exit, Usage
from obit.queue import requests
from obit.queue.client import Client
from obit.queue.history import Attempt, History
from obit.queue.protocol import format_id
from obit.queue.replies import Change

_OVERLAP = 5.0  # an ending is told some time after it happened, so a second reading begins earlier


class QueueEvent(Record):
    """A line of `obit events`. Only an ending has the fields from `message` on."""

    format: int
    time: str
    event: str
    id: str
    name: str | None
    attempt: int
    state: State
    reason: Kind | None
    unix: float
    message: str | None = None
    exit: Exit = Exit()
    escalated: bool = False
    usage: Usage = Usage()
    cause: Cause | None = None


class Feed:
    """With `ids`, only of those jobs and tasks. `since` is a Unix time."""

    def __init__(self, client: Client, ids: Sequence[str], since: float) -> None:
        self._client, self._ids, self._since = client, tuple(ids), since
        self._history = History(client.home)

    def past(self, since: float = 0) -> Iterator[QueueEvent]:
        since = max(since, self._since)
        attempts = self._history.attempts(self._ids, since=since)
        found = [(e, a.job, a.indices) for a in attempts for e in _recorded(a) if e.unix >= since]
        for event, job, indices in sorted(found, key=lambda entry: entry[0].unix):
            yield from (event.replace(id=format_id(job, index)) for index in indices)

    def follow(self) -> Iterator[QueueEvent]:
        """Each event once, across any number of daemons. With ids, until those have ended."""
        told: dict[tuple[str, int, State], float] = {}
        caught_up = heard = 0.0
        news: Iterator[QueueEvent]
        for change in self._client.ask_changes():
            if change is None:
                news = filter(lambda event: _key(event) not in told, self.past(heard - _OVERLAP))
                heard = caught_up = time.time()
            elif not self._wanted(change.id):
                continue
            else:
                heard = change.time
                repeats = heard <= caught_up and _key(change) in told
                news = iter([] if repeats else [self._described(change)])
            for event in news:
                told[_key(event)] = heard
                yield event
            while told and told[oldest := next(iter(told))] < heard - 2 * _OVERLAP:
                del told[oldest]
            if self._ids and self._all_ended(change):
                yield from (e for e in self.past(heard - _OVERLAP) if _key(e) not in told)
                return

    def _wanted(self, id: str) -> bool:
        return not self._ids or id in self._ids or id.partition(".")[0] in self._ids

    def _all_ended(self, change: Change | None) -> bool:
        if change and not (change.state.ended and (change.job_ended or change.id in self._ids)):
            return False
        unfinished = requests.Chosen(ids=self._ids, states=UNFINISHED)
        return not self._client.ask(requests.List(chosen=unfinished, limit=1)).rows

    def _described(self, change: Change) -> QueueEvent:
        attempts = self._history.attempts([change.id])
        # There is none if the job has been cleaned away since.
        attempt = next((each for each in attempts if each.number == change.attempt), None)
        name = attempt.name if attempt else None
        event = _event(change.id, name, change.attempt, change.state, change.time)
        if attempt and attempt.report and change.state.ended:
            return _with_ending(event, attempt.report)
        return event.replace(reason=change.reason)


def _key(event: QueueEvent | Change) -> tuple[str, int, State]:
    return event.id, event.attempt, event.state


def _recorded(attempt: Attempt) -> Iterator[QueueEvent]:
    report = attempt.report
    whose = format_id(attempt.job, attempt.indices[0]), attempt.name, attempt.number
    timeline = report.events if report else []
    start, end = last(Started, timeline), last(Ended, timeline)
    started = start.time if start else attempt.started
    if attempt.number == 1:
        yield _event(*whose, State.HELD if attempt.spec.hold else State.QUEUED, attempt.submitted)
    if started:
        yield _event(*whose, State.RUNNING, started)
    if report:
        ended = end.time if end else None
        if ended is None and report.ended_at:
            ended = datetime.fromisoformat(report.ended_at).timestamp()
        unix = max(ended or 0, started or 0, attempt.submitted)
        yield _with_ending(_event(*whose, report.state, unix), report)


def _with_ending(event: QueueEvent, report: Report) -> QueueEvent:
    return event.replace(
        reason=report.reason,
        message=next((reason.message for reason in report.reasons), None),
        exit=report.exit.in_full(),
        escalated=report.escalated,
        cause=report.cause and report.cause.in_full(),
        usage=report.usage.in_full(),
    )


def _event(id: str, name: str | None, attempt: int, state: State, unix: float) -> QueueEvent:
    when = datetime.fromtimestamp(unix, UTC).isoformat(timespec="milliseconds")
    return QueueEvent(
        format=1,
        time=when.replace("+00:00", "Z"),
        event="ended" if state.ended else state,
        id=id,
        name=name,
        attempt=attempt,
        state=state,
        reason=None,
        unix=unix,
    )
