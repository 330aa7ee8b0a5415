"""A running job's processes, drawn as a tree."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from threading import Lock
from typing import Any

from obit.linux import procfs, survey
from obit.model.process import Process
from obit.model.signals import signal_name
from obit.model.text import counted, printable
from obit.model.units import format_duration, format_size
from obit.queue import traces
from obit.queue.home import Home

_MOST_ROWS = 500
_DEEPEST = 20
_LONGEST_COMMAND = 400
_STATES = {"R": "running", "D": "in I/O", "T": "suspended", "t": "traced", "Z": "zombie"}


@dataclass(frozen=True)
class Branch:
    pid: int
    lines: str  # those that join it to its parent
    program: str
    arguments: str
    state: str
    cpu: str
    memory: str
    on_stop: str  # what it does with the job's stop signal: "handles", "ignores" or "dies"


@dataclass(frozen=True)
class Tree:
    summary: str
    signal: str = ""
    branches: tuple[Branch, ...] = ()


@dataclass
class _Journal:
    offset: int = 0
    job: dict[str, Any] | None = None  # the "job" event of the attempt that is under way
    helpers: frozenset[int] = frozenset()


class Trees:
    """Finds keepers by their journals, of which it reads each line once."""

    def __init__(self, home: Home) -> None:
        self._folder = home.journals
        self._journals: dict[str, _Journal] = {}
        self._lock = Lock()

    def of(self, id: str) -> Tree | None:
        """None if no keeper on this machine has the job."""
        with self._lock:
            names = os.listdir(self._folder)
            self._journals = {name: self._caught_up(name) for name in names}
            known = [(j.job, j.helpers) for j in self._journals.values() if j.job]
        for job, helpers in known:
            keeper = job["keeper"]
            if job["id"] == id and procfs.is_running(keeper["pid"], keeper["start"]):
                return _tree(keeper["pid"], helpers, job["rules"]["signal"])
        return None

    def _caught_up(self, name: str) -> _Journal:
        journal = self._journals.get(name) or _Journal()
        try:
            with open(f"{self._folder}/{name}", "rb") as file:
                reader = traces.Reader(file.fileno())
                reader.offset = journal.offset
                events, journal.offset = reader.read(), reader.offset
        except (FileNotFoundError, IsADirectoryError):  # its keeper has gone, or it is no journal
            return _Journal()
        for event in events:
            if event["event"] == "job":
                journal.job, journal.helpers = event, frozenset()
            elif event["event"] == "helper":
                journal.helpers |= {event["pid"]}
            elif event["event"] == "end":
                journal.job = None
        return journal


def _tree(keeper: int, helpers: frozenset[int], signal: int) -> Tree:
    found = list(procfs.walk(lambda: [p for p in procfs.children(keeper) if p not in helpers]))
    wardens = {p.pid for p in found if p.ppid == keeper and p.command == "obit-warden"}
    table = {process.pid: process for process in found if process.pid not in wardens}
    drawn = zip(_depth_first(table), range(_MOST_ROWS), strict=False)
    branches = tuple(_branch(process, lines, signal) for (process, lines), _ in drawn)
    summary = counted(len(table), "process", "processes")
    if len(table) > len(branches):
        summary += f"; the first {len(branches)} are shown"
    return Tree(summary, signal_name(signal), branches)


def _depth_first(table: dict[int, Process]) -> Iterator[tuple[Process, str]]:
    children: dict[int | None, list[Process]] = {}
    for process in sorted(table.values(), key=lambda p: (p.start, p.pid), reverse=True):
        children.setdefault(process.ppid if process.ppid in table else None, []).append(process)
    pending = [(root, "", "") for root in children.get(None, ())]
    while pending:
        process, lines, beneath = pending.pop()
        yield process, lines
        beneath = beneath[-3 * _DEEPEST :]
        for place, child in enumerate(children.get(process.pid, ())):
            joint, rail = ("├─ ", "│  ") if place else ("└─ ", "   ")
            pending.append((child, beneath + joint, beneath + rail))


def _branch(process: Process, lines: str, signal: int) -> Branch:
    survey.identify(process)
    if signal > 31:
        survey.widen_masks(process)
    program, *arguments = process.argv if any(process.argv) else (process.command,)
    on_stop = "ignores" if process.ignores(signal) else "dies"
    return Branch(
        pid=process.pid,
        lines=lines,
        program=printable((program if " " in program else os.path.basename(program))[:100]),
        arguments=printable(shlex.join(arguments)[:_LONGEST_COMMAND]),
        state=_STATES.get(process.state, "sleeping"),
        cpu=format_duration(process.cpu),
        memory=format_size(process.rss),
        on_stop=("handles" if process.handles(signal) else on_stop) if process.alive else "",
    )
