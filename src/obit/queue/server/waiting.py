"""A client that waits for jobs to end."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from itertools import islice

from obit.model.arrays import MAX_LISTED
from obit.model.errors import BadInput, ObitError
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
_KEPT = 1000  # of the failures, in case the first are rerun


class Waiter:
    """Counts the chosen tasks by state, and answers when none is unfinished."""

    def __init__(self, table: JobTable, views: Views, request: Wait, send: Send) -> None:
        self._views, self._send, self._progress = views, send, request.progress
        self._places: dict[int, dict[int | None, int]] = {}  # by job and index: the order asked for
        self._counts: Counter[str] = Counter()
        self._failures: dict[tuple[int, int], Task] = {}  # by place and index
        self.over = False
        self._ids: list[str] = []
        chosen = request.chosen
        choose.require_choice(chosen)
        for pick in choose.picks(table, chosen):
            if chosen.states and pick[0].is_array:
                if pick[1] is None and sum(pick[0].counts[s] for s in chosen.states) > MAX_LISTED:
                    raise BadInput(f"job {pick[0].number} has too many such tasks; wait for it all")
                for task in choose.each_task(table, pick, chosen.states):
                    self._include(table, (task.job, task.index))
            else:
                self._include(table, pick)
        self._tell(first=True)

    def _include(self, table: JobTable, pick: choose.Pick) -> None:
        job, index = pick
        place = self._places.setdefault(job.number, {})[index] = len(self._ids)
        self._ids.append(choose.id_of(pick))
        counts = job.counts if index is None else {next(choose.tasks_of(table, pick)).state: 1}
        later = [state for state, count in counts.items() if count and state not in _KNOWN]
        if later and not job.ended:
            raise ObitError(f"job {self._ids[-1]} is {later[0]}, which this obit cannot wait for")
        self._counts.update(counts)
        if len(self._failures) < _NAMED and any(counts.get(state) for state in _BAD):
            for task in islice(choose.each_task(table, pick, _BAD), _NAMED):
                self._failures[place, task.index] = task

    def __call__(self, changes: list[Change]) -> None:
        touched = False
        for change in changes:
            task, places = change.task, self._places.get(change.task.job.number)
            if not places or change.old is None or self.over:
                continue
            if None in places:
                parts = [(places[None], task)]
            else:
                few = task.indices if task.count < len(places) else places
                indices = [i for i in few if i is not None and i in places and i in task.indices]
                parts = [(places[index], next(task.each(index))) for index in indices]
            for place, part in parts:
                self._count(place, part, change.old, change.new)
                touched = True
        if touched:
            self._tell()

    def _count(self, place: int, task: Task, old: State, new: State) -> None:
        self._counts[old] -= task.count
        self._counts[new] += task.count
        if new in _BAD:
            self._failures |= {(place, each.index): each for each in islice(task.each(), _NAMED)}
            if len(self._failures) > 2 * _KEPT:
                self._failures = {
                    key: self._failures[key] for key in sorted(self._failures)[:_KEPT]
                }
        elif old in _BAD:
            few = task.indices if task.count < _KEPT else [index for _, index in self._failures]
            for index in filter(task.indices.__contains__, few):
                self._failures.pop((place, index), None)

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
