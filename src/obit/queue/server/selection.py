"""The tasks that a request acts on, a portion at a time, and the account of what it did."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby, islice

from obit.model.arrays import MAX_LISTED
from obit.model.reasons import State
from obit.queue.protocol import NO_INDEX, format_id
from obit.queue.replies import Outcome
from obit.queue.requests import Chosen
from obit.queue.server import choose
from obit.queue.server.choose import Pick
from obit.queue.server.work import JOB, PORTION, Work
from obit.queue.state.job_table import JobTable
from obit.queue.state.jobs import ENDED, Task
from obit.queue.state.store import LAST

_Batch = tuple[int, list[Task]]  # how much work it is, and the tasks and stretches


class Selection:
    """The chosen tasks that are in one of `states`."""

    def __init__(self, table: JobTable, chosen: Chosen, states: Sequence[State]) -> None:
        choose.require_choice(chosen)
        self._table, self._chosen, self._states = table, chosen, states
        self._wanted = [state for state in states if not chosen.states or state in chosen.states]
        self._named: list[Pick] = []
        self.notes: list[str] = []  # on each id that had none
        self.passed_over: set[State] = set()  # the states of those

    def each(self, act: Callable[[list[Task]], object]) -> Work[None]:
        """Call `act` with one portion after another, in order. An unknown id is refused first."""
        if self._chosen.ids and not self._named:
            self._named = yield from choose.all_named(self._table, self._chosen.ids)
        self.notes, portion, effort = [], list[Task](), 0
        for work, tasks in self._batches():
            portion += tasks
            if (effort := effort + work) >= PORTION:
                act(portion)
                portion, effort = [], 0
                yield None
        act(portion)

    def _batches(self) -> Iterator[_Batch]:
        """Each is read afresh, since anything may have happened after the one before."""
        chosen = self._chosen
        for pick in self._named or choose.unnamed(self._table, chosen, self._states):
            if choose.is_chosen(pick[0], chosen):
                yield from self._batches_of(pick)
            else:
                yield JOB, []

    def _batches_of(self, pick: Pick) -> Iterator[_Batch]:
        table, (job, index), where = self._table, pick, self._chosen.where
        first, last = (NO_INDEX, LAST) if index is None else (index, index)
        most, effort = 2 if where else PORTION, JOB
        while self._wanted and first <= last and table.job(job.number):
            found = list(islice(choose.tasks_of(table, pick, self._wanted, first), most))
            if not found:
                break
            found = [table.within(task, first, last) for task in found]
            first = found[-1].last + 1 if len(found) == most else LAST + 1
            if where:
                effort += sum(task.count for task in found)
                found = [part for task in found for part in self._having_values(task)]
            yield effort + len(found), found
            effort = 0
        if effort and self._named and not where and table.job(job.number):
            self.passed_over.add(state := choose.state_of(table, pick))
            words = f"has already ended ({state})" if state in ENDED else f"is {state}"
            self.notes.append(f"job {choose.id_of(pick)} {words}")
        if effort:
            yield effort, []

    def _having_values(self, task: Task) -> Iterator[Task]:
        """Those of a stretch that have the chosen values, cut from the rest."""
        having = set(choose.having_values(task, self._chosen))
        for wanted, run in groupby(task.indices, having.__contains__):
            if wanted:
                indices = list(run)
                holder = task.job.tasks.find(indices[0]) or task
                yield self._table.within(holder, indices[0], indices[-1])


class Tally:
    """The tasks that a request has changed."""

    def __init__(self) -> None:
        self._counts: dict[int, int] = {}  # by job, as is the next
        self._parts: dict[int, list[range] | None] = {}  # None for a job that is named as a whole

    def add(self, tasks: Iterable[Task]) -> None:
        for job, its_tasks in groupby(tasks, lambda task: task.job):
            ranges = [task.indices for task in its_tasks]
            count = self._counts.get(job.number, 0) + sum(map(len, ranges))
            self._counts[job.number] = count
            if count >= job.counts.total() or count > MAX_LISTED:
                self._parts[job.number] = None
            else:
                parts = self._parts[job.number] = self._parts.get(job.number) or []
                parts += ranges

    def oldest(self) -> int | None:
        return min(self._counts, default=None)

    def has(self, number: int, index: int) -> bool:
        """With NO_INDEX, whether it has any task of the job."""
        parts = self._parts.get(number, [])
        return parts is None or any(index in part or index == NO_INDEX for part in parts)

    def outcome(self, notes: Iterable[str]) -> Outcome:
        ids: list[str] = []
        for number, parts in self._parts.items():
            if parts is None:
                ids.append(format_id(number))
            else:
                ids += [format_id(number, index) for part in parts for index in part]
        return Outcome(count=sum(self._counts.values()), ids=tuple(ids), notes=tuple(notes))
