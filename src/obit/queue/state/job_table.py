"""Every unfinished task, each change of its state, and the commits that put those on disk.

Changes are made in memory and committed in groups. Nobody is told of one before its commit.
"""

from __future__ import annotations

import logging
import time
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from obit.decide.schedule import Devices, Line, Rank, Shape
from obit.model.arrays import Dependency
from obit.model.reasons import UNFINISHED, Kind, State
from obit.model.report import Report
from obit.model.spec import JobSpec
from obit.queue.protocol import NO_INDEX, parse_id
from obit.queue.state.database import CannotStore
from obit.queue.state.dependents import Dependents, Link, unmet
from obit.queue.state.forgotten import Forgotten
from obit.queue.state.jobs import (
    ENDED,
    WAITING,
    JobEntry,
    Task,
    Tasks,
    joined,
    shape_of,
)
from obit.queue.state.reports import Packed, without_a_run
from obit.queue.state.store import Earlier, Store, cleaned_key, notes_key
from obit.queue.state.timetable import Timetable
from obit.queue.state.unsaved import Unsaved
from obit.wire.loop import Loop

_MOST_NOTES = 20

log = logging.getLogger(__name__)


class Change(NamedTuple):
    task: Task  # or a copy of a stretch, which may be cut before the commit
    old: State | None  # None for a task that is new
    new: State
    reason: Kind | None
    attempt: int
    time: float


