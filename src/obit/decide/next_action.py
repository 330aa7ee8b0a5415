"""What follows an attempt, by what its stops, its companion and its queue have asked."""

from __future__ import annotations

from collections.abc import Iterable

from obit.model.events import Event, NextChosen, ReasonGiven
from obit.model.reasons import Kind, Source
from obit.model.report import Report
from obit.model.spec import JobSpec
from obit.model.stop import NextAction, StopRequest


def deciding_event(events: Iterable[Event]) -> NextChosen | ReasonGiven | None:
    """The event that says what is to follow one attempt, if any does.

    Of several stops, the most final counts. A `NextChosen` event is written in the knowledge of
    those before it, so it takes their place.
    """
    standing: NextChosen | ReasonGiven | None = None
    finality = -1
    for event in events:
        if (
            isinstance(event, NextChosen | ReasonGiven)
            and event.then
            and (isinstance(event, NextChosen) or event.then.finality > finality)
        ):
            standing, finality = event, event.then.finality
    return standing


def next_chosen(events: Iterable[Event]) -> NextChosen | None:
    """What one attempt's events ask for, if any asks."""
    event = deciding_event(events)
    if isinstance(event, ReasonGiven):
        return NextChosen(at=event.at, then=event.then) if event.then else None
    return event


def next_in_queue(
    spec: JobSpec, report: Report, stop: StopRequest | None
) -> tuple[NextAction, JobSpec]:
    """What follows, and the spec with `continued` counted. `stop` is the queue's own request."""
    if report.succeeded:
        return NextAction.END, spec
    chosen = next_chosen(report.events)
    then = chosen.then if chosen else NextAction.RETRY
    preempting = stop and stop.then is NextAction.REQUEUE and stop.reason is Kind.PREEMPTED
    # A job that had ended, or met a limit, before the stop reached it was not preempted.
    if preempting and report.reason is not Kind.PREEMPTED:
        then = NextAction.RETRY if then is NextAction.REQUEUE else then
    elif stop and stop.then and then is not NextAction.END:
        then = stop.then
    may_continue = then in (NextAction.RETRY, NextAction.REQUEUE) and _was_interrupted(report)
    if not may_continue:
        return then, spec
    if spec.continues is None:
        went_down = any(reason.kind.meaning.node_went_down for reason in report.reasons)
        return (NextAction.REQUEUE if went_down and spec.preemptible else then), spec
    if spec.continued < spec.continues:
        return NextAction.REQUEUE, spec.replace(continued=spec.continued + 1)
    return NextAction.RETRY, spec


def _was_interrupted(report: Report) -> bool:
    """Whether it lost only its time, room or machine, and could go on from a checkpoint."""
    kinds = {reason.kind for reason in report.reasons if reason.source is not Source.JOB}
    ran_out = report.reason is not None and report.reason.meaning.continues
    return ran_out and Kind.STOP_REQUESTED not in kinds
