"""What a stop, or a job's companion, has said is to follow an attempt."""

from __future__ import annotations

from obit.model.reasons import Kind, State

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    from obit.model.report import Report
    from obit.model.spec import JobSpec

    Event = dict[str, Any]

# From the least final to the most. "retry" leaves it to the job's own rule for retries.
SEQUELS = ("retry", "requeue", "hold", "end")


def sequel_of(events: Iterable[Event]) -> Event:
    """The event whose `then` stands, or {}.

    Of several stops, the most final counts. A `sequel` event is written in the knowledge of those
    before it, so it takes their place.
    """
    standing: Event = {}
    for event in events:
        if event["event"] == "sequel" or (
            "then" in event
            and (not standing or SEQUELS.index(event["then"]) > SEQUELS.index(standing["then"]))
        ):
            standing = event
    return standing


def sequel_in_queue(spec: JobSpec, report: Report, stop: Event | None) -> tuple[str, JobSpec]:
    """What follows, and the spec with `continued` counted. `stop` is the queue's own request."""
    if report.succeeded:
        return "end", spec
    then = sequel_of(report.timeline).get("then", "retry")
    preempting = stop and stop["then"] == "requeue" and stop["reason"] == Kind.PREEMPTED
    # A job that had ended, or met a limit, before the stop reached it was not preempted.
    if preempting and report.reason is not Kind.PREEMPTED:
        then = "retry" if then == "requeue" else then
    elif stop and then != "end":
        then = stop["then"]
    if spec.continues is None or then not in ("retry", "requeue") or not _was_interrupted(report):
        return then, spec
    if spec.continued < spec.continues:
        return "requeue", spec.replace(continued=spec.continued + 1)
    return "retry", spec


def _was_interrupted(report: Report) -> bool:
    """Whether it was stopped only for want of time or room, and could go on from a checkpoint."""
    kinds = {reason.kind for reason in report.reasons} - {Kind.EXITED, Kind.SIGNALLED}
    ran_out = (Kind.WALL_TIME_LIMIT, Kind.PREEMPTED)
    stopped = report.state is State.STOPPED and report.reason in ran_out
    return stopped and Kind.STOP_REQUESTED not in kinds
