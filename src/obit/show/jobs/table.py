"""The table of `obit ls`."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from unicodedata import combining, east_asian_width

from obit.model.reasons import Kind, State
from obit.model.text import printable
from obit.model.units import format_duration
from obit.show.jobs.row import JobRow

_NAME_WIDTH = 40
_COLOURS = {"running": 36, "stopping": 35, "succeeded": 32, "failed": 31, "stopped": 33, "lost": 31}


def print_jobs(rows: Sequence[JobRow]) -> None:
    coloured = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    text = "".join(line + "\n" for line in job_table(rows, coloured))
    sys.stdout.buffer.write(text.encode(sys.stdout.encoding, "backslashreplace"))


def job_table(rows: Sequence[JobRow], coloured: bool = False) -> list[str]:
    columns = {
        "ID": [row.id for row in rows],
        "NAME": [_name(row) for row in rows],
        "QUEUE": [printable(row.queue) for row in rows],
        "TIME": [_time(row) for row in rows],
        "STATE": [printable(row.state) for row in rows],
        "REASON": [printable(explanation(row)) for row in rows],
    }
    if set(columns["QUEUE"]) <= {"default"}:
        del columns["QUEUE"]
    padded = [_padded([heading, *cells]) for heading, cells in columns.items()]
    if coloured:
        padded[-2][1:] = [f"\x1b[{_COLOURS.get(c.rstrip(), 0)}m{c}\x1b[0m" for c in padded[-2][1:]]
    return ["  ".join(cells).rstrip() for cells in zip(*padded, strict=True)]


def explanation(row: JobRow) -> str:
    """Why a job ended or has not started, or how the tasks of an array fare."""
    words = row.waiting or row.reason or ""
    if words is Kind.EXITED:
        words = f"exited {row.exit.code}"
    elif words is Kind.SIGNALLED:
        words = f"signalled {row.exit.signal}"
    if row.tasks:
        telling = words and row.state != State.SUCCEEDED
        return tally(row.tasks) + (f" ({words})" if telling else "")
    return f"{words} (attempt {row.attempt})".lstrip() if row.attempt > 1 else words


def tally(counts: Mapping[str, int]) -> str:
    """Such as "3 running, 7 failed". States that only a later release knows come last."""
    states = dict.fromkeys((*State, *counts))
    return ", ".join(f"{counts[state]} {state}" for state in states if counts.get(state))


def _name(row: JobRow) -> str:
    name = printable(f"{row.name} {row.item}" if row.item and row.index else row.name)
    return name if len(name) <= _NAME_WIDTH else name[: _NAME_WIDTH - 3] + "..."


def _time(row: JobRow) -> str:
    return "" if row.wall is None or row.tasks else format_duration(max(row.wall, 0))


def _padded(cells: list[str]) -> list[str]:
    widths = list(map(_width, cells))
    widest = max(widths)
    return [cell + " " * (widest - width) for cell, width in zip(cells, widths, strict=True)]


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(2 if east_asian_width(c) in "WF" else not combining(c) for c in text)
