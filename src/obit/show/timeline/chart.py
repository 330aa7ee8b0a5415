"""A report as rows of bars on one axis, which `timeline` and `timeline_html` draw."""

from __future__ import annotations

import re
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from obit.model.report import Report
from obit.model.status import Exit
from obit.model.units import format_duration
from obit.show.timeline.axis import Axis
from obit.show.timeline.grace import grace_use

Event = dict[str, Any]
Outcome = Literal["running", "succeeded", "failed", "ended", "stopped", "killed"]
Phase = Literal["running", "waiting", "signalled"]

_SMALLEST_GROUP = 4
_AT_ONCE = 0.02
_SAME_BIRTH = 0.05  # the kernel gives a process's start in ticks, and rounds it down


@dataclass(eq=False)
class Bar:
    """The life of one process, as far as obit saw it."""

    kind: Literal["step", "rank", "task", "process"]
    name: str
    pid: int | None
    step: str | None
    start: float
    end: float | None = None
    parent: Bar | None = None
    ending: str = ""  # its status, in words, where obit was its reaper
    outcome: Outcome = "running"
    signalled: tuple[float, str] | None = None
    messages: list[tuple[float, str]] = field(default_factory=list)

    @property
    def title(self) -> str:
        return f"{self.name} (pid {self.pid})" if self.pid else self.name

    @property
    def fate(self) -> str:
        if self.outcome == "killed":
            return "killed by SIGKILL"
        if self.end is None:
            return f"has had {self.signalled[1]}" if self.signalled else "running"
        if self.signalled and not self.ending.startswith("killed"):
            took = format_duration(max(self.end - self.signalled[0], 0))
            return (
                f"{self.ending}, {took} after {self.signalled[1]}"
                if self.ending
                else f"ended within {took} of {self.signalled[1]}"
            )
        return self.ending or "ended"


@dataclass
class Row:
    """One process, the runs of one step, or a group of many that are alike."""

    label: str
    depth: int
    bars: list[Bar]
    grouped: bool = False

    @property
    def last(self) -> Bar:
        return max(self.bars, key=lambda bar: float("inf") if bar.end is None else bar.end)

    @property
    def fate(self) -> str:
        if len(self.bars) == 1 or len({bar.fate for bar in self.bars}) == 1:
            return self.last.fate
        return f"the last {self.last.fate}" if self.last.end is not None else self.last.fate


class Chart:
    """With `live`, a job that has not ended is drawn up to the present."""

    def __init__(self, report: Report, live: bool = True) -> None:
        self.report = report
        self.events = [event for event in report.timeline if event["at"] is not None]
        self.now = max((float(event["at"]) for event in self.events), default=0.0)
        began = next(self.all("start"), None)
        if live and began and not report.state.ended:
            self.now = max(self.now, time.time() - began["time"])
        stop = next(self.all("stop"), None)
        self.stop: float | None = stop["at"] if stop else None
        self.grace: float = stop["grace"] if stop and stop["signal"] != "SIGKILL" else 0.0
        self._use = use = grace_use(self.events)
        self.grace_end = (self.stop or 0) + (use.needed if use else self.grace)
        self.kills = sorted({float(event["at"]) for event in self.all("kill")})
        self.bars = _Lives(report, self.events).bars
        self._parents = {bar.parent for bar in self.bars}
        self.axis = Axis(self.now, self.stop, self.grace_end)

    @property
    def grace_note(self) -> str:
        use, given = self._use, format_duration(self.grace)
        if use is None:
            return given
        return f"{given}: ran out" if use.ran_out else f"{format_duration(use.needed)} of {given}"

    def all(self, kind: str) -> Iterator[Event]:
        return (event for event in self.events if event["event"] == kind)

    def phases(self, bar: Bar) -> list[tuple[Phase, float, float]]:
        """The parts of a bar: before the stop, waiting for its signal, and after that."""
        end = max(self.now if bar.end is None else bar.end, bar.start)
        told = min(max(bar.signalled[0], bar.start), end) if bar.signalled else end
        waits = self.stop is not None and bar.start < self.stop < told - _AT_ONCE
        stop = self.stop if waits and self.stop is not None else told
        parts: list[tuple[Phase, float, float]] = [("running", bar.start, stop)]
        if told > stop:
            parts.append(("waiting", stop, told))
        return [*parts, ("signalled", told, end)] if bar.signalled else parts

    def rows(self, most: int) -> list[Row]:
        """Parents first. Where there are more than `most`, those that are alike share a row."""
        rows = _grouped(list(self._each_row()), self._by_passing)
        for likeness in (_by_name, _by_outcome):
            if len(grouped := _grouped(rows, likeness) if len(rows) > most else rows) <= most:
                break
        return grouped

    def _by_passing(self, row: Row) -> Hashable:
        """The commands of a loop, which came and went untouched, share a row however few."""
        bar = row.last
        if bar.outcome != "ended" or bar.messages or bar in self._parents:
            return id(row)
        return bar.step, row.depth, row.label

    def _each_row(self) -> Iterator[Row]:
        runs: dict[str | None, list[Bar]] = {}
        children: dict[Bar, list[Bar]] = {}
        orphans: dict[str | None, list[Bar]] = {}
        for bar in self.bars:
            if bar.kind == "step":
                runs.setdefault(bar.step, []).append(bar)
            elif bar.parent:
                children.setdefault(bar.parent, []).append(bar)
            else:
                orphans.setdefault(bar.step, []).append(bar)
        for step in runs | orphans:
            own = runs.get(step, [])
            if own:
                times = f" ({len(own)} runs)" if len(own) > 1 else ""
                yield Row(own[0].name + times, 0, own)
            tops = [child for run in own for child in children.get(run, ())]
            stack = [(bar, 1) for bar in reversed(tops + orphans.get(step, []))]
            while stack:
                bar, depth = stack.pop()
                yield Row(bar.name, depth, [bar])
                stack += ((child, depth + 1) for child in reversed(children.get(bar, ())))


