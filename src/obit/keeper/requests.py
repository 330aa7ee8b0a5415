"""Signals to obit, and whether the job has had them too.

A signal can come to the front process, which passes it on, or to the keeper, or to both. It comes
to both when it was sent to many processes at once: by the terminal or by `kill %1`, to a process
group that the job shares on a terminal, or by Slurm or systemd, to everything. The job then has
it already, and must not get it again.
"""

from __future__ import annotations

import os
from time import monotonic

from obit.linux import procfs
from obit.linux.signalfd import KERNEL
from obit.model.reasons import Kind
from obit.model.signals import signal, signal_name

TYPE_CHECKING = False
if TYPE_CHECKING:
    from obit.keeper.job import Job
    from obit.keeper.keeper import Keeper
    from obit.model.process import Process

STOPPING = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)

_MANAGERS = ("slurmstepd", "systemd")  # these signal every process of a job, one by one
_MANAGER_WAIT = 0.25
_GROUP_WAIT = 0.05
_TWIN_WINDOW = 1.0


class _Copy:
    """A signal that has come by one way, and may yet come by the other."""

    def __init__(self, direct: bool, wait: float, group: int | None) -> None:
        self.direct, self.wait, self.group = direct, wait, group
        self.at = monotonic()
        self.twinned = False


class Requests:
    def __init__(self, keeper: Keeper) -> None:
        self._keeper = keeper
        self._single: dict[tuple[int, int], _Copy] = {}

    def heard(self, job: Job, number: int, sender: int, direct: bool) -> None:
        first = self._single.pop((number, sender), None)
        if first and first.direct != direct and monotonic() < first.at + _TWIN_WINDOW:
            first.twinned = True
            if first.wait and number in STOPPING and job.stage and job.stage.halt:
                job.stage.halt.enter(number, first.group)
            return
        process = procfs.read(sender) if sender > 0 else None
        copy = self._single[number, sender] = self._classify(number, sender, process, direct)
        from_terminal = direct and sender == KERNEL and self._keeper.on_terminal
        if number not in STOPPING:
            if not from_terminal and sender != KERNEL:
                job.loop.call_later(copy.wait, lambda: self._pass_on(job, number, copy))
            return
        under_way = bool(job.stage and job.stage.halt)
        halt = job.stop(Kind.STOP_REQUESTED, _describe(number, sender, process), asked_by=number)
        if halt and from_terminal:
            halt.enter(number, copy.group)
        elif halt and not under_way:
            halt.start_later(copy.wait, number) if copy.wait else halt.start(hook=True)

    def _classify(self, number: int, sender: int, process: Process | None, direct: bool) -> _Copy:
        if process and process.command in _MANAGERS:
            return _Copy(direct, _MANAGER_WAIT, None)
        me = os.getpid()
        # A shell that passes a hang-up on to its jobs exits at once, and is then no ancestor.
        hang_up = number == signal.SIGHUP
        # A stranger that signals both of obit's processes has more likely picked them by name.
        if self._keeper.on_terminal and (
            hang_up
            or sender == KERNEL
            or sender in procfs.ancestors(me)
            or me in procfs.ancestors(sender)
        ):
            return _Copy(direct, _GROUP_WAIT, os.getpgrp())
        return _Copy(direct, 0.0, None)

    def _pass_on(self, job: Job, number: int, copy: _Copy) -> None:
        if job is self._keeper.job and not (copy.twinned and copy.wait):
            job.signal(number)


def patience_with(keeper: Keeper, sender: int) -> float:
    """How long it can take to learn that a signal from this sender went to the whole job."""
    process = procfs.read(sender) if sender > 0 else None
    if process and process.command in _MANAGERS:
        return _MANAGER_WAIT
    return _GROUP_WAIT if keeper.on_terminal else 0.0


def _describe(number: int, sender: int, process: Process | None) -> str:
    name = signal_name(number)
    if sender == KERNEL:
        return f"{name} from the terminal" + (" (Ctrl-C)" if number == signal.SIGINT else "")
    if sender <= 0:
        return f"{name} from outside its pid namespace"
    return f"{name} from pid {sender}" + (f" ({process.command})" if process else "")
