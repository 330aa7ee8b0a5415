"""The attempt that follows another, for a job in the foreground."""

from __future__ import annotations

from obit.decide.next_action import next_chosen
from obit.decide.retry import next_attempt
from obit.keeper.log import Log
from obit.model.assignment import Assignment
from obit.model.report import Report
from obit.model.stop import NextAction
from obit.model.units import format_duration


def following(assignment: Assignment, report: Report, log: Log) -> Assignment | None:
    """The next attempt, if there is to be one. A note in the last one's log tells the user."""
    chosen, spec = next_chosen(log.events), assignment.spec
    then = chosen.then if chosen else NextAction.RETRY
    tries = f"attempt {assignment.attempt}"
    if chosen and then is NextAction.REQUEUE and (spec.companion or not report.succeeded):
        delay = chosen.delay
    elif then is NextAction.RETRY and (
        retry := next_attempt(spec, report, assignment.retries_used)
    ):
        spec, delay = retry
        tries += f" of {assignment.attempt - assignment.retries_used + spec.retries}"
        assignment = assignment.replace(retries_used=assignment.retries_used + 1)
    else:
        return None
    wait = f" in {format_duration(delay)}" if delay else ""
    log.note(f"{tries}: {(report.cause or report.reasons[0]).message}; starting again{wait}")
    return assignment.replace(spec=spec, attempt=assignment.attempt + 1, delay=delay)
