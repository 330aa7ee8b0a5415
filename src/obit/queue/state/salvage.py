"""Reads the rows that are left in a damaged database."""

from __future__ import annotations

import os
import shutil
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from obit.model.arrays import MAX_ARRAY
from obit.model.spec import JobSpec
from obit.queue.home import Home
from obit.queue.requests import Submitter
from obit.queue.state import schema
from obit.queue.state.damage import CONTENT_FILES, GARBLED, Damaged, size_of
from obit.queue.state.jobs import JobEntry
from obit.queue.state.reports import Ending, unpack
from obit.queue.state.rows import (
    EARLIER_COLUMNS,
    JOB_COLUMNS,
    TASK_COLUMNS,
    job_from_row,
    task_from_row,
)
from obit.wire import codec

Row = tuple[Any, ...]

_HEADER, _PAGE = 100, 4096
_SIZE_IN_HEADER = slice(28, 32)  # SQLite goes by the size of the file when this is zero
_LAST_ROWID = 1 << 40


def _check_context(_id: int, _digest: bytes, data: str) -> None:
    Submitter.from_data(codec.loads(data))
    if not data.isascii():
        raise ValueError


def _check_job(_token: str, *row: Any) -> None:
    job = job_from_row(*row)
    float(job.submitted + job.context + job.counts.total())


def _check_task(number: int, *row: Any) -> None:
    task = task_from_row(_ANY_JOB, {}, row)
    float(number + task.index + task.attempt + task.retries_used + (task.started or 0))
    if not 0 < len(task.indices) <= MAX_ARRAY or len(task.items) not in (0, task.count):
        raise ValueError


_ANY_JOB = JobEntry(0, JobSpec(), 0, 0)
# Each table's columns, and what raises unless a row of them makes sense.
TABLES: dict[str, tuple[str, Callable[..., object]]] = {
    "contexts": ("id, digest, data", _check_context),
    "jobs": (f"token, {JOB_COLUMNS}", _check_job),
    "tasks": (f"job, {TASK_COLUMNS}", _check_task),
    "earlier_attempts": (EARLIER_COLUMNS, lambda *row: float(sum(row[:-1]))),
}


def is_sound(table: str, row: Row) -> bool:
    """True if the row makes sense. A report is not checked: the rest is of use alone."""
    try:
        TABLES[table][1](*row)
    except (*GARBLED, Damaged):
        return False
    return all(value.isascii() for value in row[:-1] if isinstance(value, str))


def ending_in(stored: object, sample: bytes | None) -> Ending | None:
    """None unless it is a sound report."""
    with suppress(Damaged):
        if isinstance(stored, bytes) or (isinstance(stored, str) and stored.isascii()):
            return unpack(Ending, stored, sample, "")
    return None


@contextmanager
def opened(home: Home) -> Iterator[sqlite3.Connection]:
    """A copy of the database, with a new header or first page if it cannot be opened without."""
    with TemporaryDirectory(dir=home.path, prefix="repair-") as folder:
        for grafted in (0, _HEADER, _PAGE):
            copy = f"{folder}/{grafted}"
            for end in CONTENT_FILES:
                if size_of(home.database + end):
                    shutil.copyfile(home.database + end, copy + end)
            if grafted:
                _graft(copy, f"{folder}/empty", grafted)
            with closing(sqlite3.connect(copy)) as db:
                db.text_factory = lambda data: data.decode("ascii", "replace")
                if _has_tables(db) or grafted == _PAGE:
                    yield db
                    return


def _has_tables(db: sqlite3.Connection) -> bool:
    try:
        db.execute("PRAGMA writable_schema = ON")  # or SQLite refuses a file that was cut short
        for table, (columns, _) in TABLES.items():
            db.execute(f"SELECT {columns} FROM {schema.in_any_version(db, table)} LIMIT 0")
    except (sqlite3.Error, UnicodeError):
        return False
    return True


def _graft(path: str, empty: str, length: int) -> None:
    """Overwrite the start of a damaged file with that of an empty database.

    The first page has the schema, and each table begins on the same page in every database.
    """
    with closing(sqlite3.connect(empty)) as db:
        schema.migrate(db, empty)
    pages, size = bytearray(Path(empty).read_bytes()), size_of(path)
    pages[_SIZE_IN_HEADER] = bytes(4)
    with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as file:
        file.write(pages[:length] if size > _PAGE else pages)
        file.truncate(max(size, len(pages)))


def rows(db: sqlite3.Connection, table: str) -> Iterator[Row]:
    """The readable rows. Each is sought by its rowid, so that a bad page hides no other."""
    try:
        source = schema.in_any_version(db, table)
    except (sqlite3.Error, UnicodeError):  # the schema is destroyed too
        return
    query = f"SELECT rowid, {TABLES[table][0]} FROM {source} WHERE rowid > ? ORDER BY 1 LIMIT 1"
    last = beyond = 0
    while beyond < _LAST_ROWID:
        try:
            row = db.execute(query, (beyond,)).fetchone()
        except (sqlite3.Error, UnicodeError):
            row = (0,)
        if row is None:
            return
        if row[0] > beyond:
            last = beyond = row[0]
            yield row[1:]
        else:
            beyond += 1 + (beyond - last) // 100


def meta(db: sqlite3.Connection) -> dict[str, Any] | None:
    try:
        return {key: codec.loads(value) for key, value in db.execute("SELECT key, value FROM meta")}
    except (sqlite3.Error, *GARBLED):
        return None


def indexed_states(db: sqlite3.Connection) -> dict[int, dict[int, str]]:
    """Tasks' states by job and index, from SQLite's index, which may have outlived the table."""
    states: dict[int, dict[int, str]] = {}
    with suppress(sqlite3.Error, *GARBLED):  # the rest of the index is damaged too
        query = "SELECT job, idx, state FROM tasks INDEXED BY tasks_by_state"
        for number, index, state in db.execute(query):
            states.setdefault(int(number), {})[int(index)] = str(state)
    return states


def indexed_stretches(db: sqlite3.Connection) -> dict[tuple[int, int], tuple[int, int]]:
    """Each stretch's count and step, by its job and first index. They come from an index too."""
    found = {}
    with suppress(sqlite3.Error, *GARBLED):  # it is damaged, or the database is of release 0.1
        query = "SELECT job, idx, count, step FROM tasks INDEXED BY stretches WHERE count > 1"
        for number, index, count, step in db.execute(query):
            if 0 < count <= MAX_ARRAY and step > 0:
                found[number, index] = count, step
    return found


def first_flaw(db: sqlite3.Connection) -> str | None:
    """What is wrong with the rows of a database whose pages are sound."""
    if meta(db) is None:
        return "a setting in it is garbled"
    samples = dict(db.execute(f"SELECT number, sample FROM {schema.in_any_version(db, 'jobs')}"))
    for table, (columns, _) in TABLES.items():
        for row in db.execute(f"SELECT {columns} FROM {schema.in_any_version(db, table)}"):
            has_report = columns.endswith("report") and row[-1]
            if not is_sound(table, row) or (
                has_report and not ending_in(row[-1], samples.get(row[0]))
            ):
                return "a row in it is garbled"
    incomplete = (
        "SELECT 1 FROM jobs WHERE context NOT IN (SELECT id FROM contexts)"
        " OR NOT EXISTS (SELECT 1 FROM tasks WHERE job = number)"
    )
    return "a part of a job is missing" if db.execute(incomplete).fetchone() else None
