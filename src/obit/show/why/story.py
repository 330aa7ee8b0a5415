"""The whole story of a job, for `obit why`."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from obit.model.report import Report, StepReport
from obit.model.status import Exit
from obit.model.text import counted, printable
from obit.model.units import format_duration, format_size
from obit.show.jobs.table import Row, explanation
from obit.show.screen import laid_out
from obit.show.timeline.as_text import timeline_lines
from obit.show.timeline.grace import grace_use
from obit.show.timeline.plots import was_sampled
from obit.show.why.hints import hints, name_processes
from obit.show.why.obituary import headline
from obit.show.why.ranks import launches

Event = dict[str, Any]

_MOST_ROWS = 40
_SIZES = ("memory", "soft_memory", "disk")
_ABOUT_PROCESSES = {
    "signal": "sent {signal} to {who}",
    "message": "passed {signal} to {who}",
    "outside-signal": "{who} had {signal} from {source}",
    "leftover": "left behind: {who}",
}


def story(report: Report, width: int, row: Row | None = None) -> list[str]:
    """Lines that are safe to print. `row` is the job's in the queue, if it is there."""
    told = sections(report)
    if bars := timeline_lines(report, width - 2, live=row is not None):
        told["Timeline"][:0] = [*bars, ""]
    first, *rest = laid_out(headline(report), told)
    place = standing(report, row) if row else ""
    return [first, *([printable(place)] if place else []), *rest]


def standing(report: Report, row: Row) -> str:
    """What only the queue knows: what the job waits for, or how the rest of its array fares."""
    if "tasks" in row:
        return f"This is task {report.id} of an array: {explanation(row)}."
    return row["waiting"] or ""


def sections(report: Report) -> dict[str, list[str]]:
    return {
        "": list(_facts(report)),
        "Reasons": [
            f"{_at(reason.at)}  {reason.kind} ({reason.source}): {reason.message}"
            for reason in report.reasons
        ],
        "Steps": _steps(report),
        "Ranks": _shortened(launches(report)),
        "Earlier attempts": _shortened([headline(earlier) for earlier in report.earlier_attempts]),
        "Timeline": _shortened(list(_timeline(report))),
        "What to do": hints(report),
    }


def _at(seconds: float | None) -> str:
    return " " * 10 if seconds is None else f"{seconds:8.2f} s"


def _shortened(rows: list[str]) -> list[str]:
    if len(rows) <= _MOST_ROWS:
        return rows
    head, tail = _MOST_ROWS // 4, _MOST_ROWS * 3 // 4
    return [*rows[:head], f"... {len(rows) - head - tail} more; --json has all", *rows[-tail:]]


def _facts(report: Report) -> Iterator[str]:
    usage = report.usage
    used = [
        usage.cpu is not None and f"{format_duration(usage.cpu)} of CPU time",
        usage.peak_memory
        and f"at most {format_size(usage.peak_memory)} of memory"
        + ("" if was_sampled(report.timeline) else " in any one process"),
    ]
    limits = [f"{name.replace('_', ' ')} {_limit(name, v)}" for name, v in report.limits.items()]
    if report.started_at and report.limits.keys() & {"memory", "soft_memory", "cpu_time"}:
        held_by = "a cgroup" if report.enforcement == "cgroup" else "sampling /proc"
        limits[-1] += f" (held by {held_by})"
    if report.grace is not None:
        limits.append(f"grace {format_duration(report.grace)}")
    use = grace_use(report.timeline)
    facts = {
        "job": report.id + (f" on {report.host}" if report.host else ""),
        "command": shlex.join(report.command or ()),
        "started": report.started_at,
        "ended": report.ended_at,
        "status": report.exit.describe() if report.state.ended and report.started_at else "",
        "used": ", ".join(words for words in used if words),
        "stop": use and use.describe(),
        "limits": ", ".join(limits),
    }
    return (f"{name:9}{words}" for name, words in facts.items() if words)


def _limit(name: str, value: float) -> str:
    if name == "processes":
        return str(value)
    return format_size(value) if name in _SIZES else format_duration(value)


def _steps(report: Report) -> list[str]:
    steps: Sequence[StepReport] = report.steps
    if len(steps) == 1 and len(steps[0].runs) < 2:
        return []
    rows = []
    if len(steps) > _MOST_ROWS:
        for state in ("succeeded", "skipped", "pending"):
            plain = {step.name for step in steps if step.state == state and not step.failures}
            rows += [f"{counted(len(plain), 'step')} {state}"] if plain else []
            steps = [step for step in steps if step.name not in plain]
        steps = sorted(steps, key=lambda step: step.name == report.ended_by)
    width = max((len(step.name) for step in steps), default=0)
    for step in steps:
        row = f"{step.name:{width}}  {step.state:9}  {_runs(step)}"
        ended_it = step.name == report.ended_by and report.state == "failed"
        rows.append(f"{row}  <- this ended the job" if ended_it else row.rstrip())
    return _shortened(rows)


def _runs(step: StepReport) -> str:
    endings = [
        run.error or ("running" if run.ended is None else run.exit.describe()) for run in step.runs
    ]
    groups = [(words, len(list(same))) for words, same in groupby(endings)]
    told = [words if count == 1 else f"{words} ({count} times)" for words, count in groups[-3:]]
    words = ", then ".join(["..."] * (len(groups) > 3) + told)
    if len(step.runs) > 1:
        words = f"{len(step.runs)} tries, {counted(step.failures, 'failure')}: {words}"
    return words + " (final)" * step.final


def _timeline(report: Report) -> Iterator[str]:
    """Like events that come together share a row, so that a thousand signals take one."""

    def likeness(event: Event) -> object:
        if event["event"] not in _ABOUT_PROCESSES:
            return id(event)
        return event["event"], event.get("signal"), event.get("by"), round(event["at"] or 0, 1)

    for _, group in groupby(report.timeline, likeness):
        events = list(group)
        if words := _describe(events, several_steps=len(report.steps) > 1):
            yield f"{_at(events[0]['at'])}  {words}"


def _describe(events: list[Event], several_steps: bool) -> str | None:
    event = events[0]
    who = f"step {event.get('step')}" if several_steps else "the leader"
    match event["event"]:
        case kind if kind in _ABOUT_PROCESSES:
            source = f"pid {event['by']}" if event.get("by") else "outside obit"
            facts = {"signal": event.get("signal"), "who": name_processes(events), "source": source}
            return _ABOUT_PROCESSES[kind].format(**facts)
        case "run" if event["pid"]:
            return f"started {who} (pid {event['pid']})"
        case "exit":
            return f"{who}: {event.get('error') or Exit(**event['exit']).describe()}"
        case "stop":
            grace = f"a grace of {format_duration(event['grace'])}"
            return f"the stop began, with {'no grace' if event['signal'] == 'SIGKILL' else grace}"
        case "kill":
            cause = "the grace ended; " if event["escalated"] else ""
            return f"{cause}sent SIGKILL to {name_processes(event['processes'], event['count'])}"
        case "launch-failed":
            return f"launch {event['launch']} failed: {event['message']}"
        case "ready":
            return "it announced that it was ready"
        case "before-stop":
            return "ran the --before-stop command"
        case "update":
            return f"its time limit became {format_duration(event['limits']['time'])}"
        case "note":
            return str(event["message"])
        case "end":
            return "no process was left"
    return None
