"""Whether a job that has ended is started again, when, and with what limits."""

from __future__ import annotations

from math import ceil

from obit.model.reasons import Kind, State
from obit.model.report import Report
from obit.model.spec import JobSpec
from obit.model.units import LARGEST

LONGEST_BACKOFF = 3600.0


def backed_off(delay: float, factor: float, times: int) -> float:
    ceiling = max(delay, LONGEST_BACKOFF)
    for _ in range(min(times, 1000) if delay and factor > 1 else 0):
        delay = min(delay * factor, ceiling)
    return delay


def next_attempt(spec: JobSpec, report: Report, retries_used: int) -> tuple[JobSpec, float] | None:
    """The spec of the next attempt and the wait before it. A requested stop is never retried."""
    kinds = {reason.kind for reason in report.reasons}
    if retries_used >= spec.retries or report.succeeded or Kind.STOP_REQUESTED in kinds:
        return None
    failed = report.state is State.FAILED
    if not spec.retry_on:
        wanted = failed and (report.reason is None or report.reason.meaning.retried)
    else:
        # How a stopped job exited is obit's doing, so only the limit itself counts.
        limits = kinds - {Kind.EXITED, Kind.SIGNALLED}
        wanted = any(kind in spec.retry_on for kind in limits)
        wanted |= report.cause is not None and f"cause:{report.cause.kind}" in spec.retry_on
        wanted |= failed and report.exit.is_among(spec.retry_on)
    if not wanted:
        return None
    raised = {
        name: _raised(limit, spec.retry_raise)
        for kind in kinds
        for name in kind.meaning.limits
        if (limit := getattr(spec, name))
    }
    return spec.replace(**raised), backed_off(spec.retry_delay, spec.retry_backoff, retries_used)


def _raised(limit: float, factor: float) -> float:
    raised = min(limit * factor, LARGEST)
    return ceil(raised) if isinstance(limit, int) else raised
