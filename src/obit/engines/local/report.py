"""The report of an attempt on this machine, from events that may be incomplete or damaged."""

from __future__ import annotations

import time

from obit.model.events import Ended, Event, Opened, ReasonGiven, last
from obit.model.fold import fold
from obit.model.reasons import Kind
from obit.model.report import Report
from obit.queue.state.attempt_log import UNKNOWN_ENDING, StopForRescuer, Unreadable
from obit.queue.state.damage import GARBLED
from obit.queue.state.reports import without_a_run

_NOT_IN_REPORT = (Unreadable, StopForRescuer)


def report_from(events: list[Event], over: bool = False) -> Report:
    """The report so far. It says `lost` if lines are missing, or if `over` and there is no end."""
    kinds = list(map(type, events))
    ended = Ended in kinds
    whole = ended and Opened in kinds
    whole = whole and Unreadable not in kinds[kinds.index(Opened) : kinds.index(Ended)]
    make = lost_report if (ended or over) and not whole else _folded
    return make(events, Kind.SUPERVISOR_LOST, UNKNOWN_ENDING)


def lost_report(events: list[Event], kind: Kind, message: str) -> Report:
    """The report of a lost attempt, with all that is known of it."""
    at = next((event.at for event in reversed(events) if event.at), None)
    ending: list[Event] = [ReasonGiven(at=at, kind=kind, message=message)]
    if not last(Ended, events):
        ending.append(Ended(at=at, time=time.time()))
    return _folded([*events, *ending], kind, message)


def _folded(events: list[Event], kind: Kind, message: str) -> Report:
    """`kind` and `message` are the reason if nothing can be made of the events."""
    try:
        return fold([event for event in events if type(event) not in _NOT_IN_REPORT])
    except GARBLED:
        return without_a_run(kind, message)
