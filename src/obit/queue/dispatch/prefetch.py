"""Prefetching: a worker is given the next few tasks of an array, and starts them by itself.

For a task of a millisecond, a message to the daemon and a sync of the disk cost more than the task.
Prefetching pays for them once. The tasks stay `queued`, out of the scheduler's line, and the
database lists them, so that after a power cut those with no known ending are `lost`, not rerun.
"""

from __future__ import annotations

from obit.decide.schedule import Plan, Shape
from obit.model.reasons import State
from obit.queue.engine import PREFETCH_SECONDS
from obit.queue.state.job_table import JobTable
from obit.queue.state.jobs import Task

_OVERHEAD = 0.0005  # what a keeper adds to each task
_MOST = 64


class Prefetch:
    def __init__(self, table: JobTable) -> None:
        self.allowed = True  # not in a pool, where each task needs a grant
        self._table = table
        self.open: dict[str, tuple[Task, Shape]] = {}
        self._changed = False

    def after(self, task: Task, shape: Shape, decided: Plan) -> list[Task]:
        """Take from the line the tasks that the scheduler would put in this one's room next."""
        job, line = task.job, self._table.line
        if not self.allowed:
            return []
        if job.pace is None or shape.preemptible or shape.need.gpus or task.spec.give_up_after:
            return []
        rival = decided.rival(shape)
        taken: list[Task] = []
        in_time = int(PREFETCH_SECONDS / (job.pace + _OVERHEAD) / 2)
        fair_share = len(line) // job.counts[State.RUNNING]  # so that the slots finish together
        while (room := min(_MOST, in_time, fair_share) - len(taken)) > 0:
            rank = line.first(shape)
            if rank is None or rank[1] != job.number or (rival and rival < rank):
                break
            taken += self._table.take_from_line(job.tasks[rank[2]], room)
        for each in taken:
            self.open[each.id], self._changed = (each, shape), True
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
