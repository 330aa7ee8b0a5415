"""The whole story of a job, for `obit why`."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, zip_longest
from typing import NamedTuple

from obit.model import events as ev
from obit.model.events import Event
from obit.model.report import Report, StepReport
from obit.model.sweep import in_words
from obit.model.text import counted, printable
from obit.model.units import format_duration, format_size
from obit.model.waits import Wait
from obit.show.jobs.gpus import IDLE, held
from obit.show.jobs.row import JobRow
from obit.show.jobs.table import explanation, waits_for
from obit.show.logs.faults import log_faults
from obit.show.names import name_processes
from obit.show.screen import laid_out
from obit.show.timeline.as_text import timeline_lines
from obit.show.timeline.deaths import ProcessDied, with_deaths
from obit.show.timeline.grace import GraceUse, grace_use, graces_at_kills
from obit.show.timeline.plots import was_sampled
from obit.show.why.again import run_again
from obit.show.why.cause import evidence, waiting
from obit.show.why.hints import hints
from obit.show.why.log_end import LogEnd
from obit.show.why.obituary import cause_line, headline
from obit.show.why.ranks import launches

_MOST_ROWS = 40
_FACT_WIDTH, _TIME_WIDTH = 7, 10
_LAST_LINES = 10
_LONGEST_LINE = 300
_SIZES = ("memory", "soft_memory", "disk")
_ABOUT_ONE_PROCESS = (ev.Signalled, ev.LeftoverFound)


class Entry(NamedTuple):
    """A row of a section. Its label is the name of a fact, or a time, or is empty."""

    label: str
    text: str


def in_columns(entries: Sequence[Entry]) -> list[Entry]:
    """The entries with their labels padded to one width, for a terminal. Times go to the right."""
    labels = [entry.label for entry in entries]
    if not any(labels):
        return list(entries)
    if any(label[:1].isalpha() for label in labels):
        width = max(_FACT_WIDTH, *map(len, labels))
        return [Entry(f"{label:{width}}  ", text) for label, text in entries]
    return [Entry(f"{label:>{_TIME_WIDTH}}  ", text) for label, text in entries]


def story(
    report: Report,
    width: int,
    row: JobRow | None = None,
    log: LogEnd | None = None,
    waits: Sequence[Wait] = (),
) -> list[str]:
    """All that `obit why` prints, as safe lines. `row` is given for a job of the queue."""
    told = {
        heading: [label + text for label, text in in_columns(entries)]
        for heading, entries in sections(report, row is not None, waits).items()
    }
    if bars := timeline_lines(report, width - 2, live=row is not None):
        told["Timeline"][:0] = [*bars, ""]
    if log:
        last_lines = [f"| {line.text[:_LONGEST_LINE]}" for line in log.window.lines[-_LAST_LINES:]]
        told["Logs"] += [f"the end of {log.path}:", *last_lines]
    first, *rest = laid_out(headline(report), told)
    opening = (cause_line(report), standing(report, row) if row else "")
    return [first, *(printable(words) for words in opening if words), *rest]


def standing(report: Report, row: JobRow) -> str:
    """What a job waits for, or how the tasks of its array fare. Only the queue knows these."""
    if row.tasks:
        return f"This is task {report.id} of an array: {explanation(row)}."
    if max(row.idle, default=0) >= IDLE:
        return f"It is {held(row.devices, row.idle)}."
    return waits_for(row)


def sections(
    report: Report, in_queue: bool = False, waits: Sequence[Wait] = ()
) -> dict[str, list[Entry]]:
    """By heading, which for the facts is empty. Their text may have any character in it."""
    again = run_again(report, in_queue)
    return {
        "": list(_facts(report)),
        "Cause": _plain(evidence(report)),
        "Processes": _plain(waiting(waits)),
        "Reasons": [
            Entry(_at(reason.at), f"{reason.kind} ({reason.source}): {reason.message}")
            for reason in report.reasons
        ],
        "Steps": _plain(_steps(report)),
        "Ranks": _plain(launches(report)),
        "Logs": _plain(words for log in report.logs for words in log_faults(log)),
        "Earlier attempts": _plain(map(headline, report.earlier_attempts)),
        "Timeline": _shortened(list(_timeline(report))),
        "What to do": _plain(hints(report) + ([f"to run it again: {again}"] if again else [])),
    }


def _at(seconds: float | None) -> str:
    return "" if seconds is None else f"{seconds:.2f} s"


def _plain(texts: Iterable[str]) -> list[Entry]:
    return _shortened([Entry("", text) for text in texts])


def _shortened(rows: list[Entry]) -> list[Entry]:
    if len(rows) <= _MOST_ROWS:
        return rows
    head, tail = _MOST_ROWS // 4, _MOST_ROWS * 3 // 4
    gap = Entry("", f"... {len(rows) - head - tail} more; --json has all")
    return [*rows[:head], gap, *rows[-tail:]]


def _facts(report: Report) -> Iterator[Entry]:
    usage, events = report.usage, report.events
    used = [
        usage.cpu is not None and f"{format_duration(usage.cpu)} of CPU time",
        usage.peak_memory
        and f"at most {format_size(usage.peak_memory)} of memory"
        + ("" if was_sampled(events) else " in any one process"),
        usage.peak_gpu_memory and f"at most {format_size(usage.peak_gpu_memory)} of GPU memory",
    ]
    limits = [f"{name.replace('_', ' ')} {_limit(name, v)}" for name, v in report.limits.items()]
    if report.started_at and report.limits.keys() & {"memory", "soft_memory", "cpu_time"}:
        held_by = "a cgroup" if report.enforcement == "cgroup" else "sampling /proc"
        limits[-1] += f" (held by {held_by})"
    if report.grace is not None:
        limits.append(f"grace {format_duration(report.grace)}")
    use = grace_use(events)
    facts = {
        "job": report.id + (f" on {report.host}" if report.host else ""),
        "command": shlex.join(report.command or ()),
        "values": in_words(report.values),
        "folder": report.folder,
        "commit": _commit(report),
        "script": ", ".join(report.changed_scripts)
        + " CHANGED between the job's submission and its start" * bool(report.changed_scripts),
        "GPUs": _gpus(report),
        "started": report.started_at,
        "ended": report.ended_at,
        "status": report.exit.describe() if report.state.ended and report.started_at else "",
        "used": ", ".join(words for words in used if words),
        "stop": use and use.describe(),
        "limits": ", ".join(limits),
    }
    return (Entry(name, words) for name, words in facts.items() if words)


def _gpus(report: Report) -> str:
    named = zip_longest(report.devices, report.device_uuids)
    return ", ".join(f"{number} ({uuid})" if uuid else str(number) for number, uuid in named)


def _commit(report: Report) -> str:
    if report.git is None:
        return ""
    tree = {True: "with uncommitted changes", False: "with no changes", None: ""}[
        report.git.changed
    ]
    words = (report.git.commit or "none yet")[:12], tree, report.snapshot and "from a snapshot"
    return ", ".join(filter(None, words))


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
    return rows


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


def _timeline(report: Report) -> Iterator[Entry]:
    """Like events that come together share a row, so that a thousand signals take one."""

    def row_key(event: Event) -> object:
        if not isinstance(event, _ABOUT_ONE_PROCESS):
            return id(event)
        return _about_processes(event, who=""), round(event.at or 0, 1)

    events = with_deaths(report)
    uses = graces_at_kills(events)
    for _key, group in groupby(events, row_key):
        alike = list(group)
        first = alike[0]
        if about := [event for event in alike if isinstance(event, _ABOUT_ONE_PROCESS)]:
            words = _about_processes(about[0], name_processes(about))
        elif isinstance(first, ev.Killed):
            words = _about_kill(first, uses.get(first))
        else:
            words = _describe(first, several_steps=len(report.steps) > 1)
        if words:
            yield Entry(_at(first.at), words)


def _about_processes(event: ev.Signalled | ev.LeftoverFound, who: str) -> str:
    match event:
        case ev.LeftoverFound():
            return f"left behind: {who}"
        case ev.MessageSent():
            return f"passed {event.signal} to {who}"
        case ev.StopSignalSeen():
            source = f"pid {event.by}" if event.by else "outside obit"
            return f"{who} had {event.signal} from {source}"
    return f"sent {event.signal} to {who}"


def _about_kill(kill: ev.Killed, use: GraceUse | None) -> str:
    cause = "the grace was cut short; " if use and use.cut_short else "the grace ended; "
    return f"{cause * kill.escalated}sent SIGKILL to {name_processes(kill.processes, kill.count)}"


def _describe(event: Event, several_steps: bool) -> str:
    """Empty for an event that gets no row."""

    def leader(step: str) -> str:
        return f"step {step}" if several_steps else "the leader"

    match event:
        case ev.RunStarted() if event.pid:
            return f"started {leader(event.step)} (pid {event.pid})"
        case ev.RunEnded():
            return f"{leader(event.step)}: {event.error or event.exit.describe()}"
        case ev.StopBegan():
            grace = f"a grace of {format_duration(event.grace)}"
            return f"the stop began, with {'no grace' if event.signal == 'SIGKILL' else grace}"
        case ev.LaunchFailed():
            return f"launch {event.launch} failed: {event.message}"
        case ProcessDied(death=death):
            return f"{death.command} (pid {death.pid}): {death.exit.describe()}"
        case ev.Ready():
            return "it announced that it was ready"
        case ev.BeforeStopStarted():
            return "ran the --before-stop command"
        case ev.LimitsChanged() if "time" in event.limits:
            return f"its time limit became {format_duration(event.limits['time'])}"
        case ev.Note():
            return event.message
        case ev.Ended():
            return "no process was left"
    return ""
