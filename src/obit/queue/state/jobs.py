"""Jobs and their tasks, as the daemon holds them. A job that is no array has one task.

Neighbours in an array that differ only in their indices and items are one `Task`, and one row of
the database: a *stretch*. A task is cut from its stretch when it starts, or is changed alone.
"""

from __future__ import annotations

import os
from bisect import bisect_left, bisect_right, insort
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from math import ceil, inf

from obit.decide.schedule import WHOLE, Need, Rank, Shape
from obit.decide.shapes import ARRAY_GATE
from obit.model import sweep
from obit.model.arrays import Dependency
from obit.model.reasons import UNFINISHED, Kind, State
from obit.model.spec import JobSpec
from obit.model.stop import StopRequest
from obit.queue.home import Home
from obit.queue.protocol import NO_INDEX, format_id
from obit.queue.state.reports import Packed

WAITING = (State.QUEUED, State.HELD)
LIVE = (State.RUNNING, State.STOPPING)
ENDED = (State.SUCCEEDED, State.FAILED, State.STOPPED, State.LOST)
EVERYTHING = "everything"  # the gate that all tasks pass
MOST_ITEMS = 250  # of one stretch, whose row is written again whenever a task is cut from it


class Tasks:
    """Some of a job's tasks and stretches, by their first indices."""

    __slots__ = ("_by_first", "_firsts")

    def __init__(self, tasks: Iterable[Task] = ()) -> None:
        self._by_first = {task.index: task for task in tasks}
        self._firsts = sorted(self._by_first)

    def __getitem__(self, first: int) -> Task:
        return self._by_first[first]

    def __len__(self) -> int:
        return len(self._firsts)

    def __iter__(self) -> Iterator[Task]:
        """In order, as they are now."""
        return iter([self._by_first[first] for first in self._firsts])

    def add(self, task: Task) -> None:
        if task.index not in self._by_first:
            insort(self._firsts, task.index)
        self._by_first[task.index] = task

    def discard(self, task: Task) -> None:
        if self._by_first.pop(task.index, None):
            del self._firsts[bisect_left(self._firsts, task.index)]

    def find(self, index: int) -> Task | None:
        """The task with this index, or the stretch that has it."""
        if task := self._by_first.get(index):
            return task
        task = next(self.onward(index), None)
        return task if task and index in task.indices else None

    def onward(self, index: int) -> Iterator[Task]:
        """Those that reach this index or lie beyond it. None may come or go meanwhile."""
        for at in range(max(bisect_right(self._firsts, index) - 1, 0), len(self._firsts)):
            if (task := self._by_first[self._firsts[at]]).last >= index:
                yield task


@dataclass(slots=True, eq=False, weakref_slot=True)
class JobEntry:
    number: int
    spec: JobSpec  # without its array
    context: int  # the store's key to the submitter's folder, environment and umask
    submitted: float
    is_array: bool = False
    at_once: int | None = None
    waits_for: dict[Dependency, None] = field(default_factory=dict)  # those that are not yet met
    counts: Counter[str] = field(default_factory=Counter)  # of all its tasks, by state
    ended: float | None = None
    sample: bytes | None = None  # see reports.py
    pace: float | None = None  # how long the last of its tasks to end took
    tasks: Tasks = field(default_factory=Tasks)  # those whose ending is not yet stored

    @property
    def unfinished(self) -> int:
        return sum([self.counts.get(state, 0) for state in UNFINISHED])

    @property
    def state(self) -> State:
        """An array is in the most pressing state that any of its tasks is in."""
        order = (*LIVE, *WAITING, *reversed(ENDED))
        for state in order:
            if self.counts[state]:
                return state
        return State.read(next(iter(+self.counts), State.LOST))  # a later release's


