"""The processes that a stop has suspended.

Some are watched for a forwarded signal (`decide.forwarding`), and some are parked (`decide.stop`).
Those that it finds suspended, as by Ctrl-Z or by a keeper that has died, are watched too.
"""

from __future__ import annotations

import os
import signal
from collections.abc import Collection, Iterable
from time import monotonic

from obit.decide.forwarding import told_by, worth_suspending
from obit.decide.stop import MOMENT, Plan
from obit.keeper.stop.tree import Tree
from obit.linux import pidfd, procfs, survey
from obit.model.process import Process, Table
from obit.model.reasons import Kind
from obit.model.stop import Rules

_LONGEST_WATCH = 1.0


class Suspensions:
    """Its owner calls `forwarded` on a short timer for as long as it is `watching`."""

    def __init__(self, tree: Tree, rules: Rules) -> None:
        self._tree, self._number = tree, rules.signal
        self._span = min(max(MOMENT, rules.grace / 100), rules.grace / 10, _LONGEST_WATCH)
        self._watched: dict[Process, int] = {}  # and the pid of its holder
        self._tried: set[tuple[Process, int]] = set()
        self._ever: set[Process] = set()  # all that have been suspended, by anyone
        self.parked: set[Process] = set()
        self._asleep_by = self._until = 0.0

    @property
    def watching(self) -> bool:
        return bool(self._watched)

    def adopt(self, processes: Iterable[Process]) -> None:
        """One that is held back gets no signal that would wake it. Each is woken only once."""
        for process in processes:
            if process.state == "T" and process not in self._ever:
                self._ever.add(process)
                self._watched[process], self._until = process.ppid, monotonic() + self._span

    def park(self, scripts: Collection[Process]) -> None:
        """A SIGSTOP that is only pending keeps a script from its next command as well."""
        for script in filter(self._suspend, set(scripts) - self.parked):
            self.parked.add(script)
            self._watched.pop(script, None)

    def prepare(self, plan: Plan, table: Table) -> bool:
        """Suspends those that must be so before the plan's signals go out. False until they are."""
        self.park(plan.parked)
        if not (plan.sends and plan.held):
            return True
        ledger, frail = self._tree.ledger, self._frail_group()
        session = self._tree.session or os.getsid(0)
        for pair in worth_suspending(table, plan, ledger, self._number, session, frail):
            process, holder = pair
            if pair not in self._tried and self._suspend(process):
                self._tried.add(pair)
                self._watched[process], self._until = holder, monotonic() + self._span
        # One that has yet to take its SIGSTOP would take a SIGTERM first, by its lower number.
        fresh = (procfs.read(process.pid) for process in (*self._watched, *self.parked))
        return monotonic() >= self._asleep_by or not any(p and p.state in "RS" for p in fresh)

    def forwarded(self) -> list[Process]:
        """Those whose holders have told them since the last call. They are woken."""
        told, over = [], monotonic() >= self._until
        for process, holder in list(self._watched.items()):
            if number := told_by(survey.pending(process.pid), process, self._number):
                told += self._tree.enter([process], number, by=holder)
            if over or process.identity in self._tree.ledger:
                del self._watched[process]
                _wake(process)
        if told:  # they may forward it in their turn
            self._until = monotonic() + self._span
        return told

    def unpark(self, keep: Collection[Process]) -> None:
        for process in self.parked.difference(keep):
            _wake(process)
        self.parked.intersection_update(keep)

    def close(self) -> None:
        self.unpark(keep=())
        while self._watched:
            _wake(self._watched.popitem()[0])

    def _frail_group(self) -> int | None:
        """On a terminal, the job shares the group of a script or program that has started obit.

        If that one has asked for the stop, it may be about to exit, which orphans the group.
        """
        if Kind.STOP_REQUESTED not in self._tree.log.reasons:
            return None
        front = procfs.read(os.getppid())
        starter = front and procfs.read(front.ppid)
        return starter.pgid if starter and starter.pgid == os.getpgrp() else None

    def _suspend(self, process: Process) -> bool:
        self._ever.add(process)
        self._asleep_by = monotonic() + self._span / 4
        return pidfd.send(*process.identity, signal.SIGSTOP)


def _wake(process: Process) -> None:
    pidfd.send(*process.identity, signal.SIGCONT)
