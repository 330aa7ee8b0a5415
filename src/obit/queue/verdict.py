"""The report of an attempt on this machine, from events that may be incomplete or damaged."""

from __future__ import annotations

import time

from obit.model.fold import fold
from obit.model.reasons import Kind
from obit.model.report import Report
from obit.queue.damage import GARBLED
from obit.queue.register import without_a_run
from obit.queue.traces import DAMAGED, STOP_ASKED, UNKNOWN_ENDING, Event


def report_from(events: list[Event], over: bool = False) -> Report:
    """As it stands. An attempt is lost if it has holes, or is known to be `over` and has no end."""
    kinds = [event["event"] for event in events]
    ended = "end" in kinds
    own = kinds[kinds.index("job") : kinds.index("end")] if ended and "job" in kinds else [DAMAGED]
    make = lost_report if (ended or over) and DAMAGED in own else _folded
    return make(events, Kind.SUPERVISOR_LOST, UNKNOWN_ENDING)


def lost_report(events: list[Event], kind: Kind, message: str) -> Report:
    """With all that is known of the attempt."""
    at = next((event["at"] for event in reversed(events) if event.get("at")), None)
    ending: list[Event] = [{"event": "reason", "at": at, "kind": kind, "message": message}]
    if not any(event["event"] == "end" for event in events):
        ending.append({"event": "end", "at": at, "time": time.time()})
    return _folded([*events, *ending], kind, message)


def _folded(events: list[Event], kind: Kind, message: str) -> Report:
    """`kind` and `message` are the reason if nothing can be made of the events."""
    try:
        return fold([event for event in events if event["event"] not in (DAMAGED, STOP_ASKED)])
    except GARBLED:
        return without_a_run(kind, message)
