"""Signals to obit, and whether the job has had them too.

A signal can come to the front process, which passes it on, or to the keeper, or to both. It comes
to both when it was sent to many processes at once: by the terminal or by `kill %1`, to a process
group that the job shares on a terminal, or by Slurm or systemd, to everything. The job then has
it already, and must not get it again.

A keeper that has a scope of its own hears of the scope's stop as a SIGCONT from systemd.
"""

from __future__ import annotations

import os
import signal
from time import monotonic

from obit.decide.triggers import Emit, SignalAsked, StopAsked, StopSignalSeen
from obit.keeper.process import KeeperProcess
from obit.linux import procfs
from obit.linux.signalfd import KERNEL
from obit.linux.systemd import scope
from obit.model.process import Process
from obit.model.signals import signal_name
from obit.model.stop import UNSEEN_SENDER, StopRequest, shutdown_request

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


class OutsideSignals:
    """Turns each signal, or each pair of copies of one, into triggers."""

    def __init__(self, keeper: KeeperProcess) -> None:
        self._keeper, self._loop, self._on_terminal = keeper, keeper.loop, keeper.on_terminal
        self._single: dict[tuple[int, int], _Copy] = {}

    def heard(self, number: int, sender: int, direct: bool, emit: Emit, grace: float) -> None:
        """`direct` is for a signal to the keeper itself, not its front. `grace` is the job's."""
        process = procfs.read(sender) if sender > 0 else None
        by_systemd = process is not None and process.command == "systemd"
        if number == signal.SIGCONT:
            if by_systemd and self._keeper.scope:
                request = StopRequest(message="systemd is stopping its scope")
                emit(StopAsked(request=self._dismissal(request, grace)))
            return
        first = self._single.pop((number, sender), None)
        if first and first.direct != direct and monotonic() < first.at + _TWIN_WINDOW:
            first.twinned = True
            if first.wait and number in STOPPING:
                emit(StopSignalSeen(signal=number, group=first.group))
            return
        copy = self._single[number, sender] = self._classify(number, sender, process, direct)
        if number in STOPPING:
            request = StopRequest(
                message=_describe(number, sender, process),
                asked_by=signal_name(number),
                sender=process.command if process else UNSEEN_SENDER if sender > 0 else None,
                from_terminal=sender == KERNEL,
            )
            if by_systemd:
                request = self._dismissal(request, grace)
            emit(StopAsked(request=request, wait=copy.wait))
            # Without a front, no second copy can come to show that the job had it too.
            to_all = (by_systemd and not self._keeper.front) or (
                sender == KERNEL and self._on_terminal
            )
            if direct and to_all:
                emit(StopSignalSeen(signal=number, group=copy.group))
        elif sender != KERNEL:
            self._loop.call_later(copy.wait, lambda: _pass_on(number, copy, emit))

    def _dismissal(self, request: StopRequest, grace: float) -> StopRequest:
        """systemd's request to stop: `request` itself, unless the machine is going down."""
        self._keeper.dismissed = True
        if (allowed := scope.time_to_shut_down()) is None:
            return request
        return shutdown_request(allowed, grace)

    def _classify(self, number: int, sender: int, process: Process | None, direct: bool) -> _Copy:
        if _is_manager(process, sender):
            return _Copy(direct, _MANAGER_WAIT, None)
        me = os.getpid()
        # A shell that passes a hang-up on to its jobs exits at once, and is then no ancestor.
        hang_up = number == signal.SIGHUP
        # A stranger that signals both of obit's processes has more likely picked them by name.
        if self._on_terminal and (
            hang_up
            or sender == KERNEL
            or sender in procfs.ancestors(me)
            or me in procfs.ancestors(sender)
        ):
            return _Copy(direct, _GROUP_WAIT, os.getpgrp())
        return _Copy(direct, 0.0, None)


def _is_manager(process: Process | None, sender: int) -> bool:
    """On a cluster's node, a sender that /proc hides is taken for root's slurmstepd."""
    if process is None:
        return sender > 0 and "SLURMD_NODENAME" in os.environ and "OBIT_SOCKET" not in os.environ
    return process.command in _MANAGERS


def _pass_on(number: int, copy: _Copy, emit: Emit) -> None:
    if not (copy.twinned and copy.wait):
        emit(SignalAsked(signal=number))


def patience_with(sender: int, on_terminal: bool) -> float:
    """How long it can take to learn that a signal from this sender went to the whole job."""
    process = procfs.read(sender) if sender > 0 else None
    if _is_manager(process, sender):
        return _MANAGER_WAIT
    return _GROUP_WAIT if on_terminal else 0.0


def _describe(number: int, sender: int, process: Process | None) -> str:
    name = signal_name(number)
    if sender == KERNEL:
        return f"{name} from the terminal" + (" (Ctrl-C)" if number == signal.SIGINT else "")
    if sender <= 0:
        return f"{name} from outside its pid namespace"
    return f"{name} from pid {sender}" + (f" ({process.command})" if process else "")
