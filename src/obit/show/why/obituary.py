"""The few lines that are said when a job does not succeed, or succeeds over a crash."""

from __future__ import annotations

from obit.model.reasons import Kind, Source
from obit.model.report import Reason, Report
from obit.model.units import format_duration
from obit.show.why.hints import hints
from obit.show.why.ranks import launches

_MOST_REASONS = 3
_MOST_HINTS = 3


def headline(report: Report, with_id: bool = False) -> str:
    """Such as "train was stopped after 10 min: reached its time limit of 10 min"."""
    name = f"job {report.id} ({report.name})" if with_id else report.name
    verb = {"stopped": "was stopped", "lost": "was lost"}.get(report.state, str(report.state))
    if not report.state.ended:
        verb = f"is {report.state}"
    elif report.usage.wall is not None:
        verb += f" after {format_duration(report.usage.wall)}"
    elif report.started_at is None:
        verb += " before it started"
    if report.attempt > 1:
        verb += f", at attempt {report.attempt}"
    if not report.reasons:
        return f"{name} {verb}"
    first = report.reasons[0]
    kind = "" if first.source is Source.JOB else f" ({first.kind})"
    return f"{name} {verb}: {first.message}{kind}"


def cause_line(report: Report) -> str:
    """What went wrong inside the job, if that is known and the headline does not say it."""
    cause = report.cause
    if cause is None or any(cause.message == reason.message for reason in report.reasons[:1]):
        return ""
    return f"{'but' if report.succeeded else 'cause'}: {cause.message}"


def _also(reason: Reason, report: Report) -> str:
    if reason.source is not Source.JOB:
        return f"also: {reason.message} ({reason.kind})"
    if len(report.steps) > 1:
        return reason.message
    return f"its leader {'was ' * (reason.kind is Kind.SIGNALLED)}{reason.message}"


def obituary(report: Report, with_id: bool = False) -> list[str]:
    if report.reason is Kind.LAUNCH_FAILED and report.attempt == 1 and not with_id:
        return [report.reasons[0].message]
    others = list(dict.fromkeys(_also(reason, report) for reason in report.reasons))[1:]
    if len(others) > _MOST_REASONS:
        others[_MOST_REASONS - 1 : -1] = []
    told = filter(None, (cause_line(report), *others))
    lines = [headline(report, with_id), *(f"  {message}" for message in told)]
    if report.ranks:
        lines += [f"  {line}" for line in launches(report, most=1)]
    return lines + [f"  {hint}" for hint in hints(report)[:_MOST_HINTS]]
