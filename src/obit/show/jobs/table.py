"""The table of `obit ls`."""

from __future__ import annotations

import os
import shutil
import sys
import time
from collections.abc import Mapping, Sequence

from rich.cells import cell_len

from obit.model.moments import format_moment
from obit.model.reasons import Kind, State
from obit.model.text import printable
from obit.model.units import format_duration
from obit.show.jobs.causes import by_cause
from obit.show.jobs.gpus import held
from obit.show.jobs.row import JobRow, LatestLine
from obit.show.jobs.titles import titles

_NAME_WIDTH = 40
_WIDTH_OFF_A_TERMINAL = 160
_SHORTEST_LATEST = 24
_COLOURS = {"running": 36, "stopping": 35, "succeeded": 32, "failed": 31, "stopped": 33, "lost": 31}


def print_jobs(rows: Sequence[JobRow], latest: Mapping[str, LatestLine]) -> None:
    on_terminal = sys.stdout.isatty()
    coloured = on_terminal and not os.environ.get("NO_COLOR")
    width = shutil.get_terminal_size().columns if on_terminal else _WIDTH_OFF_A_TERMINAL
    text = "".join(line + "\n" for line in _table(rows, latest, coloured, width))
    sys.stdout.buffer.write(text.encode(sys.stdout.encoding, "backslashreplace"))


def _table(
    rows: Sequence[JobRow], latest: Mapping[str, LatestLine], coloured: bool, width: int
) -> list[str]:
    columns = {
        "ID": [row.id for row in rows],
        "NAME": list(map(_name, titles(rows, _NAME_WIDTH))),
        "QUEUE": [printable(row.queue) for row in rows],
        "GPUS": [f"{row.gpus:g}" if row.gpus else "" for row in rows],
        "TIME": [_time(row) for row in rows],
        "STATE": [printable(row.state) for row in rows],
    }
    if set(columns["QUEUE"]) <= {"default"}:
        del columns["QUEUE"]
    if not any(columns["GPUS"]):
        del columns["GPUS"]
    padded = [_padded([heading, *cells]) for heading, cells in columns.items()]
    room = width - sum(cell_len(cells[0]) + 2 for cells in padded)
    if coloured:
        padded[-1][1:] = [f"\x1b[{_COLOURS.get(c.rstrip(), 0)}m{c}\x1b[0m" for c in padded[-1][1:]]
    last = [_with_latest(printable(explanation(row)), latest.get(row.id), room) for row in rows]
    padded.append(["REASON OR LATEST LINE" if latest else "REASON", *last])
    return ["  ".join(cells).rstrip() for cells in zip(*padded, strict=True)]


def _with_latest(words: str, latest: LatestLine | None, room: int) -> str:
    if latest is None:
        return words
    words = f"{words}  [{latest.ago}] ".lstrip()
    return words + latest.within(max(room - cell_len(words), _SHORTEST_LATEST))


def explanation(row: JobRow) -> str:
    """Why a job ended or has not started, or how the tasks of an array fare."""
    return " ".join(filter(None, (tally(row.tasks), aside(row))))


def aside(row: JobRow) -> str:
    """The part of `explanation` that follows an array's tally."""
    waiting = waits_for(row)
    words: str = waiting or row.reason or ""
    if words is Kind.EXITED:
        words = f"exited {row.exit.code}"
    elif words is Kind.SIGNALLED:
        words = f"signalled {row.exit.signal}"
    if row.devices and row.state == State.RUNNING and not row.tasks:
        words = held(row.devices, row.idle)
    if row.causes:
        return f"({'; '.join(filter(None, (waiting, by_cause(row.causes, row.tasks))))})"
    if row.cause:
        words += f"{', BUT' if row.state == State.SUCCEEDED else ':'} {row.cause.message}"
    if row.tasks:
        return f"({words})" if words and row.state != State.SUCCEEDED else ""
    return f"{words} (attempt {row.attempt})".lstrip() if row.attempt > 1 else words


def waits_for(row: JobRow) -> str:
    """Such as "waiting for GPUs, 2nd in line, starts by 14:30"."""
    words = [row.waiting]
    if row.place:
        ending = {1: "st", 2: "nd", 3: "rd"}.get(row.place % 10 * (row.place % 100 // 10 != 1))
        words.append("next in line" if row.place == 1 else f"{row.place}{ending or 'th'} in line")
    if row.latest_start:  # rounded up, since only the minute is shown
        words.append(f"starts by {format_moment(min(row.latest_start + 59, 2e11), time.time())}")
    return ", ".join(filter(None, words))


def tally(counts: Mapping[str, int]) -> str:
    """Such as "3 running, 7 failed"."""
    return ", ".join(f"{count} {state}" for state, count in in_order(counts))


def in_order(counts: Mapping[str, int]) -> list[tuple[str, int]]:
    """The states that have any tasks. Those that only a later release knows come last."""
    return [(s, counts[s]) for s in dict.fromkeys((*State, *counts)) if counts.get(s)]


def _name(title: str) -> str:
    name = printable(title[: 2 * _NAME_WIDTH])
    return name if len(name) <= _NAME_WIDTH else name[: _NAME_WIDTH - 3] + "..."


def _time(row: JobRow) -> str:
    return "" if row.wall is None or row.tasks else format_duration(max(row.wall, 0))


def _padded(cells: list[str]) -> list[str]:
    widths = list(map(cell_len, cells))
    widest = max(widths)
    return [cell + " " * (widest - width) for cell, width in zip(cells, widths, strict=True)]