class JobTable:
    def __init__(self, store: Store, loop: Loop, on_due: Callable[[], None]) -> None:
        """`on_due` is called when a task's time to begin, or to be retried, has come."""
        self.store, self._on_due = store, on_due
        self._timetable = Timetable(loop, self._fall_due)
        self.jobs: dict[int, JobEntry] = {}  # those whose ending is not yet stored
        # Also those that have ended and are being looked at, so that each job is one object.
        self._known: WeakValueDictionary[int, JobEntry] = WeakValueDictionary()
        self.line = Line(self._divide)
        self.observers: list[Callable[[list[Change]], None]] = []
        # Each is told of a change at once, with the old state, and observers only at the commit.
        self.watchers: list[Callable[[Task, State | None], None]] = []
        self.trouble: str | None = None  # why the last commit failed
        self.pressing = False  # a job has ended, so the next commit should not wait
        self.dependents = Dependents()
        self.unsaved = Unsaved(store)
        self._changes: list[Change] = []
        # Gives the only GPUs that a job may have, by their positions, or None if it may have any.
        self.among: Callable[[JobEntry, JobSpec], Devices | None] = lambda job, spec: None
        self._last_shape: tuple[JobEntry, JobSpec, Shape] | None = None
        self.forgotten = Forgotten(store, loop, lambda: not (self.trouble or self.unsaved))
        for job in store.unfinished_jobs():
            job.tasks = Tasks(store.tasks(job, states=UNFINISHED))
            self._enter(job)
            self.line_up(self._join(job.tasks))

    def task(self, id: str) -> Task | None:
        """The task with this id, unless it has ended."""
        number, index = parse_id(id)
        task = self.jobs[number].tasks.find(index) if number in self.jobs else None
        return None if task is None or task.state in ENDED else self.within(task, index, index)

    def job(self, number: int) -> JobEntry | None:
        if number in self.forgotten:
            return None
        job = self._known.get(number) or self.store.job(number)
        return job and self._known.setdefault(number, job)

    def jobs_beyond(
        self, number: int, newest_first: bool, states: Sequence[str], word: str = ""
    ) -> Iterator[JobEntry]:
        """See `Store.numbers_beyond`. Each job is read only when it is asked for."""
        numbers = self.store.numbers_beyond(number, newest_first, states, word)
        return filter(None, map(self.job, numbers))

    def find(self, job: JobEntry, index: int) -> Task | None:
        """The task with this index, or the stretch that has it, whatever its state."""
        return job.tasks.find(index) or self.store.task(job, index)

    def add(self, jobs: list[JobEntry]) -> None:
        """Take in jobs that have just been stored. Their dependencies are yet to be reviewed."""
        for job in jobs:
            for task in job.tasks:
                self._tell(task, None, job.submitted)
            self._enter(job)
            self.line_up(job.tasks)

    def _enter(self, job: JobEntry) -> None:
        self.jobs[job.number] = self._known[job.number] = job
        self.dependents.add(job)

    # Stretches

    def within(self, task: Task, first: int, last: int) -> Task:
        """The part of a stretch that lies between these indices, cut from the rest."""
        if first > task.index:
            task = self._cut(task, bisect_left(task.indices, first))
        if last < task.last:
            self._cut(task, bisect_right(task.indices, last))
        return task

    def take_from_line(self, task: Task, most: int) -> list[Task]:
        """The first few of a waiting stretch, each by itself."""
        if task.count > most:
            self._cut(task, most)
        self.line.discard(task.rank)
        singles = [task, *task.each(task.index + 1)]
        task.count, task.items = 1, task.items[:1]
        for single in singles if len(singles) > 1 else ():
            task.job.tasks.add(single)
            self.touch(single)
        return singles

    def _divide(self, rank: Rank) -> None:
        self._cut(self.jobs[rank[1]].tasks[rank[2]], 1)

    def _cut(self, task: Task, kept: int) -> Task:
        """Leave so many tasks in a stretch, and return the rest."""
        rest = task.part(kept, task.count)
        task.count, task.items = kept, task.items[:kept]
        for part in (task, rest):
            task.job.tasks.add(part)
            self.touch(part)
        self.line_up((task, rest))
        return rest

    def _join(self, tasks: Iterable[Task]) -> list[Task]:
        """Make stretches of a job's neighbours that are alike. None may be in the line."""
        found = []
        for run in joined(tasks):
            found.append(task := run[0])
            if len(run) > 1:
                for each in run:
                    each.job.tasks.discard(each)
                    self.unsaved.tasks.pop(each, None)
                found[-1] = task = task.part(0, sum(each.count for each in run))
                task.items = tuple(item for each in run for item in each.items)
                self.touch(task)
            task.job.tasks.add(task)
        return found

    # The line

    def line_up(self, tasks: Iterable[Task]) -> None:
        """Put those that are ready to start in the scheduler's line."""
        for task in tasks:
            if task.state is not State.QUEUED or task.job.waits_for:
                continue
            if (due := task.due) and due > time.time():
                self._timetable.add(task, due)
            else:
                self.line.add(task.rank, self.shape_of(task), task.count)

    def shape_of(self, task: Task) -> Shape:
        """Cached for the last spec, since the tasks of an array come one after another."""
        last = self._last_shape
        if last is None or last[0] is not task.job or last[1] is not task.spec:
            shape = shape_of(task.job, task.spec)
            if shape.need.gpus:
                among = self.among(task.job, task.spec)
                shape = shape._replace(need=shape.need._replace(among=among))
            last = self._last_shape = task.job, task.spec, shape
        return last[2]

    def gpus_changed(self) -> None:
        """Line up anew the tasks that wait for GPUs, since `among` may now give others."""
        self._last_shape = None
        tasks = (task for job in self.jobs.values() for task in job.tasks)
        self.line_up(task for task in tasks if task.spec.gpus and task.spec.engine == "local")

    def _fall_due(self, tasks: list[Task]) -> None:
        self.line_up(tasks)
        self._on_due()

    # Changes

    def move(self, task: Task, state: State, reason: Kind | None = None) -> None:
        """Change the state of a task, or of a stretch."""
        if task.state is State.QUEUED and state is not State.QUEUED:
            self.line.discard(task.rank)
            self._timetable.discard(task)
        self._set_state(task, state, reason)
        self.touch(task)
        if state is State.QUEUED:
            self.line_up([task])

    def _set_state(self, task: Task, state: State, reason: Kind | None) -> None:
        """Every change of state goes through here."""
        job, old = task.job, task.state
        task.state, task.reason = state, reason
        job.counts[old] -= task.count
        job.counts[state] += task.count
        if state is not old:
            self._tell(task, old, time.time())

    def _tell(self, task: Task, old: State | None, when: float) -> None:
        for watcher in self.watchers:
            watcher(task, old)
        if self.observers:
            told = task if task.count == 1 else task.part(0, task.count)
            self._changes.append(Change(told, old, task.state, task.reason, task.attempt, when))

    def touch(self, task: Task) -> None:
        """Have the next commit store this task."""
        self.unsaved.tasks[task] = None
        self.unsaved.jobs.add(task.job)

    def respecify(self, task: Task, spec: JobSpec) -> None:
        self.line.discard(task.rank)
        self._timetable.discard(task)
        task.own_spec = spec
        self.touch(task)
        self.line_up([task])

    def remember(self, key: str, value: object) -> None:
        """Have the next commit store this value in the database's `meta` table."""
        self.unsaved.meta[key] = value

    def recall(self, key: str, default: Any) -> Any:
        return self.unsaved.meta[key] if key in self.unsaved.meta else self.store.get(key, default)

    def notes(self, number: int) -> dict[str, str]:
        """Words on what has failed since a job ended, by subject."""
        return dict(self.recall(notes_key(number), {}))

    def note(self, number: int, subject: str, words: str | None) -> None:
        """Keep such words, or with None drop those on this subject."""
        notes = self.notes(number)
        if words and (subject in notes or len(notes) < _MOST_NOTES):
            self.remember(notes_key(number), notes | {subject: words})
        elif not words and subject in notes:
            del notes[subject]
            self.remember(notes_key(number), notes)

    def forget(self, jobs: Collection[JobEntry]) -> None:
        """Hide the jobs at once, and delete their rows as soon as the disk allows."""
        for job in jobs:
            self._known.pop(job.number, None)
        if jobs:
            self.remember("forgotten", self.forgotten.add(job.number for job in jobs))

    def again(self, task: Task, report: Report, state: State, delay: float = 0) -> None:
        """Keep the report of the attempt that is over, and await another."""
        packed = self.store.pack(task.job, report)
        self._await_another(task, packed, state, time.time() + delay if delay else None)
        self.touch(task)
        self.line_up([task])

    def rerun(self, tasks: Collection[Task], state: State) -> None:
        """Await another attempt of tasks that have ended."""
        for job in dict.fromkeys(task.job for task in tasks):
            if job.ended:
                job.ended = None
                self._enter(job)
        for task in tasks:
            self._await_another(task, task.report or "", state, None)
        for task in self._join(tasks):
            self.touch(task)
            self.line_up([task])

    def _await_another(self, task: Task, report: Packed, state: State, due: float | None) -> None:
        self.unsaved.earlier.append(
            Earlier(task.job.number, task.index, task.count, task.step, task.attempt, report)
        )
        task.attempt, task.not_before = task.attempt + 1, due
        task.started, task.gpus, task.stop, task.report = None, (), None, None
        self._set_state(task, state, None)

    def finish(self, tasks: Iterable[Task], report: Report) -> None:
        self.review(self.end(tasks, report))

    def end(self, tasks: Iterable[Task], report: Report) -> list[Link]:
        """End the tasks with this report. Returns the dependencies that are then to be reviewed."""
        links: list[Link] = []
        for job, its_tasks in groupby(tasks, attrgetter("job")):
            packed = self.store.pack(job, report)
            for task in its_tasks:
                task.report, task.stop = packed, None
                self.move(task, report.state, report.reason)
                links += self.dependents.of_tasks(job.number, task.indices)
            if not job.unfinished:
                job.ended, job.waits_for, self.pressing = time.time(), {}, True
                self.dependents.remove(job)
                links += self.dependents.of_whole(job.number)
        return links

    # Dependencies

    def wait_for(self, job: JobEntry, dependencies: Iterable[Dependency]) -> None:
        """Keep the job's tasks from starting until `review` finds these met, as well."""
        job.waits_for.update(dict.fromkeys(dependencies))
        self.unsaved.jobs.add(job)
        for task in job.tasks:
            self.line.discard(task.rank)

    def review(self, links: list[Link]) -> None:
        """Free or fail those whose dependencies have ended, and so on down any chain.

        A met dependency is stored only with its job's next change. The next daemon finds it again.
        """
        links.reverse()
        while links:
            job, entry = links.pop()
            if entry not in job.waits_for:
                continue
            state = self.state_of(entry, job)
            if did := unmet(entry, state):
                words = f"it was to follow the {entry.on} of job {entry.id}, which {did}"
                tasks = [task for task in job.tasks if task.state in WAITING]
                links += self.end(tasks, without_a_run(Kind.DEPENDENCY_FAILED, words))
            elif state is None or state in ENDED:
                del job.waits_for[entry]
                if not job.waits_for:
                    self.unsaved.jobs.add(job)
                    self.line_up(job.tasks)

    def state_of(self, dependency: Dependency, dependent: JobEntry) -> State | None:
        """The state of the job that is depended on. None if it has ended, it is not known how."""
        number, index = parse_id(dependency.id)
        if (job := self.job(number)) is None:
            word = self.recall(cleaned_key(dependent.number), {}).get(dependency.id)
            return State.read(word) if word in ENDED else None
        if index == NO_INDEX:
            return None if job.ended and job.state not in ENDED else job.state
        task = self.find(job, index)
        return None if task is None or (job.ended and task.state not in ENDED) else task.state

    # Commits

    @property
    def needs_a_commit(self) -> bool:
        return bool(self.unsaved or self._changes)

    def is_settled(self, number: int) -> bool:
        """True if the job has ended, and nothing about it has changed since that was stored."""
        return not (number in self.jobs or "forgotten" in self.unsaved.meta)

    def commit(self) -> bool:
        """False if the disk refused; the changes are then kept for the next try."""
        try:
            if self.unsaved:
                self._save()
            else:
                self.store.database.check()
            self.trouble = None
        except CannotStore as error:
            if self.trouble is None:
                log.error("%s; no job starts until it can be written", error)
            self.trouble = str(error)
        changes, self._changes, self.pressing = self._changes, [], False
        for observer in list(self.observers) if changes else ():
            observer(changes)
        self.forgotten.purge()
        return self.trouble is None

    def _save(self) -> None:
        self.unsaved.save()
        for task in self.unsaved.tasks:
            if task.state in ENDED:
                task.job.tasks.discard(task)
        for job in self.unsaved.jobs:
            if job.ended:
                self.jobs.pop(job.number, None)
        self.unsaved.clear()
