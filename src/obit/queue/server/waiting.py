"""Clients that wait for jobs to end, or follow every change."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

from obit.model.errors import ObitError
from obit.model.reasons import State
from obit.model.record import Record
from obit.model.report import LIMIT_REACHED
from obit.queue import replies
from obit.queue.requests import Wait
from obit.queue.server import choose
from obit.queue.server.views import Views
from obit.queue.state.job_table import Change, JobTable
from obit.queue.state.jobs import LIVE, WAITING, Task

Send = Callable[[Record], None]

_BAD = (State.FAILED, State.STOPPED, State.LOST)
_KNOWN = frozenset(State)
_NAMED = 10


class Waiter:
    """Counts the chosen tasks by state, and answers when none is unfinished."""

    def __init__(self, table: JobTable, views: Views, request: Wait, send: Send) -> None:
        self._views, self._send, self._progress = views, send, request.progress
        self._places: dict[tuple[int, int | None], int] = {}  # in the order asked for
        self._counts: Counter[str] = Counter()
        self._failures: dict[tuple[int, int], Task] = {}  # by place and index
        self.over = False
        self._ids: list[str] = []
        chosen = request.chosen
        choose.require_choice(chosen)
        for pick in choose.picks(table, chosen):
            if chosen.states and pick[0].is_array:
                for task in choose.tasks_of(table, pick, chosen.states):
                    self._include(table, (task.job, task.index))
            else:
                self._include(table, pick)
        self._tell(first=True)

    def _include(self, table: JobTable, pick: choose.Pick) -> None:
        job, index = pick
        place = self._places[job.number, index] = len(self._places)
        self._ids.append(choose.id_of(pick))
        counts = job.counts if index is None else {next(choose.tasks_of(table, pick)).state: 1}
        later = [state for state, count in counts.items() if count and state not in _KNOWN]
        if later and not job.ended:
            raise ObitError(f"job {self._ids[-1]} is {later[0]}, which this obit cannot wait for")
        self._counts.update(counts)
        if len(self._failures) < _NAMED and any(counts.get(state) for state in _BAD):
            for task, _ in zip(choose.tasks_of(table, pick, _BAD), range(_NAMED), strict=False):
                self._failures[place, task.index] = task

    def __call__(self, changes: list[Change]) -> None:
        touched = False
        for task, old, new, *_ in changes:
            place = self._places.get((task.job.number, None))
            if place is None:
                place = self._places.get((task.job.number, task.index))
            if place is None or old is None or self.over:
                continue
            touched = True
            self._counts[old] -= 1
            self._counts[new] += 1
            if new in _BAD:
                self._failures[place, task.index] = task
            elif old in _BAD:
                self._failures.pop((place, task.index), None)
        if touched:
            self._tell()

    def _tell(self, first: bool = False) -> None:
        counts = +self._counts
        if not any(state in (*WAITING, *LIVE) for state in counts):
            self.over = True
            failures = [self._failures[key] for key in sorted(self._failures)[:_NAMED]]
            rows = tuple(map(self._views.row, failures))
            status = _status(self._views, failures[0]) if failures else 0
            status = status or int(any(state != State.SUCCEEDED for state in counts))
            ids = tuple(self._ids)
            self._send(
                replies.Waited(ok=True, counts=counts, ids=ids, failures=rows, status=status)
            )
        elif first or self._progress:
            progress = replies.Progress(notice="progress", counts=counts)
            self._send(progress.replace(ids=self._ids) if first else progress)


def _status(views: Views, task: Task) -> int:
    return LIMIT_REACHED if task.state is State.STOPPED else views.report(task).exit_status


def follower(send: Send) -> Callable[[list[Change]], None]:
    """An observer of the job table that passes every change on to a client."""

    def tell(changes: list[Change]) -> None:
        for start in range(0, len(changes), 1000):
            portion = tuple(map(_public, changes[start : start + 1000]))
            send(replies.Changed(notice="changes", changes=portion))

    send(replies.Changed(notice="changes", changes=()))
    return tell


def _public(change: Change) -> replies.Change:
    return replies.Change(
        id=change.task.id,
        state=change.new,
        reason=change.reason,
        attempt=change.attempt,
        time=change.time,
        job_ended=change.task.job.ended is not None,
    )
