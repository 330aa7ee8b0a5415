"""One run of a step, from the start of its leader until its tree is empty."""

from __future__ import annotations

import os
import signal
from time import monotonic
from typing import Protocol

from obit.keeper.log import Log
from obit.keeper.spawn.reaper import Reaper
from obit.keeper.stop.job_stop import JobStop
from obit.keeper.stop.tree import Tree, Trees
from obit.keeper.stop.tree_stop import TreeStop
from obit.linux.spawn import LaunchError
from obit.model.events import LeftoverFound, RunStarted
from obit.model.process import Identity, Process, Table
from obit.model.signals import signal_name
from obit.model.spec import JobSpec, Step
from obit.model.status import Exit
from obit.model.stop import Rules
from obit.wire.loop import Loop, Timer

# Helpers such as multiprocessing's resource tracker end by themselves just after their parent.
_LINGER = 0.05
# slurmstepd signals a job's processes one by one, and the leader's turn can come before obit's.
_LINGER_IN_SLURM = 1.0
_MOST_NAMED = 3


class Owner(Protocol):
    """What a run asks of the StepRunner, and tells it."""

    job_stop: JobStop | None

    def ran_out_of_memory(self, exit: Exit) -> bool: ...
    def leader_ended(self, run: Run, exit: Exit, failed: bool) -> None: ...
    def left_processes(self, run: Run) -> None: ...
    def tree_emptied(self, run: Run) -> None: ...


class Run:
    def __init__(
        self,
        loop: Loop,
        log: Log,
        spec: JobSpec,
        step: Step,
        reaper: Reaper,
        trees: Trees,
        owner: Owner,
    ) -> None:
        self._loop, self._log, self._spec, self._trees, self._owner = loop, log, spec, trees, owner
        self.step, self.reaper = step, reaper
        self.clients: dict[int, Identity] = {}  # a task's pid, and the client that asked for it
        self._tree: Tree | None = None
        self.pid: int | None = None
        self.exit: Exit | None = None
        self.error: str | None = None
        self.stopped = False  # its leader was alive when a stop reached it
        self.tree_stop: TreeStop | None = None
        self._linger: Timer | None = None
        self._leftovers_seen = False

    @property
    def tree(self) -> Tree:
        """Made when it is first needed, since most runs end with nobody looking at them."""
        if self._tree is None:
            self._tree = self._trees.under(self.reaper.roots, self.step.name)
            self._tree.leader, self._tree.clients = self.pid, self.clients
        return self._tree

    # The reaper calls the next four.

    def started(self, pid: int) -> None:
        self.pid = pid
        self._log.write(RunStarted(step=self.step.name, pid=pid))
        if self.tree_stop:  # the stop came while a StepReaper was starting it
            self._begin(self.tree_stop)

    def not_started(self, error: LaunchError) -> None:
        self._log.write(RunStarted(step=self.step.name, pid=None))
        self.error = str(error)
        self.ended(Exit(code=error.status))
        self.reaped(empty=True)

    def ended(self, exit: Exit) -> None:
        self.exit = exit
        out_of_memory = self._owner.ran_out_of_memory(exit)
        job_stop = self._owner.job_stop
        self.stopped |= out_of_memory or bool(job_stop and job_stop.outside_signal)
        if exit.signal is None:
            failed = exit.code != 0 and not self.stopped
        else:
            failed = not (self.stopped and self._stop_explains(exit.signal, out_of_memory))
        self._owner.leader_ended(self, exit, failed)

    def reaped(self, empty: bool) -> None:
        if self.exit is not None and empty:
            self.reaper.on_reaped = None
            if self._linger:
                self._linger.cancel()
            if self.tree_stop:
                self.tree_stop.finish()
            self._owner.tree_emptied(self)
        elif self.tree_stop:
            self.tree_stop.look_again()
        elif self.exit is not None and not self._leftovers_seen and not self._owner.job_stop:
            self._leftovers_seen = True
            if self._spec.leftovers == "wait":
                self._list_leftovers(self.tree.processes())
            else:
                termed = self.exit.status == 128 + signal.SIGTERM
                linger = _LINGER_IN_SLURM if termed and "SLURMD_NODENAME" in os.environ else _LINGER
                self._linger = self._loop.call_later(linger, self._stop_leftovers)

    def stop(self, rules: Rules, began: float) -> TreeStop:
        """A run has one stop. If its leftovers are being stopped already, that stop stands."""
        if self.tree_stop is None:
            over = self.exit is not None and not self.stopped and self._spec.leftovers != "wait"
            self.tree_stop = TreeStop(self._loop, self.tree, rules.replace(leftovers=over), began)
            if over:
                self.tree_stop.on_snapshot = self._list_leftovers
                self.tree_stop.on_signalled = self._tell_of_leftovers
            if self.pid is not None:
                self._begin(self.tree_stop)
        return self.tree_stop

    def _begin(self, tree_stop: TreeStop) -> None:
        self.stopped |= self.exit is None
        self.tree.leader = self.pid
        tree_stop.begin()

    def _stop_explains(self, name: str, out_of_memory: bool) -> bool:
        """Whether the stop explains a death by this signal. A reader's end explains SIGPIPE."""
        if name == "SIGKILL":
            return out_of_memory or bool(self.tree_stop and self.tree_stop.killed_at)
        stop = self._owner.job_stop
        sent = (stop.rules.signal, stop.outside_signal or signal.SIGTERM) if stop else ()
        return name in map(signal_name, (signal.SIGPIPE, signal.SIGTERM, *sent))

    def _stop_leftovers(self) -> None:
        self.stop(self._spec.stop_rules(), monotonic())

    def _list_leftovers(self, table: Table) -> None:
        step = self.step.name
        self._log.write(
            *(LeftoverFound(step=step, pid=p.pid, command=p.command) for p in table.values())
        )

    def _tell_of_leftovers(self, processes: list[Process], number: int) -> None:
        names = ", ".join(map(str, processes[:_MOST_NAMED]))
        if len(processes) > _MOST_NAMED:
            names += f" and {len(processes) - _MOST_NAMED} more"
        advice = "" if self._spec.given("leftovers") else " (--leftovers wait would wait)"
        self._log.note(f"{self.step.name} left {names} running; sent {signal_name(number)}{advice}")
        self._owner.left_processes(self)
