"""A running job's processes, drawn as a tree."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator
from dataclasses import dataclass

from obit.api.keepers import Keeper
from obit.linux import procfs, survey
from obit.model.process import Process
from obit.model.signals import signal_name
from obit.model.text import counted, printable
from obit.model.units import format_duration, format_size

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


def tree_of(keeper: Keeper) -> Tree:
    def roots() -> list[int]:
        return [pid for pid in procfs.children(keeper.pid) if pid not in keeper.helpers]

    table = {
        process.pid: process
        for process in procfs.walk(roots)
        if (process.ppid, process.command) != (keeper.pid, "obit-warden")
    }
    drawn = zip(_depth_first(table), range(_MOST_ROWS), strict=False)
    branches = tuple(_branch(process, lines, keeper.signal) for (process, lines), _ in drawn)
    summary = counted(len(table), "process", "processes")
    if len(table) > len(branches):
        summary += f"; the first {len(branches)} are shown"
    return Tree(summary, signal_name(keeper.signal), branches)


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
    program = program if " " in program else os.path.basename(program)
    if not program.startswith(process.command):  # as the timeline calls it
        program, arguments = f"{process.command}:", [program, *arguments]
    on_stop = "ignores" if process.ignores(signal) else "dies"
    return Branch(
        pid=process.pid,
        lines=lines,
        program=printable(program[:100]),
        arguments=printable(shlex.join(arguments)[:_LONGEST_COMMAND]),
        state=_STATES.get(process.state, "sleeping"),
        cpu=format_duration(process.cpu),
        memory=format_size(process.rss),
        on_stop=("handles" if process.handles(signal) else on_stop) if process.alive else "",
    )
