"""One run of a step, from the start of its leader until its tree is empty."""

from __future__ import annotations

import os
from time import monotonic

from obit.model.report import Exit
from obit.model.signals import signal, signal_name

TYPE_CHECKING = False
if TYPE_CHECKING:
    from obit.decide.stop import Rules
    from obit.keeper.loop import Timer
    from obit.keeper.nursery import Nursery
    from obit.keeper.stage import Stage
    from obit.keeper.stopper import Stopper
    from obit.keeper.tree import Table, Tree
    from obit.linux.spawn import LaunchError
    from obit.model.process import Identity, Process
    from obit.model.spec import Step

# Helpers such as multiprocessing's resource tracker end by themselves just after their parent.
_LINGER = 0.05
# slurmstepd signals a job's processes one by one, and the leader's turn can come before obit's.
_LINGER_IN_SLURM = 1.0
_MOST_NAMED = 3


class Run:
    def __init__(self, stage: Stage, step: Step, nursery: Nursery) -> None:
        self._stage, self._job, self.step, self.nursery = stage, stage.job, step, nursery
        self.log = stage.job.log
        self.sponsors: dict[int, Identity] = {}  # a task's pid, and the client that asked for it
        self._tree: Tree | None = None
        self.pid: int | None = None
        self.exit: Exit | None = None
        self.ended_at: float | None = None
        self.error: str | None = None
        self.stopped = False  # its leader was alive when a stop reached it
        self.stopper: Stopper | None = None
        self._linger: Timer | None = None
        self._leftovers_seen = False

    @property
    def tree(self) -> Tree:
        """Most runs end with nobody having to look at their processes."""
        if self._tree is None:
            self._tree = self._job.tree_of(self.nursery.roots, self.step.name)
            self._tree.leader, self._tree.sponsors = self.pid, self.sponsors
        return self._tree

    # The nursery calls these four.

    def started(self, pid: int) -> None:
        self.pid = pid
        self.log.write("run", step=self.step.name, pid=pid)
        if self.stopper:  # the stop came while a warden was starting it
            self._begin(self.stopper)

    def not_started(self, error: LaunchError) -> None:
        self.log.write("run", step=self.step.name, pid=None)
        self.error = str(error)
        self.ended(Exit(code=error.status))
        self.reaped(empty=True)

    def ended(self, exit: Exit) -> None:
        self.exit, self.ended_at = exit, self.log.at()
        self._job.oom.look(exit)
        halt = self._stage.halt
        self.stopped |= self._job.oom.found or bool(halt and halt.outside_signal)
        crashed = exit.signal is not None and not (self.stopped and self._explains(exit.signal))
        self._stage.leader_ended(self, failed=crashed or (exit.code != 0 and not self.stopped))

    def reaped(self, empty: bool) -> None:
        if self.exit is not None and empty:
            self.nursery.on_reaped = None
            if self._linger:
                self._linger.cancel()
            if self.stopper:
                self.stopper.finish()
            self._stage.tree_emptied(self)
        elif self.stopper:
            self.stopper.look_again()
        elif self.exit is not None and not self._leftovers_seen and not self._stage.halt:
            self._leftovers_seen = True
            if self._job.spec.leftovers == "wait":
                self._list_leftovers(self.tree.processes())
            else:
                termed = self.exit.status == 128 + signal.SIGTERM
                linger = _LINGER_IN_SLURM if termed and "SLURMD_NODENAME" in os.environ else _LINGER
                self._linger = self._job.loop.call_later(linger, self._stop_leftovers)

    def stop(self, rules: Rules, began: float) -> Stopper:
        """A run has one stop. If its leftovers are being stopped already, that stop stands."""
        if self.stopper is None:
            from obit.keeper.stopper import Stopper

            over = self.exit is not None and not self.stopped and self._job.spec.leftovers != "wait"
            self.stopper = Stopper(self._job.loop, self.tree, rules.replace(leftovers=over), began)
            if over:
                self.stopper.on_snapshot = self._list_leftovers
                self.stopper.on_signalled = self._tell_of_leftovers
            if self.pid is not None:
                self._begin(self.stopper)
        return self.stopper

    def _begin(self, stopper: Stopper) -> None:
        self.stopped |= self.exit is None
        self.tree.leader = self.pid
        stopper.begin()

    def _explains(self, name: str) -> bool:
        """Whether the stop explains a death by this signal. A reader's end explains SIGPIPE."""
        if name == "SIGKILL":
            return self._job.oom.found or bool(self.stopper and self.stopper.killed_at)
        halt = self._stage.halt
        sent = (halt.rules.signal, halt.outside_signal or signal.SIGTERM) if halt else ()
        return name in map(signal_name, (signal.SIGPIPE, signal.SIGTERM, *sent))

    def _stop_leftovers(self) -> None:
        self.stop(self._job.rules(), monotonic())

    def _list_leftovers(self, table: Table) -> None:
        for process in table.values():
            fields = {"pid": process.pid, "command": process.command}
            self.log.write("leftover", step=self.step.name, **fields)

    def _tell_of_leftovers(self, processes: list[Process], number: int) -> None:
        names = ", ".join(map(str, processes[:_MOST_NAMED]))
        if len(processes) > _MOST_NAMED:
            names += f" and {len(processes) - _MOST_NAMED} more"
        advice = "" if self._job.spec.given("leftovers") else " (--leftovers wait would wait)"
        message = f"{self.step.name} left {names} running; sent {signal_name(number)}{advice}"
        self.log.note(message)
        self._stage.left_processes(self)
