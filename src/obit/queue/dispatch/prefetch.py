"""Prefetching: a worker is given the next few tasks, and starts them by itself.

For a task of a millisecond, a message to the daemon and a sync of the disk cost more than the task.
Prefetching pays for them once. The tasks stay `queued`, out of the scheduler's line, and the
database lists them, so that after a power cut those with no known ending are `lost`, not rerun.

Only tasks of one *series* go together, and only when its last to end was short. An array is a
series, and so are the jobs that one shell or program has submitted to run the same program.
"""

from __future__ import annotations

from collections.abc import Hashable

from obit.decide.schedule import Plan, Shape
from obit.model.reasons import State
from obit.queue.engine import PREFETCH_SECONDS
from obit.queue.state.job_table import JobTable
from obit.queue.state.jobs import Task

_OVERHEAD = 0.0005  # what a keeper adds to each task
_MOST = 64
_MOST_SERIES = 1000


class Prefetch:
    def __init__(self, table: JobTable) -> None:
        self.allowed = True  # not in a pool, where each task needs a grant
        self._table = table
        self.open: dict[str, tuple[Task, Shape]] = {}
        self._changed = False
        self._paces: dict[Hashable, float] = {}  # by series: how long its last to end took

    def ended(self, task: Task, wall: float | None) -> None:
        self._paces.pop(series := _series(task), None)
        if wall is not None:
            self._paces[series] = wall
        if len(self._paces) > _MOST_SERIES:
            del self._paces[next(iter(self._paces))]

    def after(self, task: Task, shape: Shape, decided: Plan, running: int) -> list[Task]:
        """Take from the line the tasks that the scheduler would put in this one's room next."""
        table, line, series = self._table, self._table.line, _series(task)
        if not self.allowed or (pace := self._paces.get(series)) is None:
            return []
        if shape.preemptible or shape.need.gpus or task.spec.give_up_after:
            return []
        rival = decided.rival(shape)
        taken: list[Task] = []
        in_time = int(PREFETCH_SECONDS / (pace + _OVERHEAD) / 2)
        running = task.job.counts[State.RUNNING] if task.job.is_array else running
        fair_share = len(line) // running  # so that the slots finish together
        while (room := min(_MOST, in_time, fair_share) - len(taken)) > 0:
            rank = line.first(shape)
            if rank is None or (rival and rival < rank):
                break
            # A job that follows the last may have a better claim to its room.
            if not task.job.is_array and table.dependents.of_whole(task.job.number):
                break
            if _series(task := table.jobs[rank[1]].tasks[rank[2]]) != series:
                break
            taken += table.take_from_line(task, room)
        for task in taken:
            self.open[task.id], self._changed = (task, shape), True
        return taken

    def would_be_passed(self, priority: int) -> bool:
        """Whether a new job of this priority comes before any prefetched task."""
        return any(task.spec.priority < priority for task, _ in self.open.values())

    def take(self, id: str) -> tuple[Task, Shape]:
        self._changed = True
        return self.open.pop(id)

    def remember(self) -> None:
        """Have the next commit store the list of prefetched tasks."""
        if self._changed:
            listed = [(id, task.attempt) for id, (task, _) in self.open.items()]
            self._table.remember("offered", listed)
            self._changed = False


def _series(task: Task) -> Hashable:
    job = task.job
    return job.number if job.is_array else (job.context, task.spec.steps[0].argv[0])
