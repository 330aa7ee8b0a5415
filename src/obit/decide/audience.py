"""Who gets a signal that is a message to the job, and not its stop."""

from __future__ import annotations

import signal
from collections.abc import Collection

from obit.decide import programs
from obit.model.process import Process, parents_first
from obit.model.stop import Audience

_FOR_EVERYONE = (
    *(signal.SIGKILL, signal.SIGTERM, signal.SIGABRT),
    *(signal.SIGSTOP, signal.SIGTSTP, signal.SIGCONT),
)


def default_audience(number: int, preferred: Audience) -> Audience:
    """Who gets a signal: the whole tree if its purpose is to stop or kill, else `preferred`."""
    return "tree" if number in _FOR_EVERYONE and preferred == "handlers" else preferred


def audience(
    table: dict[int, Process], leaders: Collection[int], number: int, to: Audience
) -> list[Process]:
    order = parents_first(table)
    if to != "handlers":
        return [process for process in order if to == "tree" or process.pid in leaders]
    chosen: list[Process] = []
    covered: set[int] = set()
    for process in order:
        if process.ppid in covered:
            covered.add(process.pid)
        elif _handles(process, number):
            chosen.append(process)
            covered.add(process.pid)
    return chosen


def _handles(process: Process, number: int) -> bool:
    if programs.is_forking(process) or programs.is_shell(process):
        handled = bool(process.caught >> (number - 1) & 1)
    else:
        handled = process.handles(number)
    return handled and not programs.only_seems_to_handle(process, number)
