"""What a report suggests that its reader change, where it suggests anything."""

from __future__ import annotations

import signal
from collections.abc import Iterator
from typing import Any

from obit.model.events import ReasonGiven, every
from obit.model.reasons import Kind
from obit.model.report import Report
from obit.model.signals import signal_name
from obit.model.stop import OUTER_LIMIT
from obit.model.units import format_duration

_BY_LIMIT = {
    OUTER_LIMIT: "raise the container's limit, or set --soft-memory below it to stop with a grace",
    "soft_memory": "to allow more, raise --soft-memory",
}
_AT_THE_KILL = {
    "signalled": "{who} {was} still saving when the {grace} grace ended; try --grace",
    "ignoring": "{who} ignored the stop signal until the {grace} grace ended; try --signal",
    "held": "{who} {was} left to a parent to stop, and only SIGKILL came; try --scope tree",
    "late": "{who} {was} started during the {grace} grace, so only SIGKILL came; try --grace,"
    " or end the script's trap with `exit`",
    "unsignalled": "{who} had had no stop signal when the {grace} grace ended",
}
_TORCHRUN = ("torchrun", "pt_elastic")


def hints(report: Report) -> list[str]:
    """The most useful first."""
    found = [*_about_the_kill(report), *_about_the_status(report), *_about_the_reason(report)]
    for event in report.timeline:
        if event["event"] == "signal" and event["command"] in _TORCHRUN and report.escalated:
            found.append("for a grace above 30 s, give torchrun as long a --shutdown-timeout")
        elif event["event"] == "doubt" and not report.succeeded:
            found.append(event["message"])
    return list(dict.fromkeys(found))


def name_processes(processes: list[dict[str, Any]], count: int = 0) -> str:
    """`count` is for a list that has been cut short."""
    names = [f"{process['command']} (pid {process['pid']})" for process in processes[:3]]
    if (others := max(count, len(processes)) - 2) > 1:
        names[2:] = [f"{others} others"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def _about_the_kill(report: Report) -> Iterator[str]:
    grace = report.grace or 0.0
    for event in report.timeline:
        if event["event"] == "stop":
            grace = event["grace"]
        elif event["event"] == "kill" and event["escalated"]:
            # A shell that waits for the process at fault is listed before it. obit only ever waits.
            killed = [p for p in reversed(event["processes"]) if p["command"] != "obit"]
            for how, words in _AT_THE_KILL.items():
                if those := [process for process in killed if process["was"] == how]:
                    was = "was" if len(those) == 1 else "were"
                    yield words.format(
                        who=name_processes(those), was=was, grace=format_duration(grace)
                    )


def _about_the_status(report: Report) -> Iterator[str]:
    code = report.exit.code or 0
    by_itself = report.state == "failed" and report.reason is not Kind.RANK_FAILED
    if 128 < code <= 128 + signal.SIGSYS and by_itself:
        name = signal_name(code - 128)
        yield f"a shell exits with {code} when a command that it ran is killed by {name}"
    passed_on = {event["signal"] for event in report.timeline if event["event"] == "message"}
    if report.exit.signal in passed_on and by_itself:
        yield f"obit sent that {report.exit.signal} as it was asked to, by --warn or a signal"
    elif report.exit.signal == "SIGKILL" and by_itself:
        yield "obit did not send that SIGKILL, and saw no evidence of an out-of-memory kill"
    if report.reason is Kind.EXITED and code == 127:
        yield "a shell exits with 127 when it cannot find a command"


def _about_the_reason(report: Report) -> Iterator[str]:
    if report.reason is None:
        return
    limit = _memory_limit_reached(report) if report.reason is Kind.MEMORY_LIMIT else ""
    if advice := _BY_LIMIT.get(limit, report.reason.meaning.advice):
        yield advice


def _memory_limit_reached(report: Report) -> str:
    """A report that does not name it, as Slurm's does not, had at least the limit in question."""
    named = (e.limit for e in every(ReasonGiven, report.events) if e.kind is Kind.MEMORY_LIMIT)
    had = (name for name in ("memory", "soft_memory") if name in report.limits)
    return next(named, None) or next(had, OUTER_LIMIT)
