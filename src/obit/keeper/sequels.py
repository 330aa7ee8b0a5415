"""The attempt that follows another, for a job in the foreground."""

from __future__ import annotations

from obit.decide.retry import next_attempt
from obit.decide.sequel import sequel_of
from obit.model.fold import attempts, fold
from obit.model.units import format_duration

TYPE_CHECKING = False
if TYPE_CHECKING:
    from obit.keeper.assignment import Assignment
    from obit.keeper.job import Job


def what_follows(job: Job) -> Assignment | None:
    """Tells the user, if anything does."""
    assignment, events = job.assignment, job.log.journal.events
    sequel = sequel_of(attempts(events)[-1])
    then = sequel.get("then", "retry" if job.spec.retries else "end")
    if then in ("end", "hold"):
        return None
    report = fold(events)
    tries = f"attempt {assignment.attempt}"
    if then == "requeue":
        spec, delay = job.spec, sequel.get("delay", 0.0)
    elif retry := next_attempt(job.spec, report, assignment.retries_used):
        spec, delay = retry
        tries += f" of {assignment.attempt - assignment.retries_used + spec.retries}"
        assignment = assignment.replace(retries_used=assignment.retries_used + 1)
    else:
        return None
    wait = f" in {format_duration(delay)}" if delay else ""
    job.log.note(f"{tries}: {report.reasons[0].message}; starting again{wait}")
    return assignment.replace(spec=spec, attempt=assignment.attempt + 1, delay=delay)
