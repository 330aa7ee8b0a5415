"""A launch: tasks that are the ranks of one program, and are stopped together.

    running --> ending --------> stopping --> over
               (no more ranks;  (signals are  (nothing that they
                none can fail)   under way)    started is left)

The keeper carries the stop out, not the launcher. It therefore has the job's one ledger, and goes
on if the launcher is suspended or killed.
"""

from __future__ import annotations

from time import monotonic

from obit.linux import procfs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from obit.keeper.control import Client
    from obit.keeper.job import Job
    from obit.keeper.loop import Timer
    from obit.keeper.run import Run
    from obit.keeper.stopper import Stopper
    from obit.keeper.task import Task
    from obit.keeper.tree import Table, Tree
    from obit.linux.spawn import Launch
    from obit.model.process import Identity
    from obit.model.reasons import Kind

MARKER = "OBIT_LAUNCH"
_POLL = 0.02
_LONGEST_POLL = 0.25


class TaskLaunch:
    """`common` has what all its ranks are started with, and `changes` its own rules for a stop."""

    def __init__(
        self, job: Job, run: Run, client: Client, number: int, common: Launch, **changes: Any
    ) -> None:
        self._job, self.run, self.client, self.number = job, run, client, number
        self.common, self._changes = common, changes
        self.sponsor: Identity | None = None
        self.ranks: dict[int, Task] = {}
        self.live: set[Task] = set()
        self.failure: tuple[Kind, str, int] | None = None  # with the status that stands for it
        self.ending = self.over = False
        self._is_clean_up = bool(job.stage and job.stage.halt)
        self._tree: Tree | None = None
        self._stopper: Stopper | None = None
        self._known: set[Identity] = set()
        self._timer: Timer | None = None
        self._kill_wanted = False

    @property
    def tree(self) -> Tree:
        """Most launches end with nobody having to look at their processes."""
        self._tree = self._tree or self._job.tree_of(self._roots, self.run.step.name)
        return self._tree

    @property
    def is_ending(self) -> bool:
        """Also when the terminal or Slurm may have signalled the ranks before obit could."""
        halt = self._job.stage and self._job.stage.halt
        return self.ending or bool(halt and halt.outside_signal and not self._is_clean_up)

    @property
    def takes_ranks(self) -> bool:
        return not self.is_ending and not self._run_has_ended

    @property
    def _run_has_ended(self) -> bool:
        """Its warden may have another run's processes by now."""
        return self._job.runs.get(self.run.step.name) is not self.run

    def stop(self, delay: float = 0.0) -> None:
        """`delay` leaves the keeper time to learn that the ranks have had a signal already."""
        self.ending = True
        when = monotonic() + delay
        if (
            self._stopper is None
            and not self.over
            and not (self._timer and self._timer.when < when)
        ):
            self._schedule(when)

    def kill(self) -> None:
        self._kill_wanted = True
        if self._stopper and not self.over:
            self._stopper.kill(escalated=False)
        self.stop()

    def rank_ended(self, task: Task) -> None:
        self.live.discard(task)
        if self._stopper and not self.over:
            self._stopper.look_again()
            if not self.live:
                self._schedule(0)

    def close(self) -> None:
        self.over = True
        if self._timer:
            self._timer.cancel()
        if self._stopper:
            self._stopper.finish()

    def _schedule(self, when: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self._job.loop.call_at(when, self._advance)

    def _advance(self) -> None:
        self._timer = None
        if self._run_has_ended:
            self.close()
        elif self._stopper is None:
            self._begin()
        elif not self.live and not self.tree.processes():
            self.close()
            self._tell("over")
        elif not self.live:
            waited = monotonic() - self._began
            self._schedule(monotonic() + min(max(_POLL, waited / 20), _LONGEST_POLL))

    def _begin(self) -> None:
        from obit.keeper.stopper import Stopper

        if any(task.pid is None for task in self.live):  # a warden has yet to start them
            self._schedule(monotonic() + _POLL)
            return
        self._began = monotonic()
        rules, outer = self._job.rules(**self._changes), self.run.stopper
        shared = outer is not None and not self._is_clean_up
        if outer and shared:
            rules = outer.rules.replace(grace=max(outer.time_left(), 0), leftovers=False)
        if rules.scope == "leader":  # the ranks have no one leader
            rules = rules.replace(scope="cascade")
        self._stopper = stopper = Stopper(self._job.loop, self.tree, rules, self._began)
        stopper.on_snapshot = self._remember
        if self._kill_wanted:
            stopper.kill(escalated=False)
        else:
            stopper.begin(with_deadline=not shared)
        self._tell("stopping")
        if not self.live:
            self._schedule(0)

    def _tell(self, notice: str) -> None:
        self.client.channel.send({"notice": notice, "launch": self.number})

    def _remember(self, table: Table) -> None:
        self._known.update(process.identity for process in table.values())

    def _roots(self) -> list[int]:
        """The ranks, and those of the run's orphans that can be traced to one."""
        if self._run_has_ended:
            return []
        ranks = {task.pid for task in self.live}
        return [pid for pid in self.run.nursery.roots() if pid in ranks or self._is_orphan(pid)]

    def _is_orphan(self, pid: int) -> bool:
        process = procfs.read(pid)
        if process is None or pid in self.run.sponsors:
            return False
        if process.identity in self._known:
            return True
        mark = f"{MARKER}={self.common.env[MARKER]}".encode()
        return mark in procfs.contents(procfs.folder(pid) + "/environ").split(b"\0")
