"""The daemon's queries of the queue's database."""

from __future__ import annotations

import hashlib
import heapq
import sqlite3
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

from obit.model.cause import Cause
from obit.model.report import Report
from obit.queue.protocol import NO_INDEX
from obit.queue.requests import Submitter
from obit.queue.state.damage import GARBLED
from obit.queue.state.database import CannotStore, Database, is_damage
from obit.queue.state.jobs import JobEntry, Task
from obit.queue.state.reports import (
    CAUSE,
    Ending,
    Packed,
    could_be_a_sample,
    may_have,
    pack,
    unpack,
)
from obit.queue.state.rows import (
    EARLIER_COLUMNS,
    JOB_COLUMNS,
    TASK_COLUMNS,
    changeable,
    insertion,
    job_from_row,
    job_row,
    task_from_row,
    task_rows,
)
from obit.wire import codec

T = TypeVar("T")

LAST = (1 << 63) - 1
_JOBS_AT_ONCE = 50
HAS_DEPENDENCIES = '"after":[{'  # a `word` for `numbers_beyond`


class Earlier(NamedTuple):
    """An attempt, of a task or of a stretch, that another has followed."""

    job: int
    first: int
    tasks: int
    step: int
    attempt: int
    report: Packed


class Store:
    """A method that reads raises Damaged. One that writes is for use within `transaction`."""

    def __init__(self, database: Database) -> None:
        self.database, self.transaction = database, database.transaction
        self.context = lru_cache(maxsize=64)(self._context)

    @property
    def _db(self) -> sqlite3.Connection:
        return self.database.connection

    def _read(self, make: Callable[..., T], query: str, *values: object) -> Iterator[T]:
        """`make` is given the columns of each row."""
        return self._read_rows(lambda row: make(*row), query, *values)

    def _read_rows(self, make: Callable[[Any], T], query: str, *values: object) -> Iterator[T]:
        try:
            yield from map(make, self._db.execute(query, values))
        except sqlite3.Error as error:
            if is_damage(error):
                raise self.database.damaged(error) from None
            raise CannotStore(f"cannot read {self.database.path}: {error}") from None
        except GARBLED:
            raise self.database.damaged("a row in it is garbled") from None

    def pack(self, job: JobEntry, report: Report) -> bytes:
        """An array's first report becomes its sample, which the job's next commit stores."""
        try:
            packed = pack(report, job.sample if report.started_at else None)
        except (*GARBLED, zlib.error):  # its sample is garbled, which `doctor` will find
            return pack(report)
        if job.is_array and not job.sample and could_be_a_sample(packed):
            job.sample = packed
        return packed

    def report(self, task: Task) -> Report:
        """Of a task that has ended, as are the next two."""
        return unpack(Report, task.report or "", task.job.sample, self.database.path)

    def ending(self, task: Task) -> Ending:
        return unpack(Ending, task.report or "", task.job.sample, self.database.path)

    def cause(self, task: Task) -> Cause | None:
        return self.ending(task).cause if task.report and may_have(CAUSE, task.report) else None

    def get(self, key: str, default: Any) -> Any:
        return next(self._read(codec.loads, "SELECT value FROM meta WHERE key = ?", key), default)

    def put(self, key: str, value: object) -> None:
        self._db.execute("REPLACE INTO meta VALUES (?, ?)", (key, codec.dumps(value)))

    def add_context(self, context: Submitter) -> int:
        return add_context(self._db, context)

    def _context(self, key: int) -> Submitter:
        for context in self._read(_submitter, "SELECT data FROM contexts WHERE id = ?", key):
            return context
        raise KeyError(key)

    def add_job(self, job: JobEntry, token: str) -> None:
        """Gives the job a number that no job has had, even in a database that has been lost."""
        last = self.database.last
        (given,) = self._db.execute("SELECT max(seq) FROM sqlite_sequence").fetchone()
        job.number = max(given or 0, last.highest_id) + 1
        self.database.last = last._replace(highest_id=job.number)
        self._db.execute(
            insertion("jobs", f"token, {JOB_COLUMNS}", "ABORT"), (token, *job_row(job))
        )
        self._put_tasks(job.tasks)

    def numbers_for(self, token: str) -> list[int]:
        return list(self._read(int, "SELECT number FROM jobs WHERE token = ? ORDER BY 1", token))

    def save(
        self, jobs: Iterable[JobEntry], tasks: Collection[Task], earlier: Iterable[Earlier]
    ) -> None:
        self._db.executemany(
            "UPDATE jobs SET waits_for = ?, counts = ?, ended = ?, sample = ? WHERE number = ?",
            ((*changeable(job), job.number) for job in jobs),
        )
        self._db.executemany(  # the rows of tasks that have been joined
            "DELETE FROM tasks WHERE job = ? AND idx > ? AND idx <= ?",
            ((task.job.number, task.index, task.last) for task in tasks if task.count > 1),
        )
        self._put_tasks(tasks)
        self._db.executemany(insertion("earlier_attempts", EARLIER_COLUMNS), earlier)

    def _put_tasks(self, tasks: Iterable[Task]) -> None:
        self._db.executemany(insertion("tasks", f"job, {TASK_COLUMNS}"), task_rows(tasks))

    def delete(self, jobs: Iterable[int], most_rows: int) -> list[int]:
        """Delete about so many rows of these jobs. Returns the jobs of which none is left."""
        gone = []
        for number in jobs:
            for table in ("earlier_attempts", "tasks"):
                rows = f"SELECT rowid FROM {table} WHERE job = ? LIMIT ?"
                query = f"DELETE FROM {table} WHERE rowid IN ({rows})"
                most_rows -= self._db.execute(query, (number, most_rows)).rowcount
            if not most_rows:
                break
            gone.append(number)
        self._delete_jobs(gone)
        return gone

    def _delete_jobs(self, jobs: Collection[int]) -> None:
        numbers = [(number,) for number in jobs]
        query = "SELECT context FROM jobs WHERE number = ?"
        contexts = {row for number in numbers for row in self._db.execute(query, number)}
        self._db.executemany("DELETE FROM jobs WHERE number = ?", numbers)
        keys = ([key(n)] for n in jobs for key in (cleaned_key, causes_key, gave_up_key, notes_key))
        self._db.executemany("DELETE FROM meta WHERE key = ?", keys)
        self._db.executemany(
            "DELETE FROM contexts WHERE id = ?"
            " AND NOT EXISTS (SELECT 1 FROM jobs WHERE context = contexts.id)",
            contexts,
        )
        self.context.cache_clear()

    def job(self, number: int) -> JobEntry | None:
        """The job, without its tasks. The methods below leave those out too."""
        return next(self._jobs("number = ?", number), None)

    def unfinished_jobs(self) -> Iterator[JobEntry]:
        return self._jobs("ended IS NULL ORDER BY number")

    def numbers_beyond(
        self, number: int, newest_first: bool, states: Sequence[str], word: str = ""
    ) -> Iterator[int]:
        """Those of the jobs past `number` that have a task in one of `states`, if any are given.

        A job whose spec does not hold `word` may be left out, which spares parsing it. The
        database may be written to between any two.
        """
        best, beyond, order = (max, "<", "DESC") if newest_first else (min, ">", "ASC")
        if not states:
            query = (
                f"SELECT number FROM jobs WHERE instr(spec, ?) AND number {beyond} ?"
                f" ORDER BY 1 {order} LIMIT {_JOBS_AT_ONCE}"
            )
            while numbers := list(self._read(int, query, word, number)):
                yield from numbers
                number = numbers[-1]
            return
        query = f"SELECT {best.__name__}(job) FROM tasks WHERE state = ? AND job {beyond} ?"
        while found := [
            n for state in states for n in self._read(lambda n: n, query, state, number) if n
        ]:
            yield (number := best(found))

    def _jobs(self, where: str, *values: object) -> Iterator[JobEntry]:
        return self._read(job_from_row, f"SELECT {JOB_COLUMNS} FROM jobs WHERE {where}", *values)

    def task(self, job: JobEntry, index: int) -> Task | None:
        """The task with this index, or the stretch that has it."""
        task = self._at_or_before(job, index)
        return task if task and index in task.indices else None

    def _at_or_before(self, job: JobEntry, index: int) -> Task | None:
        query = (
            f"SELECT {TASK_COLUMNS} FROM tasks WHERE job = ? AND idx <= ? ORDER BY 1 DESC LIMIT 1"
        )
        return next(
            self._read_rows(partial(task_from_row, job, {}), query, job.number, index), None
        )

    def tasks(
        self, job: JobEntry, first: int = NO_INDEX, states: Sequence[str] = ()
    ) -> Iterator[Task]:
        """In order: the tasks and stretches that reach the index `first`, or lie beyond it."""
        if first > 0 and (task := self._at_or_before(job, first)) and task.last >= first:
            first = task.index
        make, where = partial(task_from_row, job, {}), "job = ? AND idx >= ? ORDER BY idx"
        if not states:
            query = f"SELECT {TASK_COLUMNS} FROM tasks WHERE {where}"
            return self._read_rows(make, query, job.number, first)
        query = f"SELECT {TASK_COLUMNS} FROM tasks INDEXED BY tasks_by_state WHERE state = ? AND "
        each = [
            self._read_rows(make, query + where, s, job.number, first)
            for s in dict.fromkeys(states)
        ]
        return heapq.merge(*each, key=attrgetter("index"))

    def earlier_attempts(self, task: Task) -> list[tuple[int, Report]]:
        key = task.job.number, task.index
        query = "SELECT attempt, report FROM earlier_attempts WHERE job = ? AND idx = ?"
        found = dict(self._read_rows(tuple, query, *key))
        query = (
            "SELECT idx, count, step, report FROM earlier_attempts INDEXED BY earlier_stretches"
            " WHERE job = ? AND idx < ? AND attempt = ? AND count > 1 ORDER BY idx DESC LIMIT 1"
        )
        for attempt in set(range(1, task.attempt)) - found.keys():
            for first, count, step, report in self._read_rows(tuple, query, *key, attempt):
                if task.index in range(first, first + count * step, step):
                    found[attempt] = report
        sample, path = task.job.sample, self.database.path
        return [(n, unpack(Report, found[n], sample, path)) for n in sorted(found)]


def add_context(db: sqlite3.Connection, context: Submitter) -> int:
    """Store it unless it is there, and return its key. Jobs from one shell share one copy."""
    data = codec.dumps(context)
    digest = hashlib.sha256(data.encode()).digest()
    db.execute("INSERT OR IGNORE INTO contexts VALUES (NULL, ?, ?)", (digest, data))
    return int(db.execute("SELECT id FROM contexts WHERE digest = ?", (digest,)).fetchone()[0])


def cleaned_key(number: int) -> str:
    """Where `meta` has the last states of the cleaned jobs that this one depends on, by id."""
    return f"cleaned:{number}"


def causes_key(number: int) -> str:
    """Where `meta` has how many of an array's tasks have each cause."""
    return f"causes:{number}"


def notes_key(number: int) -> str:
    """Where `meta` says what has failed since a job ended."""
    return f"notes:{number}"


def gave_up_key(number: int) -> str:
    """Where `meta` says why --give-up-after has held the rest of an array."""
    return f"gave-up:{number}"


def _submitter(text: str) -> Submitter:
    return Submitter.from_data(codec.loads(text))
