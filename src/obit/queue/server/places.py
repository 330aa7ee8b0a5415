"""Waiting tasks' places in the line, and their latest starts, for one listing."""

from __future__ import annotations

import time
from functools import cached_property

from obit.decide.forecast import latest_starts
from obit.decide.schedule import Rank
from obit.model.reasons import State
from obit.queue.dispatch.dispatcher import Dispatcher
from obit.queue.protocol import NO_INDEX
from obit.queue.replies import Row

_FORESEEN = 200  # tasks at the head of the line


class Places:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher, self._table = dispatcher, dispatcher.table

    def added_to(self, row: Row) -> Row:
        """The row of a whole array gets the place of its first waiting task."""
        job = self._table.jobs.get(row.job)
        if job is None or not job.counts[State.QUEUED] or job.spec.engine != "local":
            return row
        if row.tasks:
            task = next((t for t in job.tasks.values() if t.state is State.QUEUED), None)
        else:
            task = job.tasks.get(NO_INDEX if row.index is None else row.index)
        if task is None or (place := self._table.line.place(task.rank)) is None:
            return row
        return row.replace(place=place, latest_start=self._starts.get(task.rank))

    @cached_property
    def _starts(self) -> dict[Rank, float]:
        """As Unix times. In a pool, other users' jobs decide them too."""
        dispatcher, now = self._dispatcher, time.monotonic()
        if dispatcher.pool.is_member or dispatcher.machine is None or self._table.trouble:
            return {}
        head = self._table.line.head(_FORESEEN)
        starts = latest_starts(dispatcher.machine, dispatcher.holders.values(), head, now)
        return {rank: round(time.time() + at - now) for rank, at in starts.items() if at > now}
