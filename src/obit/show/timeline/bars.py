"""The life of each process that obit saw, read from the events of a report."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from obit.model import events as ev
from obit.model.cause import Death
from obit.model.events import Event, every
from obit.model.report import Report
from obit.model.status import Exit
from obit.model.units import format_duration
from obit.show.timeline.deaths import ProcessDied

Outcome = Literal["running", "succeeded", "failed", "ended", "stopped", "killed"]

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


def bars_of(report: Report, events: Sequence[Event]) -> list[Bar]:
    """A bar for each process that `events` name, in the order in which they were first seen."""
    reader = _BarReader(report, events)
    for event in events:
        reader.read(event, event.at or 0.0)
    return reader.bars


class _BarReader:
    """A pid stands for the last process that was seen to have it."""

    def __init__(self, report: Report, events: Sequence[Event]) -> None:
        self.bars: list[Bar] = []
        self._by_pid: dict[int | None, Bar] = {}
        self._only_step = report.steps[0].name if len(report.steps) == 1 else None
        self._leftovers = {leftover.pid for leftover in every(ev.LeftoverFound, events)}
        self._beneath: dict[str | None, list[Bar]] = {}  # the processes under each step's leader
        self._stopping = False

    def read(self, event: Event, at: float) -> None:
        match event:
            case ev.RunStarted():
                self._add(Bar("step", event.step, event.pid, event.step, at))
                self._stopping = False
            case ev.StopBegan():
                self._stopping = True
            case ev.RunEnded() if event.pid in self._by_pid:
                self._leader_exited(event, at)
            case ev.TaskChanged():
                self._task(event, at)
            case ev.MessageSent():
                self._process(event, event.step, at).messages.append((at, event.signal))
            case ev.Signalled():
                bar = self._process(event, event.step, at)
                bar.signalled = bar.signalled or (at, event.signal)
            case ev.Seen():
                self._seen(event, at)
            case ev.Killed():
                self._killed(event, at)
            case ProcessDied():
                self._died(event.death, at)
            case ev.Gone():
                _end([self._by_pid[pid] for pid in event.pids if pid in self._by_pid], at)
            case ev.Ended():
                _end(self.bars, at)

    def _add(self, bar: Bar) -> Bar:
        self.bars.append(bar)
        self._by_pid[bar.pid] = bar
        return bar

    def _killed(self, kill: ev.Killed, at: float) -> None:
        bars = [self._process(process, kill.step, at) for process in kill.processes]
        if kill.count > len(bars):  # it names only the first thousand
            bars = [bar for bar in self.bars if bar.end is None and bar.step == kill.step]
        for bar in bars:
            bar.outcome, bar.end = "killed", at

    def _seen(self, seen: ev.Seen, at: float) -> None:
        for process in seen.processes:
            self._process(process, seen.step, at)

    def _died(self, death: Death, at: float) -> None:
        seen = ev.ProcessSeen(pid=death.pid, command=death.command, ppid=death.ppid)
        bar = self._process(seen, None, at)
        exit = death.exit
        bar.ending = exit.describe() if exit.code is None else f"exited {exit.code}"
        bar.end, bar.outcome = at, "failed"

    def _task(self, event: ev.TaskChanged, at: float) -> None:
        bar = self._by_pid.get(event.pid)
        if event.exit is None or bar is None or event.pid is None:
            if isinstance(event, ev.RankChanged):
                bar = self._add(Bar("rank", f"rank {event.rank}", event.pid, event.step, at))
            else:
                bar = self._add(Bar("task", f"task {event.task}", event.pid, event.step, at))
        if event.exit is not None:
            _exited(bar, event, event.exit, at)

    def _leader_exited(self, event: ev.RunEnded, at: float) -> None:
        """Outside a stop, the processes beneath a leader end with it, unless they are leftovers."""
        _exited(self._by_pid[event.pid], event, event.exit, at)
        beneath = self._beneath.pop(event.step, [])
        if not self._stopping and not event.stopped:
            _end([bar for bar in beneath if bar.pid not in self._leftovers], at)

    def _process(self, seen: ev.ProcessSeen | ev.Signalled, step: str | None, at: float) -> Bar:
        """The bar of a process, which is added if the process is new."""
        bar = self._by_pid.get(seen.pid)
        if bar is None or (bar.end is not None and (seen.born or 0) > bar.end + _SAME_BIRTH):
            parent = None if seen.ppid is None else self._by_pid.get(seen.ppid)
            start = max(at if seen.born is None else seen.born, parent.start if parent else 0)
            step = step or (parent.step if parent else self._only_step)
            bar = Bar("process", seen.command, seen.pid, step, start, parent=parent)
            self._beneath.setdefault(step, []).append(self._add(bar))
        elif bar.kind == "process":
            bar.name = seen.command  # it may have exec'ed
        return bar


def _exited(bar: Bar, event: ev.RunEnded | ev.TaskChanged, exit: Exit, at: float) -> None:
    bar.ending = event.error or (exit.describe() if exit.code is None else f"exited {exit.code}")
    if bar.outcome != "killed":
        by_itself: Outcome = "succeeded" if exit.code == 0 else "failed"
        bar.end, bar.outcome = at, "stopped" if event.stopped else by_itself


def _end(bars: list[Bar], at: float) -> None:
    for bar in bars:
        if bar.end is None:
            bar.end, bar.outcome = at, "stopped" if bar.signalled else "ended"
