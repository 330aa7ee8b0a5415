"""The queue's changes of state as one stream: the past from the database, then the daemon's news.

The database holds each attempt's submission, start and ending. Holds, releases and the beginnings
of stops reach only those who follow.
"""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

from obit.model.reasons import State
from obit.queue.client import Client
from obit.queue.history import Attempt, History

Event = dict[str, Any]

_OVERLAP = 5.0  # an ending is told some time after it happened, so a second reading begins earlier


class Feed:
    """With `ids`, only of those jobs and tasks. `since` is a Unix time."""

    def __init__(self, client: Client, ids: Sequence[str], since: float) -> None:
        self._client, self._ids, self._since = client, ids, since
        self._history = History(client.home)

    def past(self, since: float = 0) -> list[Event]:
        since = max(since, self._since)
        attempts = self._history.attempts(self._ids, since=since)
        found = (event for attempt in attempts for event in _recorded(attempt))
        return sorted((e for e in found if e["unix"] >= since), key=lambda event: event["unix"])

    def follow(self) -> Iterator[Event]:
        """Each once, across any number of daemons. With ids, until those have ended."""
        told: dict[tuple[str, int, str], float] = {}
        caught_up = heard = 0.0
        for change in self._client.changes():
            if change is None:
                news = [event for event in self.past(heard - _OVERLAP) if _key(event) not in told]
                heard = caught_up = time.time()
            elif not self._wanted(change["id"]):
                continue
            else:
                heard = change["time"]
                repeats = heard <= caught_up and _key(change) in told
                news = [] if repeats else [self._described(change)]
            told.update((_key(event), heard) for event in news)
            yield from news
            while told and told[oldest := next(iter(told))] < heard - 2 * _OVERLAP:
                del told[oldest]
            if self._ids and self._over(change):
                yield from (e for e in self.past(heard - _OVERLAP) if _key(e) not in told)
                return

    def _wanted(self, id: str) -> bool:
        return not self._ids or id in self._ids or id.partition(".")[0] in self._ids

    def _over(self, change: Event | None) -> bool:
        if change and not State.read(change["state"]).ended:
            return False
        if change and not (change["job_ended"] or change["id"] in self._ids):
            return False
        waiting = [state for state in State if not state.ended]
        return not self._client.page(limit=1, ids=list(self._ids), states=waiting)["rows"]

    def _described(self, change: Event) -> Event:
        attempts = self._history.attempts([change["id"]])
        attempt = next((a for a in attempts if a.number == change["attempt"]), None)
        event = {"unix": change["time"], "reason": change["reason"]}
        if attempt is None:  # the job has been cleaned away since
            return _event(change["id"], None, change["attempt"], change["state"], event)
        if State.read(change["state"]).ended:
            event |= _ending(attempt.report)
        return _event(attempt.id, attempt.name, attempt.number, change["state"], event)


def _key(event: Event) -> tuple[str, int, str]:
    return event["id"], event["attempt"], event["state"]


def _recorded(attempt: Attempt) -> Iterator[Event]:
    report = attempt.report
    times = {e["event"]: e["time"] for e in report.get("timeline", ()) if "time" in e}
    started = times.get("start", attempt.started)
    changes: list[tuple[str, Event]] = []
    if attempt.number == 1:
        changes.append(("held" if attempt.spec.hold else "queued", {"unix": attempt.submitted}))
    if started:
        changes.append(("running", {"unix": started}))
    if report:
        ended = times.get("end")
        if ended is None and report.get("ended_at"):
            ended = datetime.fromisoformat(report["ended_at"]).timestamp()
        unix = max(ended or 0, started or 0, attempt.submitted)
        changes.append((report["state"], {"unix": unix, **_ending(report)}))
    return (_event(attempt.id, attempt.name, attempt.number, *change) for change in changes)


def _ending(report: Event) -> Event:
    return {
        "reason": report.get("reason"),
        "message": next((reason["message"] for reason in report.get("reasons", ())), None),
        "exit": {"code": None, "signal": None, "core": False, **report.get("exit", {})},
        "escalated": report.get("escalated", False),
        "usage": {"wall": None, "cpu": None, "peak_memory": None, **report.get("usage", {})},
    }


def _event(id: str, name: str | None, attempt: int, state: str, more: Event) -> Event:
    when = datetime.fromtimestamp(more["unix"], UTC).isoformat(timespec="milliseconds")
    return {
        "format": 1,
        "time": when.replace("+00:00", "Z"),
        "event": "ended" if State.read(state).ended else state,
        "id": id,
        "name": name,
        "attempt": attempt,
        "state": state,
        "reason": None,
        **more,
    }
