"""The command that runs a job again, with the change that its ending suggests."""

import shlex

from obit.model.options import JOB_OPTIONS
from obit.model.reasons import Kind
from obit.model.report import Report

_RAISE = 2


def run_again(report: Report, in_queue: bool) -> str | None:
    """None for a job that has not ended, has nothing wrong with it, or was asked to stop."""
    sound = report.succeeded and not report.cause
    if not report.state.ended or sound or report.reason is Kind.STOP_REQUESTED:
        return None
    reached = report.reason.meaning.limits if report.reason else ()
    limits = {name: value * _RAISE for name, value in report.limits.items() if name in reached}
    crashes = ["--crashes", "fail"] * report.succeeded
    if in_queue:
        return shlex.join(["obit", "rerun", report.id, *_options(limits), *crashes])
    if report.command is None:
        return None
    options = _options(report.limits | limits)
    return shlex.join(["obit", "run", *options, *crashes, "--", *report.command])


def _options(limits: dict[str, float]) -> list[str]:
    options = ((JOB_OPTIONS[name], value) for name, value in limits.items() if name in JOB_OPTIONS)
    return [
        word for o, value in options for word in (o.spelling, _written(o.syntax.placeholder, value))
    ]


def _written(placeholder: str, value: float) -> str:
    """The value in the largest unit that holds it exactly."""
    units = {"D": {"d": 86400, "h": 3600, "m": 60}, "SIZE": {"G": 1 << 30, "M": 1 << 20, "K": 1024}}
    for unit, size in units.get(placeholder, {}).items():
        if value % size == 0:
            return f"{value // size:.0f}{unit}"
    return f"{value:.15g}"