@dataclass(slots=True, eq=False)
class Task:
    """A task, or a stretch. The id, the item and the rank of a stretch are its first task's."""

    job: JobEntry
    index: int = NO_INDEX
    state: State = State.QUEUED
    reason: Kind | None = None
    attempt: int = 1  # the one that is awaited, running or last over
    own_spec: JobSpec | None = None  # where it differs from its job's
    items: tuple[str, ...] = ()  # one for each task, if they have any
    retries_used: int = 0
    not_before: float | None = None  # Unix times, since they outlive the daemon and the boot
    started: float | None = None
    gpus: tuple[int, ...] = ()
    stop: StopRequest | None = None  # the stop that was asked of this attempt
    report: Packed | None = None  # once it has ended
    count: int = 1  # of the tasks that it stands for
    step: int = 1  # between their indices

    @property
    def last(self) -> int:
        return self.index + (self.count - 1) * self.step

    @property
    def indices(self) -> range:
        return range(self.index, self.last + 1, self.step)

    def part(self, start: int, stop: int) -> Task:
        """A copy that stands for the tasks at these positions."""
        return Task(
            self.job,
            self.index + start * self.step,
            self.state,
            self.reason,
            self.attempt,
            self.own_spec,
            self.items[start:stop],
            self.retries_used,
            self.not_before,
            self.started,
            self.gpus,
            self.stop,
            self.report,
            stop - start,
            self.step,
        )

    def onward(self, first: int) -> Task:
        """Itself, or a copy without the tasks before this index."""
        return (
            self if first <= self.index else self.part(bisect_left(self.indices, first), self.count)
        )

    def each(self, first: int = NO_INDEX) -> Iterator[Task]:
        """Its tasks from this index on, to be read. Those of a stretch are copies."""
        if self.count == 1:
            return iter([self] if self.index >= first else [])
        return (self.part(at, at + 1) for at in range(bisect_left(self.indices, first), self.count))

    @property
    def item(self) -> str | None:
        return self.items[0] if self.items else None

    @property
    def id(self) -> str:
        return format_id(self.job.number, self.index)

    @property
    def spec(self) -> JobSpec:
        return self.own_spec or self.job.spec

    @property
    def due(self) -> float:
        """The Unix time before which it must not start, or 0."""
        return max(self.not_before or 0, self.spec.begin or 0)

    @property
    def values(self) -> dict[str, str]:
        """Its values by name, if it is a task of a sweep."""
        return sweep.values_of(self.job.spec.columns, self.item)

    @property
    def label(self) -> str | None:
        """Its item, or its values in words."""
        return sweep.in_words(self.values) if self.job.spec.columns else self.item

    @property
    def placeholders(self) -> dict[str, str]:
        """What its item and its values fill in its spec."""
        if self.item is None:
            return {}
        return {"item": self.label or ""} | {sweep.VALUE + k: v for k, v in self.values.items()}

    def log(self, home: Home) -> str:
        """The file in which the queue keeps its output."""
        return home.log(str(self.job.number), None if self.index == NO_INDEX else str(self.index))

    def has_logged(self, home: Home) -> bool:
        """True for a first attempt whose log exists, which shows that it may have begun."""
        return self.attempt == 1 and os.path.exists(self.log(home))

    @property
    def rank(self) -> Rank:
        return -self.spec.priority, self.job.number, self.index


def joined(tasks: Iterable[Task]) -> Iterator[list[Task]]:
    """The tasks of a job in order, in runs of which each could be one stretch."""
    run: list[Task] = []
    items = 0
    for task in tasks:
        items += len(task.items)
        if run and not (items <= MOST_ITEMS and _continues(run[-1], task)):
            yield run
            run, items = [], len(task.items)
        run.append(task)
    if run:
        yield run


def _continues(one: Task, other: Task) -> bool:
    return (
        other.index == one.index + one.count
        and one.job is other.job
        and one.state is other.state
        and one.state in WAITING
        and one.step == other.step == 1
        and one.own_spec is other.own_spec
        and one.attempt == other.attempt
        and one.retries_used == other.retries_used
        and one.not_before == other.not_before
        and not one.spec.companion
    )


def memory_of(spec: JobSpec) -> int:
    """How much memory is reserved for the job."""
    if spec.request_memory is not None:
        return spec.request_memory
    return spec.memory or spec.soft_memory or 0


def need_of(spec: JobSpec) -> Need:
    """What the job holds while it runs. One on a cluster holds only counted resources."""
    counted = tuple(sorted((name, count) for name, count in spec.resources.items() if count))
    if spec.engine != "local":
        return Need(0, counted=counted)
    gpus = _thousandths(spec.gpus)
    gpus = gpus if gpus < WHOLE else ceil(gpus / WHOLE) * WHOLE
    return Need(_thousandths(spec.cpus), memory_of(spec), gpus, counted)


def _thousandths(amount: float) -> int:
    """Rounded down, so that three thirds fit in one; but never down to nothing."""
    return max(int(amount * WHOLE + 1e-6), amount > 0)


def shape_of(job: JobEntry, spec: JobSpec) -> Shape:
    gates: tuple[str, ...] = (EVERYTHING, f"engine:{spec.engine}", f"queue:{spec.queue}")
    if spec.engine != "local":  # the cluster finds it room, and holds an array to its limit
        return Shape(need_of(spec), gates=gates)
    span = inf
    if spec.time is not None:
        span = spec.time + spec.grace + (spec.before_stop_timeout if spec.before_stop else 0)
        span += spec.finalization_wait if any(step.final for step in spec.steps) else 0
    gates += (f"{ARRAY_GATE}{job.number}",) if job.at_once else ()
    return Shape(need_of(spec), span, spec.preemptible, gates)
