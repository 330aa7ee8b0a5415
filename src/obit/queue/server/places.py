"""Waiting tasks' places in the line, and their latest starts, for one listing."""

from __future__ import annotations

import time
from functools import cached_property
from itertools import islice

from obit.decide.forecast import latest_starts
from obit.decide.schedule import Rank
from obit.model.reasons import State
from obit.queue.dispatch.dispatcher import Dispatcher
from obit.queue.replies import Row
from obit.queue.state.jobs import Task

_FORESEEN = 200  # tasks at the head of the line


class Places:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher, self._table = dispatcher, dispatcher.table

    def of(self, task: Task) -> tuple[int, float | None] | None:
        """A waiting task's place, and its latest start. None if it is not in the line."""
        holder = task.job.tasks.find(task.index)
        if holder is None or task.job.spec.engine != "local":
            return None
        if (place := self._table.line.place(holder.rank)) is None:
            return None
        return place + holder.indices.index(task.index), self.starts.get(task.rank)

    def added_to(self, row: Row, task: Task | None) -> Row:
        found = self.of(task) if task and task.state is State.QUEUED else None
        return row.replace(place=found[0], latest_start=found[1]) if found else row

    @cached_property
    def starts(self) -> dict[Rank, float]:
        """As Unix times. In a pool, other users' jobs decide them too."""
        dispatcher, now = self._dispatcher, time.monotonic()
        if dispatcher.pool.is_member or dispatcher.machine is None or self._table.trouble:
            return {}
        entries, jobs = self._table.line.head(_FORESEEN), self._table.jobs
        tasks = (
            ((priority, number, index), shape)
            for (priority, number, first), shape in entries
            for index in jobs[number].tasks[first].indices
        )
        head = islice(tasks, _FORESEEN)
        starts = latest_starts(dispatcher.machine, dispatcher.holders.values(), head, now)
        return {rank: round(time.time() + at - now) for rank, at in starts.items() if at > now}
