"""Sees the stop signals that parents forward. `decide.forwarding` has the idea and the rules."""

from __future__ import annotations

import os
from time import monotonic

from obit.decide.forwarding import told_by, worth_suspending
from obit.decide.stop import MOMENT
from obit.linux import pidfd, procfs, survey
from obit.model.signals import signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from obit.decide.stop import Plan, Rules
    from obit.keeper.tree import Table, Tree
    from obit.model.process import Process

_LONGEST = 1.0


class Lookout:
    """Its owner calls `look` on a short timer for as long as it is `watching`."""

    def __init__(self, tree: Tree, rules: Rules) -> None:
        self._tree, self._number = tree, rules.signal
        self._span = min(max(MOMENT, rules.grace / 100), rules.grace / 10, _LONGEST)
        self._suspended: dict[Process, int] = {}  # and the pid of its holder
        self._tried: set[tuple[Process, int]] = set()
        self._asleep_by = self._until = 0.0

    @property
    def watching(self) -> bool:
        return bool(self._suspended)

    def is_ready_for(self, plan: Plan, table: Table) -> bool:
        """Suspends those whom the plan's signals may be forwarded to. False until they are."""
        if not (plan.sends and plan.held):
            return True
        now = monotonic()
        for pair in worth_suspending(table, plan, self._tree.ledger, self._number, os.getsid(0)):
            process, holder = pair
            if pair not in self._tried and pidfd.send(*process.identity, signal.SIGSTOP):
                self._tried.add(pair)
                self._suspended[process] = holder
                self._asleep_by = now + self._span / 4
                self._until = now + self._span
        # One that has yet to take its SIGSTOP would take a SIGTERM first, by its lower number.
        states = (procfs.read(process.pid) for process in self._suspended)
        return now >= self._asleep_by or not any(p and p.state in "RS" for p in states)

    def look(self) -> list[Process]:
        """Returns those that have newly been told."""
        told, over = [], monotonic() >= self._until
        for process, holder in list(self._suspended.items()):
            pending = survey.pending(process.pid)
            if number := told_by(pending, process, self._number):
                told += self._tree.enter([process], number, by=holder)
            if number or over or process.identity in self._tree.ledger:
                self._resume(process)
        if told:  # they may forward it in their turn
            self._until = monotonic() + self._span
        return told

    def close(self) -> None:
        for process in list(self._suspended):
            self._resume(process)

    def _resume(self, process: Process) -> None:
        del self._suspended[process]
        pidfd.send(*process.identity, signal.SIGCONT)