def _stem(row: Row) -> str:
    return re.sub(r"\d+", "*", row.bars[0].name)


def _by_name(row: Row) -> Hashable:
    return row.last.kind, row.last.outcome, row.depth, _stem(row)


def _by_outcome(row: Row) -> Hashable:
    return row.last.kind, row.last.outcome


def _grouped(rows: list[Row], likeness: Callable[[Row], Hashable]) -> list[Row]:
    keys = list(map(likeness, rows))
    sizes = Counter(keys)
    groups: dict[Hashable, list[Row]] = {}
    for row, key in zip(rows, keys, strict=True):
        groups.setdefault(key if sizes[key] >= _SMALLEST_GROUP else id(row), []).append(row)
    return [alike[0] if len(alike) == 1 else _merged(alike) for alike in groups.values()]


def _merged(rows: list[Row]) -> Row:
    kind = rows[0].last.kind
    bars = [bar for row in rows for bar in row.bars]
    count = len(rows) if kind == "step" else len(bars)
    label = f"{count} {'processes' if kind == 'process' else kind + 's'}"
    if len({bar.name for bar in bars}) == 1:
        label = f"{count} x {bars[0].name}"
    elif len(stems := {_stem(row) for row in rows}) == 1 and kind == "step":
        label = f"{count} x {stems.pop()}"
    return Row(label, min(row.depth for row in rows), bars, grouped=True)


class _Lives:
    """Reads bars from the events. A pid stands for the last process that was seen to have it."""

    def __init__(self, report: Report, events: list[Event]) -> None:
        self.bars: list[Bar] = []
        self._by_pid: dict[int | None, Bar] = {}
        self._only_step = report.steps[0].name if len(report.steps) == 1 else None
        self._leftovers = {event["pid"] for event in events if event["event"] == "leftover"}
        self._beneath: dict[str | None, list[Bar]] = {}  # the processes under each step's leader
        self._stopping = False
        for event in events:
            self._read(event)

    def _read(self, event: Event) -> None:
        at: float = event["at"]
        match event["event"]:
            case "run":
                self._add(Bar("step", str(event["step"]), event["pid"], event["step"], at))
                self._stopping = False
            case "stop":
                self._stopping = True
            case "exit" if event["pid"] in self._by_pid:
                self._leader_exited(event)
            case "rank" | "task":
                self._task(event)
            case "signal" | "outside-signal":
                bar = self._process(event, event)
                bar.signalled = bar.signalled or (at, str(event["signal"]))
            case "message":
                self._process(event, event).messages.append((at, str(event["signal"])))
            case "seen" | "kill":
                self._several(event)
            case "gone":
                _end([self._by_pid[pid] for pid in event["pids"] if pid in self._by_pid], at)
            case "end":
                _end(self.bars, at)

    def _add(self, bar: Bar) -> Bar:
        self.bars.append(bar)
        self._by_pid[bar.pid] = bar
        return bar

    def _several(self, event: Event) -> None:
        bars = [self._process(process, event) for process in event["processes"]]
        if event["event"] == "kill":
            if event["count"] > len(bars):  # it names only the first thousand
                bars = [b for b in self.bars if b.end is None and b.step == event["step"]]
            for bar in bars:
                bar.outcome, bar.end = "killed", event["at"]

    def _task(self, event: Event) -> None:
        bar = self._by_pid.get(event["pid"])
        if "exit" not in event or bar is None or event["pid"] is None:
            kind = event["event"]
            bar = Bar(kind, f"{kind} {event[kind]}", event["pid"], event["step"], event["at"])
            self._add(bar)
        if "exit" in event:
            self._exited(bar, event)

    def _leader_exited(self, event: Event) -> None:
        """Outside a stop, what is no leftover has ended too, long before a sample misses it."""
        self._exited(self._by_pid[event["pid"]], event)
        beneath = self._beneath.pop(event["step"], [])
        if not self._stopping and not event.get("stopped"):
            _end([bar for bar in beneath if bar.pid not in self._leftovers], event["at"])

    def _exited(self, bar: Bar, event: Event) -> None:
        exit = Exit(**event["exit"])
        bar.ending = str(event.get("error") or exit.describe().replace(" with code", ""))
        if bar.outcome != "killed":
            by_itself: Outcome = "succeeded" if exit.code == 0 else "failed"
            bar.end, bar.outcome = event["at"], "stopped" if event.get("stopped") else by_itself

    def _process(self, facts: Event, event: Event) -> Bar:
        born = facts.get("born")
        bar = self._by_pid.get(facts["pid"])
        if bar is None or (bar.end is not None and (born or 0) > bar.end + _SAME_BIRTH):
            parent = self._by_pid.get(facts["ppid"]) if "ppid" in facts else None
            start = max(float(event["at"] if born is None else born), parent.start if parent else 0)
            step = event.get("step") or (parent.step if parent else self._only_step)
            bar = Bar("process", str(facts["command"]), facts["pid"], step, start, parent=parent)
            self._beneath.setdefault(step, []).append(self._add(bar))
        elif bar.kind == "process":
            bar.name = str(facts["command"])  # it may have exec'ed
        return bar


def _end(bars: list[Bar], at: float) -> None:
    for bar in bars:
        if bar.end is None:
            bar.end, bar.outcome = at, "stopped" if bar.signalled else "ended"
