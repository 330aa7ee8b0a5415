"""The stop of a Slurm step's processes on one node. `step` starts it there, and speaks with it.

    STEP RULES

The step's cgroup, which is beside this process's own, proves which processes are the step's.

Slurm kills a step when its tasks on a node have ended, and may do so on every node when one task
has failed. So a task that would die of the signal, as a wrapper script does, is parked: it is
suspended, and the rest are stopped as if it had died. It gets its signal once they have ended on
every node. A script that traps the signal gets it at once, and is detained at its exit until then.
"""

from __future__ import annotations

import os
import signal
import sys
from contextlib import suppress
from functools import partial
from time import monotonic, thread_time

from obit.decide import programs, roles
from obit.decide.stop import MOMENT, Cascade
from obit.engines.slurm.step import ENDED, FOUND, SAVED, UNPROVEN
from obit.keeper.log import Log
from obit.keeper.stop.tree import Tree, Trees
from obit.keeper.stop.tree_stop import TreeStop
from obit.linux import cgroup, pidfd, pipes, procfs, ptrace, survey
from obit.linux.cgroup import Cgroup
from obit.model.process import Process, Table
from obit.model.stop import Rules
from obit.wire.codec import line, loads
from obit.wire.journal import Journal
from obit.wire.loop import Loop

_LOOK = 0.02


def main() -> None:
    step, rules = sys.argv[1], Rules.from_data(loads(sys.argv[2]))
    # If Slurm cancels the job meanwhile, the parked tasks must still be seen to.
    signal.signal(signal.SIGTERM, lambda *_: None)
    group = cgroup.of_slurm_step(step) if pidfd.available() else None
    if group is None:
        _tell(UNPROVEN)
        return
    tree = _StepTree(group)
    _tell(FOUND if tree.processes() else ENDED)
    if os.read(0, 1):
        # The tasks have no one leader.
        _StepStop(tree, rules.replace(scope="cascade") if rules.scope == "leader" else rules).run()


def _tell(word: str) -> None:
    with suppress(OSError):  # srun has gone, and the stop goes on without it
        os.write(1, line({"step": word}))


class _StepTree(Tree):
    """The processes in a step's cgroup, but for slurmstepd and tasks that are taken for dead."""

    def __init__(self, group: Cgroup) -> None:
        self._group, self.given = group, set[str]()
        super().__init__(Trees(Log(Journal(-1)), self.given), group.pids, "")
        self.taken_for_dead: set[int] = set()

    def processes(self) -> Table:
        found = [process for process in map(procfs.read, self._group.pids()) if process]
        # A pid may have been reused since the first list. One whose holder is still there when it
        # is signalled had that holder at the second.
        members = set(self._group.pids())
        # A task has slurmstepd's name too, until its prolog is over.
        others = {p.pid for p in found if p.command == "slurmstepd" and p.ppid not in members}
        members -= others | self.taken_for_dead
        return {p.pid: p for p in found if p.alive and p.pid in members}

    def refresh(self, table: Table, number: int) -> Table:
        live = {pid: process for pid, process in table.items() if pid not in self.taken_for_dead}
        return super().refresh(live, number)

    def tasks(self) -> list[Process]:
        """slurmstepd's children, though /proc may hide it. The step's orphans go to init."""
        table = self.processes()
        tasks = [p for p in table.values() if p.ppid not in table and p.ppid > 1]
        self.given.update(survey.stdin_of(task.pid) for task in tasks)
        self.session = tasks[0].session if tasks else None
        return tasks

    def kill(self) -> list[Process]:
        victims = list(self.processes().values())
        for process in victims:
            pidfd.send(*process.identity, signal.SIGKILL)
        return victims


class _StepStop:
    def __init__(self, tree: _StepTree, rules: Rules) -> None:
        self._loop, self._tree, self._rules = Loop(), tree, rules
        self._cascade = Cascade(rules, tree.ledger)
        self._parked: list[Process] = []
        self._idlers: set[int] = set()
        self._saved = self._all_saved = False

    def run(self) -> None:
        self._keep_tasks()
        began = monotonic()
        stop = TreeStop(self._loop, self._tree, self._rules, began)
        stop.begin(with_deadline=False)
        # The keeper has the step killed, and records that. This is for when Slurm does not obey.
        self._loop.call_at(began + self._rules.grace + MOMENT, partial(self._kill, stop))
        self._loop.add_reader(0, self._hear)
        self._look()
        self._loop.run_until(lambda: self._saved and self._all_saved)
        stop.finish()
        for task in self._parked:
            number = signal.SIGKILL if stop.killed_at else self._cascade.signal_for(task)
            pidfd.send(*task.identity, number, signal.SIGCONT)

    def _kill(self, stop: TreeStop) -> None:
        self._all_saved = True
        stop.kill(escalated=True)

    def _keep_tasks(self) -> None:
        tree = self._tree
        tasks = tree.tasks()
        table = tree.snapshot(self._rules.signal)
        if len(table) == len(tasks):  # there is nothing beneath them
            return
        detained = []
        for task in (table[task.pid] for task in tasks if task.pid in table):
            gone = partial(tree.taken_for_dead.add, task.pid)
            if self._would_die(task) and pidfd.send(*task.identity, signal.SIGSTOP):
                self._parked.append(task)
                gone()
            elif programs.is_shell(task):
                ptrace.detain_at_exit(*task.identity, then=gone)
                detained.append(task)
        self._idlers = self._waiting_for([task.pid for task in self._parked + detained], table)

    def _would_die(self, task: Process) -> bool:
        survey.identify(task)
        number = self._cascade.signal_for(task)
        if programs.catches_everything(task):
            survey.read_script(task)
            return programs.only_seems_to_handle(task, number)
        return not task.handles(number) and not task.ignores(number)

    def _waiting_for(self, tasks: list[int], table: Table) -> set[int]:
        """Those that end only when one of the tasks closes a pipe, as in `exec > >(tee log)`.

        Python's resource tracker is one too, and ignores the signal.
        """
        number = self._rules.signal
        held = {link for pid in tasks for link in pipes.held_by(pid) if pipes.is_pipe(link)}
        deaf = [process for process in table.values() if process.ignores(number)]
        read = pipes.readers(deaf, held - self._tree.given).values()
        behind = (table[pid] for pid in roles.downstream(table, tasks).difference(tasks))
        return {process.pid for readers in read for process, _ in readers}.difference(tasks) | {
            p.pid for p in behind if programs.is_filter(p) or not p.handles(number)
        }

    def _hear(self) -> None:
        if not os.read(0, 64):
            self._loop.remove_reader(0)
            self._all_saved = True

    def _look(self) -> None:
        cost = thread_time()
        self._saved = self._tree.processes().keys() <= self._idlers
        if self._saved:
            _tell(SAVED)
        else:
            self._loop.call_later(max(_LOOK, 10 * (thread_time() - cost)), self._look)
