"""Jobs and tasks as rows of the queue's database.

Users' text is stored inside ASCII JSON, since SQLite's TEXT cannot hold bytes that are not UTF-8.
"""

from __future__ import annotations

import hashlib
import sqlite3
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import groupby, islice
from operator import attrgetter
from typing import Any, TypeVar

from obit.model.reasons import Kind, State
from obit.model.report import Report
from obit.model.spec import JobSpec
from obit.model.stop import StopRequest
from obit.queue.requests import Submitter
from obit.queue.state.damage import GARBLED, Ending, stored_report
from obit.queue.state.database import CannotStore, Database, is_damage
from obit.queue.state.jobs import JobEntry, Task
from obit.wire import codec

T = TypeVar("T")

LAST = (1 << 63) - 1
_ROWS_AT_ONCE = 400  # an old SQLite takes 999 values in a statement
HAS_DEPENDENCIES = '"after":[{'  # a `word` for `jobs_beyond`
JOB_COLUMNS = "number, context, submitted, is_array, at_once, waits_for, counts, ended, spec"
TASK_COLUMNS = (
    "idx, state, reason, attempt, retries_used, not_before, started, gpus, stop, item, spec, report"
)
_TASK_CHANGES = (
    "state = ?, reason = ?, attempt = ?, retries_used = ?, not_before = ?, started = ?,"
    " gpus = ?, stop = ?, spec = ?, report = ?"
)
_changeable_fields = attrgetter(
    *("state", "reason", "attempt", "retries_used", "not_before", "started"),
    *("gpus", "stop", "own_spec", "report"),
)

Earlier = tuple[int, int, int, str]  # job, index, attempt, report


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
        try:
            for row in self._db.execute(query, values):
                yield make(*row)
        except sqlite3.Error as error:
            if is_damage(error):
                raise self.database.damaged(error) from None
            raise CannotStore(f"cannot read {self.database.path}: {error}") from None
        except GARBLED:
            raise self.database.damaged("a row in it is garbled") from None

    def report(self, text: str) -> Report:
        return stored_report(Report, text, self.database.path)

    def ending(self, text: str) -> Ending:
        return stored_report(Ending, text, self.database.path)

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
            f"INSERT INTO jobs (token, {JOB_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (token, *job_row(job)),
        )
        # A statement for each task would take three times as long.
        for _, alike in groupby(job.tasks.values(), lambda task: (task.state, id(task.own_spec))):
            while tasks := list(islice(alike, _ROWS_AT_ONCE)):
                shared = job.number, str(tasks[0].state), _json(tasks[0].own_spec)
                self._db.execute(
                    "INSERT INTO tasks (job, state, spec, attempt, retries_used, idx, item)"
                    f" SELECT ?, ?, ?, 1, 0, * FROM (VALUES {', '.join(['(?, ?)'] * len(tasks))})",
                    [*shared, *(cell for task in tasks for cell in (task.index, _json(task.item)))],
                )

    def numbers_for(self, token: str) -> list[int]:
        return list(self._read(int, "SELECT number FROM jobs WHERE token = ? ORDER BY 1", token))

    def save(
        self, jobs: Iterable[JobEntry], tasks: Iterable[Task], earlier: Iterable[Earlier]
    ) -> None:
        self._db.executemany(
            "UPDATE jobs SET waits_for = ?, counts = ?, ended = ?, spec = ? WHERE number = ?",
            ((*_changeable(job), job.number) for job in jobs),
        )
        self._db.executemany(
            f"UPDATE tasks SET {_TASK_CHANGES} WHERE job = ? AND idx BETWEEN ? AND ?",
            _stretches(tasks),
        )
        self._db.executemany("REPLACE INTO earlier_attempts VALUES (?, ?, ?, ?)", earlier)

    def delete(self, jobs: Collection[int]) -> None:
        numbers = [(number,) for number in jobs]
        query = "SELECT context FROM jobs WHERE number = ?"
        contexts = {row for number in numbers for row in self._db.execute(query, number)}
        self._db.executemany("DELETE FROM tasks WHERE job = ?", numbers)
        self._db.executemany("DELETE FROM earlier_attempts WHERE job = ?", numbers)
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

    def jobs_beyond(
        self, number: int, newest_first: bool, states: Sequence[str], word: str = ""
    ) -> Iterator[JobEntry]:
        """Those past `number` that have a task in one of `states`, if any are given.

        A job whose spec does not hold `word` may be left out, which spares parsing it.
        """
        if not states:
            order = "number < ? ORDER BY 1 DESC" if newest_first else "number > ? ORDER BY 1"
            yield from self._jobs(f"instr(spec, ?) AND {order}", word, number)
            return
        best, beyond = (max, "<") if newest_first else (min, ">")
        query = f"SELECT {best.__name__}(job) FROM tasks WHERE state = ? AND job {beyond} ?"
        while found := [
            n for state in states for n in self._read(lambda n: n, query, state, number) if n
        ]:
            number = best(found)
            yield from self._jobs("number = ?", number)

    def _jobs(self, where: str, *values: object) -> Iterator[JobEntry]:
        return self._read(job_from_row, f"SELECT {JOB_COLUMNS} FROM jobs WHERE {where}", *values)

    def tasks(
        self, job: JobEntry, first: int = -1, last: int = LAST, states: Sequence[str] = ()
    ) -> Iterator[Task]:
        query = f"SELECT {TASK_COLUMNS} FROM tasks WHERE job = ? AND idx BETWEEN ? AND ?"
        if states:
            query += f" AND state IN ({', '.join('?' * len(states))})"
        make = partial(task_from_row, job, {})
        return self._read(make, query + " ORDER BY idx", job.number, first, last, *states)

    def earlier_attempts(self, task: Task) -> list[tuple[int, Report]]:
        query = "SELECT attempt, report FROM earlier_attempts WHERE job = ? AND idx = ? ORDER BY 1"
        rows = self._read(lambda *row: row, query, task.job.number, task.index)
        return [(attempt, self.report(text)) for attempt, text in rows]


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


