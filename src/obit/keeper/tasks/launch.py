"""A launch: tasks that are the ranks of one program, and are stopped together.

    running --> ending --------> stopping --> over
               (no more ranks;  (signals are  (nothing that they
                none can fail)   under way)    started is left)

The keeper carries the stop out, not the launcher. It therefore has the job's one ledger, and goes
on if the launcher is suspended or killed.
"""

from time import monotonic
from typing import NamedTuple

from obit.keeper.peer import Peer
from obit.keeper.protocol import LaunchOver, LaunchStopping
from obit.keeper.steps.run import Run
from obit.keeper.steps.runner import StepRunner
from obit.keeper.stop.tree import Tree, Trees
from obit.keeper.stop.tree_stop import TreeStop
from obit.keeper.tasks.task import Task
from obit.linux import procfs
from obit.linux.spawn import SpawnPlan
from obit.model.process import Identity, Table
from obit.model.stop import Rules, StopRequest
from obit.wire.loop import Loop, Timer

LAUNCH_VARIABLE = "OBIT_LAUNCH"
_POLL = 0.02
_LONGEST_POLL = 0.25


class Failure(NamedTuple):
    reason: StopRequest
    status: int  # what the launcher exits with for it


class Launch:
    """`common` is what all its ranks are started with, and `rules` are for a stop of it alone."""

    def __init__(
        self,
        loop: Loop,
        trees: Trees,
        steps: StepRunner,
        run: Run,
        launcher: Peer,
        number: int,
        common: SpawnPlan,
        rules: Rules,
    ) -> None:
        self._loop, self._trees, self._steps, self._rules = loop, trees, steps, rules
        self.run, self.launcher, self.number, self.common = run, launcher, number, common
        self.client: Identity | None = None  # the launcher's process
        self.ranks: dict[int, Task] = {}
        self.live: set[Task] = set()
        self.failure: Failure | None = None
        self.ending = self.over = False
        self._is_clean_up = steps.job_stop is not None
        self._tree: Tree | None = None
        self._tree_stop: TreeStop | None = None
        self._known: set[Identity] = set()
        self._timer: Timer | None = None
        self._kill_wanted = False

    @property
    def tree(self) -> Tree:
        """Made when it is first needed, since most launches end with nobody looking at them."""
        self._tree = self._tree or self._trees.under(self._roots, self.run.step.name)
        return self._tree

    @property
    def is_ending(self) -> bool:
        """Whether its stop has begun, or the terminal or Slurm may have signalled its ranks."""
        stop = self._steps.job_stop
        return self.ending or bool(stop and stop.outside_signal and not self._is_clean_up)

    @property
    def takes_ranks(self) -> bool:
        return not self.is_ending and not self._run_has_ended

    @property
    def _run_has_ended(self) -> bool:
        """If it has, its StepReaper may have another run's processes by now."""
        return self._steps.runs.get(self.run.step.name) is not self.run

    def stop(self, delay: float = 0.0) -> None:
        """`delay` leaves the keeper time to learn that the ranks have had a signal already."""
        self.ending = True
        when = monotonic() + delay
        if (
            self._tree_stop is None
            and not self.over
            and not (self._timer and self._timer.when < when)
        ):
            self._schedule(when)

    def kill(self) -> None:
        self._kill_wanted = True
        if self._tree_stop and not self.over:
            self._tree_stop.kill(escalated=False)
        self.stop()

    def rank_ended(self, task: Task) -> None:
        self.live.discard(task)
        if self._tree_stop and not self.over:
            self._tree_stop.look_again()
            if not self.live:
                self._schedule(0)

    def close(self) -> None:
        self.over = True
        if self._timer:
            self._timer.cancel()
        if self._tree_stop:
            self._tree_stop.finish()

    def _schedule(self, when: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self._loop.call_at(when, self._advance)

    def _advance(self) -> None:
        self._timer = None
        if self._run_has_ended:
            self.close()
        elif self._tree_stop is None:
            self._begin()
        elif not self.live and not self.tree.processes():
            self.close()
            self.launcher.channel.send(LaunchOver(launch=self.number))
        elif not self.live:
            waited = monotonic() - self._began
            self._schedule(monotonic() + min(max(_POLL, waited / 20), _LONGEST_POLL))

    def _begin(self) -> None:
        if any(task.pid is None for task in self.live):  # a StepReaper has yet to start them
            self._schedule(monotonic() + _POLL)
            return
        self._began = monotonic()
        rules, outer = self._rules, self.run.tree_stop
        shared = outer is not None and not self._is_clean_up
        if outer and shared:
            rules = outer.rules.replace(grace=max(outer.time_left(), 0), leftovers=False)
        if rules.scope == "leader":  # the ranks have no one leader
            rules = rules.replace(scope="cascade")
        self._tree_stop = tree_stop = TreeStop(self._loop, self.tree, rules, self._began)
        tree_stop.on_snapshot = self._remember
        if self._kill_wanted:
            tree_stop.kill(escalated=False)
        elif not (shared and rules.scope == "tree"):  # that stop has signalled them all already
            tree_stop.begin(with_deadline=not shared)
        self.launcher.channel.send(LaunchStopping(launch=self.number))
        if not self.live:
            self._schedule(0)

    def _remember(self, table: Table) -> None:
        self._known.update(process.identity for process in table.values())

    def _roots(self) -> list[int]:
        """The ranks, and those of the run's orphans that can be traced to one."""
        if self._run_has_ended:
            return []
        ranks = {task.pid for task in self.live}
        return [pid for pid in self.run.reaper.roots() if pid in ranks or self._is_orphan(pid)]

    def _is_orphan(self, pid: int) -> bool:
        process = procfs.read(pid)
        if process is None or pid in self.run.clients:
            return False
        if process.identity in self._known:
            return True
        mark = f"{LAUNCH_VARIABLE}={self.common.env_changes[LAUNCH_VARIABLE]}".encode()
        return mark in procfs.contents(procfs.folder(pid) + "/environ").split(b"\0")
