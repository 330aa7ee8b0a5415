"""Advice on what to change, drawn from the events of a report."""

from __future__ import annotations

import signal
from collections.abc import Iterator, Sequence

from obit.model import events as ev
from obit.model.events import Event, decode_event, every
from obit.model.reasons import Kind
from obit.model.report import Report
from obit.model.signals import signal_name
from obit.model.stop import MACHINE_LIMIT, OUTER_LIMIT
from obit.model.text import counted
from obit.model.units import format_duration
from obit.show.names import name_processes
from obit.show.timeline.grace import graces_at_kills

_BY_LIMIT = {
    OUTER_LIMIT: "raise the container's limit, or set --soft-memory below it to stop with a grace",
    MACHINE_LIMIT: "the machine ran out of memory; run less at once, or give each job a --memory",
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
    """Sentences of advice, the most useful first."""
    # A stop has a `signal` event for each process, and only a hint after a kill needs those.
    events = [decode_event(entry) for entry in report.timeline if entry.get("event") != "signal"]
    found = [
        *([report.cause.fix] if report.cause and report.cause.fix else []),
        *_about_continuing(report),
        *_about_the_kills(report, events),
        *_about_the_status(report, events),
        *_about_the_reason(report, events),
        *(doubt.message for doubt in every(ev.Doubt, events) if not report.succeeded),
    ]
    return list(dict.fromkeys(found))


def _about_continuing(report: Report) -> Iterator[str]:
    """Warn of a job that went on after stops at which it cannot have saved anything."""
    attempts = report.earlier_attempts
    stops = [one for one in attempts if one.reason and one.reason.meaning.continues]
    sent = [event for one in stops for event in every(ev.StopSignalSent, one.events)]
    if sent and all(event.handled is False for event in sent):
        yield (
            f"it was started again {counted(len(stops), 'time')}, but no process handled"
            f" {sent[0].signal}, so it saved nothing at the stop; save a checkpoint on that signal"
        )


def _about_the_kills(report: Report, events: Sequence[Event]) -> Iterator[str]:
    uses, ran_out = graces_at_kills(events), False
    for kill in (kill for kill in every(ev.Killed, events) if kill.escalated):
        use = uses.get(kill)
        grace = format_duration(use.given if use else report.grace or 0)
        # A shell that waits for the process at fault is listed before it. obit only ever waits.
        killed = [process for process in reversed(kill.processes) if process.command != "obit"]
        if use and use.cut_short:
            yield (
                f"the {grace} grace was cut short at {format_duration(use.needed)} on request,"
                f" with {name_processes(killed or kill.processes)} still running"
            )
            continue
        ran_out = True
        for how, words in _AT_THE_KILL.items():
            if those := [process for process in killed if process.was == how]:
                was = "was" if len(those) == 1 else "were"
                yield words.format(who=name_processes(those), was=was, grace=grace)
    if ran_out and any(s.command in _TORCHRUN for s in every(ev.StopSignalSent, report.events)):
        yield "for a grace above 30 s, give torchrun as long a --shutdown-timeout"


def _about_the_status(report: Report, events: Sequence[Event]) -> Iterator[str]:
    code = report.exit.code or 0
    by_itself = report.state == "failed" and report.reason is not Kind.RANK_FAILED
    if 128 < code <= 128 + signal.SIGSYS and by_itself:
        name = signal_name(code - 128)
        yield f"a shell exits with {code} when a command that it ran is killed by {name}"
    passed_on = {sent.signal for sent in every(ev.MessageSent, events)}
    if report.exit.signal in passed_on and by_itself:
        yield f"obit sent that {report.exit.signal} as it was asked to, by --warn or a signal"
    elif report.exit.signal == "SIGKILL" and by_itself:
        yield "obit did not send that SIGKILL, and saw no evidence of an out-of-memory kill"
    if report.reason is Kind.EXITED and code == 127 and not report.cause:
        yield "a shell exits with 127 when it cannot find a command"


def _about_the_reason(report: Report, events: Sequence[Event]) -> Iterator[str]:
    if report.reason is None:
        return
    limit = _memory_limit_reached(report, events) if report.reason is Kind.MEMORY_LIMIT else ""
    if advice := _BY_LIMIT.get(limit, report.reason.meaning.advice):
        yield advice


def _memory_limit_reached(report: Report, events: Sequence[Event]) -> str:
    """The option that was exceeded. Slurm's reports do not name it, so their limits decide."""
    named = (e.limit for e in every(ev.ReasonGiven, events) if e.kind is Kind.MEMORY_LIMIT)
    had = (name for name in ("memory", "soft_memory") if name in report.limits)
    return next(named, None) or next(had, OUTER_LIMIT)
