"""Every unfinished task, each change of its state, and the commits that put those on disk.

Changes are made in memory and committed in groups. Nobody is told of one before its commit.
"""

from __future__ import annotations

import logging
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

from obit.decide.schedule import Devices, Line, Shape
from obit.model.arrays import Dependency
from obit.model.fold import timestamp
from obit.model.reasons import Kind, State
from obit.model.report import Reason, Report
from obit.model.spec import JobSpec
from obit.queue.protocol import NO_INDEX, parse_id
from obit.queue.state.database import CannotStore
from obit.queue.state.jobs import ENDED, LIVE, WAITING, JobEntry, Task, shape_of
from obit.queue.state.store import Earlier, Store, cleaned_key, notes_key
from obit.queue.state.timetable import Timetable
from obit.wire import codec
from obit.wire.loop import Loop

_MOST_NOTES = 20
_PURGE_PAUSE = 5.0  # after the disk had no room for a deletion

log = logging.getLogger(__name__)


class Change(NamedTuple):
    task: Task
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
        self.line = Line()
        self.observers: list[Callable[[list[Change]], None]] = []
        # Each is told of a change at once, with the old state, and observers only at the commit.
        self.watchers: list[Callable[[Task, State | None], None]] = []
        self.trouble: str | None = None  # why the last commit failed
        self.pressing = False  # a job has ended, so the next commit should not wait
        self._dependents: dict[tuple[int, int], set[JobEntry]] = {}
        self._tasks: dict[Task, None] = {}  # in order, so that the store finds neighbours
        self._jobs: set[JobEntry] = set()
        self._earlier: list[Earlier] = []
        self._meta: dict[str, object] = {}
        self._changes: list[Change] = []
        # Gives the only GPUs that a job may have, by their positions, or None if it may have any.
        self.among: Callable[[JobEntry, JobSpec], Devices | None] = lambda job, spec: None
        self._last_shape: tuple[JobEntry, JobSpec, Shape] | None = None
        # Jobs that have been cleaned, and whose rows are yet to be deleted. Clients see none.
        self.forgotten: set[int] = set(store.get("forgotten", []))
        self.needed: Counter[int] = Counter()  # a job's rows stay while anything counts itself here
        self._purge_at = 0.0
        for job in store.unfinished_jobs():
            job.tasks = {task.index: task for task in store.tasks(job, states=(*WAITING, *LIVE))}
            self._enter(job)

    def task(self, id: str) -> Task | None:
        """The task with this id, unless it has ended."""
        number, index = parse_id(id)
        task = self.jobs[number].tasks.get(index) if number in self.jobs else None
        return None if task is None or task.state in ENDED else task

    def job(self, number: int) -> JobEntry | None:
        return None if number in self.forgotten else self.jobs.get(number) or self.store.job(number)

    def add(self, jobs: list[JobEntry]) -> None:
        """Take in jobs that have just been stored in the database."""
        for job in jobs:
            if self.observers:
                self._changes += (
                    Change(task, None, task.state, None, 1, job.submitted)
                    for task in job.tasks.values()
                )
            for watcher in self.watchers:
                for task in job.tasks.values():
                    watcher(task, None)
            self._enter(job)
            self.review([job])

    def _enter(self, job: JobEntry) -> None:
        self.jobs[job.number] = job
        self._follow_dependencies(job)
        self.line_up(job.tasks.values())

    def wait_for(self, job: JobEntry, dependencies: Iterable[Dependency]) -> None:
        """Keep the job's tasks from starting until `review` finds these met, as well."""
        job.waits_for = tuple(dict.fromkeys((*job.waits_for, *dependencies)))
        self._jobs.add(job)
        self._follow_dependencies(job)
        for task in job.tasks.values():
            self.line.discard(task.rank)

    def _follow_dependencies(self, job: JobEntry) -> None:
        for dependency in job.waits_for:
            self._dependents.setdefault(parse_id(dependency.id), set()).add(job)

    def line_up(self, tasks: Iterable[Task]) -> None:
        """Put those that are ready to start in the scheduler's line."""
        now, queued = time.time(), State.QUEUED
        # Neighbours in an array are alike, and there may be 100,000 of them.
        for _, alike in groupby(tasks, _what_lines_up):
            batch = list(alike)
            first = batch[0]
            if first.state is not queued or first.job.waits_for:
                continue
            if (due := first.due) > now:
                for task in batch:
                    self._timetable.add(task, due)
                continue
            priority, number, _ = first.rank
            for task in batch:
                self.line.add((priority, number, task.index), self.shape_of(first))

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
        tasks = (task for job in self.jobs.values() for task in job.tasks.values())
        self.line_up(task for task in tasks if task.spec.gpus and task.spec.engine == "local")

    def _fall_due(self, tasks: list[Task]) -> None:
        self.line_up(tasks)
        self._on_due()

    def move(self, task: Task, state: State, reason: Kind | None = None) -> None:
        """Change a task's state. Every change of state goes through here."""
        job, old = task.job, task.state
        task.state, task.reason = state, reason
        job.counts[old] -= 1
        job.counts[state] += 1
        self.touch(task)
        if state is not old:
            for watcher in self.watchers:
                watcher(task, old)
            if self.observers:
                self._changes.append(Change(task, old, state, reason, task.attempt, time.time()))
        if state is State.QUEUED:
            self.line_up([task])
        elif old is State.QUEUED:
            self.line.discard(task.rank)
            self._timetable.discard(task)

    def touch(self, task: Task) -> None:
        """Have the next commit store this task."""
        self._tasks[task] = None
        self._jobs.add(task.job)

    def respecify(self, task: Task, spec: JobSpec) -> None:
        self.line.discard(task.rank)
        self._timetable.discard(task)
        task.own_spec = spec
        self.touch(task)
        self.line_up([task])

    def remember(self, key: str, value: object) -> None:
        """Have the next commit store this value in the database's `meta` table."""
        self._meta[key] = value

    def recall(self, key: str, default: Any) -> Any:
        return self._meta[key] if key in self._meta else self.store.get(key, default)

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
        if jobs:
            self.forgotten.update(job.number for job in jobs)
            self.remember("forgotten", sorted(self.forgotten))
            self._purge_at = 0

    def again(self, task: Task, report: str, state: State = State.QUEUED, delay: float = 0) -> None:
        """Keep the report of the attempt that is over, and await another."""
        job = task.job
        self._earlier.append((job.number, task.index, task.attempt, report))
        self.jobs[job.number], job.tasks[task.index], job.ended = job, task, None
        task.attempt += 1
        task.not_before = time.time() + delay if delay else None
        task.started, task.gpus, task.stop, task.report = None, (), None, None
        self.move(task, state)

    def finish(self, tasks: Iterable[Task], report: Report) -> None:
        self.review(self._finish(tasks, report))

    def _finish(self, tasks: Iterable[Task], report: Report) -> list[JobEntry]:
        """End the tasks with this report. Returns the jobs that depended on them."""
        text = codec.dumps(report)
        waiting: list[JobEntry] = []
        for job, its_tasks in groupby(tasks, attrgetter("job")):
            for task in its_tasks:
                task.report, task.stop = text, None
                self.move(task, report.state, report.reason)
                waiting += self._dependents.pop((job.number, task.index), ())
            if not job.unfinished:
                job.ended, job.waits_for, self.pressing = time.time(), (), True
                waiting += self._dependents.pop((job.number, NO_INDEX), ())
        return waiting

    def review(self, jobs: list[JobEntry]) -> None:
        """Free or fail those whose dependencies have ended, and so on down any chain."""
        while jobs:
            job = jobs.pop()
            states = [(entry, self.state_of(entry, job)) for entry in job.waits_for]
            for entry, state in states:
                if did := _unmet(entry, state):
                    words = f"it was to follow the {entry.on} of job {entry.id}, which {did}"
                    tasks = [task for task in job.tasks.values() if task.state in WAITING]
                    jobs += self._finish(tasks, without_a_run(Kind.DEPENDENCY_FAILED, words))
                    break
            else:
                left = tuple(entry for entry, state in states if state and state not in ENDED)
                if left != job.waits_for:
                    job.waits_for = left
                    self._jobs.add(job)
                    self.line_up(job.tasks.values())

    def state_of(self, dependency: Dependency, dependent: JobEntry) -> State | None:
        """The state of the job that is depended on. None if it has ended, it is not known how."""
        number, index = parse_id(dependency.id)
        if (job := self.job(number)) is None:
            word = self.recall(cleaned_key(dependent.number), {}).get(dependency.id)
            return State.read(word) if word in ENDED else None
        if index == NO_INDEX:
            return None if job.ended and job.state not in ENDED else job.state
        task = job.tasks.get(index) or next(self.store.tasks(job, index, index), None)
        return None if task is None or (job.ended and task.state not in ENDED) else task.state

    @property
    def unsaved(self) -> bool:
        return bool(self._jobs or self._meta or self._changes)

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
        if self.forgotten and not self.trouble and time.monotonic() >= self._purge_at:
            self._purge()
        return self.trouble is None

    def _purge(self) -> None:
        """Delete forgotten jobs, in a transaction of its own, which may fail harmlessly."""
        kept = {number for number in self.forgotten if self.needed[number]}
        try:
            if kept != self.forgotten:
                with self.store.transaction():
                    self.store.delete(self.forgotten - kept)
                    self.store.put("forgotten", sorted(kept))
                self.forgotten = kept
        except CannotStore:
            self._purge_at = time.monotonic() + _PURGE_PAUSE

    def _save(self) -> None:
        try:
            self._write()
        except CannotStore:
            if not self.store.database.make_room():
                raise
            self._write()
        for task in self._tasks:
            if task.state in ENDED:
                task.job.tasks.pop(task.index, None)
        for job in self._jobs:
            if job.ended:
                self.jobs.pop(job.number, None)
        self._tasks, self._jobs, self._earlier, self._meta = {}, set(), [], {}

    def _write(self) -> None:
        with self.store.transaction():
            self.store.save(self._jobs, self._tasks, self._earlier)
            for key, value in self._meta.items():
                self.store.put(key, value)


def _what_lines_up(task: Task) -> tuple[object, ...]:
    return task.job, task.state, id(task.own_spec), task.not_before


def _unmet(dependency: Dependency, state: State | None) -> str | None:
    """What the job that is depended on did, if the dependency can no longer be met."""
    if state is None:
        return None if dependency.on == "any" else "has been forgotten, with how it ended"
    unwanted = "failure" if state is State.SUCCEEDED else "success"
    return _DID.get(state) if dependency.on == unwanted else None


_DID = {
    State.SUCCEEDED: "succeeded",
    State.FAILED: "failed",
    State.STOPPED: "was stopped",
    State.LOST: "was lost",
}


def without_a_run(kind: Kind, message: str) -> Report:
    """An ending that no keeper saw. Its id is filled in when it is read, so many can share it."""
    return Report(
        id="",
        name="",
        state=kind.state,
        reason=kind,
        reasons=(Reason(kind=kind, source=kind.source, at=None, message=message),),
        ended_at=timestamp(time.time()),
    )
