"""The queue on disk: SQLite, in WAL mode, with every commit synced.

Users' text is stored inside ASCII JSON, since SQLite's TEXT cannot hold bytes that are not UTF-8.
"""

from __future__ import annotations

import hashlib
import os
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import groupby
from operator import attrgetter
from typing import Any

from obit.model import codec
from obit.model.errors import ObitError
from obit.model.reasons import Kind, State
from obit.model.spec import Dependency, JobSpec, spec_from_data
from obit.queue.jobs import Job, Task

# The schema's version is the number of these that have been applied. Add to the end; edit none.
MIGRATIONS = (
    """
    CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
    CREATE TABLE contexts (id INTEGER PRIMARY KEY, digest BLOB NOT NULL UNIQUE, data TEXT NOT NULL);
    CREATE TABLE jobs (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        token TEXT NOT NULL,
        context INTEGER NOT NULL,
        submitted REAL NOT NULL,
        is_array INTEGER NOT NULL,
        at_once INTEGER,
        waits_for TEXT NOT NULL,
        counts TEXT NOT NULL,
        ended REAL,
        spec TEXT NOT NULL
    );
    CREATE INDEX jobs_by_token ON jobs (token);
    CREATE INDEX jobs_by_context ON jobs (context);
    CREATE INDEX unfinished_jobs ON jobs (number) WHERE ended IS NULL;
    CREATE TABLE tasks (
        job INTEGER NOT NULL,
        idx INTEGER NOT NULL,
        state TEXT NOT NULL,
        reason TEXT,
        attempt INTEGER NOT NULL,
        retries_used INTEGER NOT NULL,
        not_before REAL,
        started REAL,
        gpus TEXT,
        stop TEXT,
        item TEXT,
        spec TEXT,
        report TEXT,
        PRIMARY KEY (job, idx)
    );
    CREATE INDEX tasks_by_state ON tasks (state, job, idx);
    CREATE TABLE earlier_attempts (
        job INTEGER NOT NULL,
        idx INTEGER NOT NULL,
        attempt INTEGER NOT NULL,
        report TEXT NOT NULL,
        PRIMARY KEY (job, idx, attempt)
    );
    """,
)
LAST = (1 << 63) - 1
_JOB = "number, context, submitted, is_array, at_once, waits_for, counts, ended, spec"
_TASK = (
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


class CannotStore(ObitError):
    """The disk is full or failing. Nothing of the transaction was kept."""


class Store:
    def __init__(self, path: str) -> None:
        self.path = path
        os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
        self._db = sqlite3.connect(path, isolation_level=None, timeout=2)
        try:
            self._migrate()
        except sqlite3.Error as error:
            advice = "" if isinstance(error, sqlite3.OperationalError) else "; move it away"
            raise ObitError(f"cannot open the queue's database {path}: {error}{advice}") from None
        self.context = lru_cache(maxsize=64)(self._context)

    def _migrate(self) -> None:
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        if version > len(MIGRATIONS):
            raise ObitError(
                f"{self.path} was written by a newer obit (format {version}; this one reads up to"
                f" {len(MIGRATIONS)}); upgrade obit, or set OBIT_HOME to another folder"
            )
        self._db.execute("PRAGMA journal_mode = WAL")
        self._db.execute("PRAGMA synchronous = FULL")
        self._db.execute("PRAGMA temp_store = MEMORY")
        self._db.execute(f"PRAGMA journal_size_limit = {8 << 20}")
        for number, script in enumerate(MIGRATIONS[version:], version + 1):
            self._db.executescript(f"BEGIN; {script}; PRAGMA user_version = {number}; COMMIT")

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        try:
            self._db.execute("BEGIN IMMEDIATE")
            yield
            self._db.execute("COMMIT")
        except sqlite3.OperationalError as error:
            raise CannotStore(f"cannot write to {self.path}: {error}") from None
        finally:
            if self._db.in_transaction:
                self._db.execute("ROLLBACK")

    def get(self, key: str, default: Any) -> Any:
        row = self._db.execute("SELECT value FROM meta WHERE key = ?", (key,)).fetchone()
        return codec.loads(row[0]) if row else default

    def put(self, key: str, value: object) -> None:
        self._db.execute("REPLACE INTO meta VALUES (?, ?)", (key, codec.dumps(value)))

    def add_context(self, context: object) -> int:
        """Jobs from one shell share one copy of its environment."""
        data = codec.dumps(context)
        digest = hashlib.sha256(data.encode()).digest()
        self._db.execute("INSERT OR IGNORE INTO contexts VALUES (NULL, ?, ?)", (digest, data))
        found = self._db.execute("SELECT id FROM contexts WHERE digest = ?", (digest,))
        return int(found.fetchone()[0])

    def _context(self, key: int) -> Any:
        found = self._db.execute("SELECT data FROM contexts WHERE id = ?", (key,)).fetchone()
        if found is None:
            raise KeyError(key)
        return codec.loads(found[0])

    def add_job(self, job: Job, token: str) -> None:
        """Gives the job its number."""
        fixed = (token, job.context, job.submitted, job.is_array, job.at_once)
        added = self._db.execute(
            "INSERT INTO jobs (token, context, submitted, is_array, at_once, waits_for, counts,"
            " ended, spec) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (*fixed, *_changeable(job)),
        )
        job.number = added.lastrowid or 0
        self._db.executemany(
            "INSERT INTO tasks (job, idx, state, attempt, retries_used, item, spec)"
            " VALUES (?, ?, ?, 1, 0, ?, ?)",
            (
                (job.number, index, str(task.state), _json(task.item), _json(task.own_spec))
                for index, task in job.tasks.items()
            ),
        )

    def numbers_for(self, token: str) -> list[int]:
        found = self._db.execute("SELECT number FROM jobs WHERE token = ? ORDER BY 1", (token,))
        return [number for (number,) in found]

    def save(self, jobs: Iterable[Job], tasks: Iterable[Task], earlier: Iterable[Earlier]) -> None:
        self._db.executemany(
            "UPDATE jobs SET waits_for = ?, counts = ?, ended = ?, spec = ? WHERE number = ?",
            ((*_changeable(job), job.number) for job in jobs),
        )
        self._db.executemany(
            f"UPDATE tasks SET {_TASK_CHANGES} WHERE job = ? AND idx BETWEEN ? AND ?",
            _stretches(tasks),
        )
        self._db.executemany("REPLACE INTO earlier_attempts VALUES (?, ?, ?, ?)", earlier)

    def delete(self, jobs: Sequence[Job]) -> None:
        numbers = [(job.number,) for job in jobs]
        self._db.executemany("DELETE FROM tasks WHERE job = ?", numbers)
        self._db.executemany("DELETE FROM earlier_attempts WHERE job = ?", numbers)
        self._db.executemany("DELETE FROM jobs WHERE number = ?", numbers)
        self._db.executemany(
            "DELETE FROM contexts WHERE id = ?"
            " AND NOT EXISTS (SELECT 1 FROM jobs WHERE context = contexts.id)",
            {(job.context,) for job in jobs},
        )
        self.context.cache_clear()

    def job(self, number: int) -> Job | None:
        """Without its tasks, as are the jobs of the methods below."""
        return next(self._jobs("number = ?", number), None)

    def unfinished_jobs(self) -> Iterator[Job]:
        return self._jobs("ended IS NULL ORDER BY number")

    def jobs_beyond(
        self, number: int, newest_first: bool, states: Sequence[str], word: str = ""
    ) -> Iterator[Job]:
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
            n for state in states if (n := self._db.execute(query, (state, number)).fetchone()[0])
        ]:
            number = best(found)
            yield from self._jobs("number = ?", number)

    def _jobs(self, where: str, *values: object) -> Iterator[Job]:
        for row in self._db.execute(f"SELECT {_JOB} FROM jobs WHERE {where}", values):
            number, context, submitted, is_array, at_once, waits_for, counts, ended, spec = row
            yield Job(
                number,
                spec_from_data(codec.loads(spec)),
                context,
                submitted,
                bool(is_array),
                at_once,
                tuple(Dependency(**entry) for entry in codec.loads(waits_for)),
                Counter(codec.loads(counts)),
                ended,
            )

    def tasks(
        self, job: Job, first: int = -1, last: int = LAST, states: Sequence[str] = ()
    ) -> Iterator[Task]:
        query = f"SELECT {_TASK} FROM tasks WHERE job = ? AND idx BETWEEN ? AND ?"
        if states:
            query += f" AND state IN ({', '.join('?' * len(states))})"
        specs: dict[str, JobSpec] = {}  # tasks that shared a spec do so again
        for row in self._db.execute(query + " ORDER BY idx", (job.number, first, last, *states)):
            index, state, reason, attempt, retries, not_before, started = row[:7]
            gpus, stop, item, spec, report = row[7:]
            if spec and spec not in specs:
                specs[spec] = spec_from_data(codec.loads(spec))
            yield Task(
                job,
                index,
                State(state),
                reason and Kind(reason),
                attempt,
                specs.get(spec),
                item and codec.loads(item),
                retries,
                not_before,
                started,
                tuple(codec.loads(gpus)) if gpus else (),
                stop and codec.loads(stop),
                report,
            )

    def earlier_attempts(self, task: Task) -> list[tuple[int, str]]:
        return self._db.execute(
            "SELECT attempt, report FROM earlier_attempts WHERE job = ? AND idx = ? ORDER BY 1",
            (task.job.number, task.index),
        ).fetchall()


def _changeable(job: Job) -> tuple[object, ...]:
    return codec.dumps(job.waits_for), codec.dumps(+job.counts), job.ended, codec.dumps(job.spec)


def _stretches(tasks: Iterable[Task]) -> Iterator[tuple[object, ...]]:
    """Neighbours that were changed alike, as a whole array is, share one statement."""

    def likeness(entry: tuple[int, Task]) -> tuple[int, int, tuple[Any, ...]]:
        place, task = entry
        return task.job.number, task.index - place, _changeable_fields(task)

    for (number, _, fields), stretch in groupby(enumerate(tasks), likeness):
        state, reason, *numbers, gpus, stop, spec, report = fields
        indices = [task.index for _, task in stretch]
        words, documents = (str(state), reason and str(reason)), (gpus or None, stop, spec)
        yield *words, *numbers, *map(_json, documents), report, number, indices[0], indices[-1]


def _json(value: object) -> str | None:
    return None if value is None else codec.dumps(value)