def job_row(job: JobEntry) -> tuple[object, ...]:
    return job.number, job.context, job.submitted, job.is_array, job.at_once, *_changeable(job)


def job_from_row(*row: Any) -> JobEntry:
    number, context, submitted, is_array, at_once, waits_for, counts, ended, spec = row
    return JobEntry(
        number,
        _spec(spec),
        context,
        submitted,
        bool(is_array),
        at_once,
        JobSpec.from_data({"after": codec.loads(waits_for)}).after if waits_for != "[]" else (),
        Counter(codec.loads(counts)),
        ended,
    )


def task_row(task: Task) -> tuple[object, ...]:
    """Its job's number, and then TASK_COLUMNS."""
    state, reason, *numbers, gpus, stop, spec, report = _changeable_fields(task)
    documents = map(_json, (gpus or None, stop, task.item, spec))
    words = str(state), reason and str(reason)
    return task.job.number, task.index, *words, *numbers, *documents, report


def task_from_row(job: JobEntry, specs: dict[str, JobSpec], *row: Any) -> Task:
    """`specs` caches specs by their text, so that tasks with the same one share an object."""
    index, state, reason, attempt, retries, not_before, started, gpus, stop, item, spec = row[:-1]
    if spec and spec not in specs:
        specs[spec] = _spec(spec)
    return Task(
        job,
        index,
        State.read(state),
        reason and Kind.read(reason),
        attempt,
        specs.get(spec),
        item and codec.loads(item),
        retries,
        not_before,
        started,
        tuple(codec.loads(gpus)) if gpus else (),
        stop and StopRequest.from_data(codec.loads(stop)),
        row[-1],
    )


def _submitter(text: str) -> Submitter:
    return Submitter.from_data(codec.loads(text))


def _spec(text: str) -> JobSpec:
    spec = JobSpec.from_data(codec.loads(text))
    if not spec.steps[0].argv:
        raise ValueError("it has no command")
    return spec


def _changeable(job: JobEntry) -> tuple[object, ...]:
    return codec.dumps(job.waits_for), codec.dumps(+job.counts), job.ended, codec.dumps(job.spec)


def _stretches(tasks: Iterable[Task]) -> Iterator[tuple[object, ...]]:
    """Arguments for UPDATE. Adjacent tasks that were changed alike share one statement."""

    def same_change(entry: tuple[int, Task]) -> tuple[int, int, tuple[Any, ...]]:
        place, task = entry
        return task.job.number, task.index - place, _changeable_fields(task)

    for (number, _, fields), stretch in groupby(enumerate(tasks), same_change):
        state, reason, *numbers, gpus, stop, spec, report = fields
        indices = [task.index for _, task in stretch]
        words, documents = (str(state), reason and str(reason)), (gpus or None, stop, spec)
        yield *words, *numbers, *map(_json, documents), report, number, indices[0], indices[-1]


def _json(value: object) -> str | None:
    return None if value is None else codec.dumps(value)
