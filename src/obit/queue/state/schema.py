"""The tables of the queue's database, and how an older one is brought up to date."""

from __future__ import annotations

import sqlite3

from obit.linux.mounts import is_on_network
from obit.model.errors import ObitError

_READERS_PATIENCE = 30  # seconds; without WAL, a commit waits for those who are reading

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
    # A row may stand for a stretch of tasks, and a report may be packed. No old row changes.
    # `stretches` is for a repair, to tell which tasks a destroyed row stood for.
    """
    ALTER TABLE jobs ADD COLUMN sample BLOB;
    ALTER TABLE tasks ADD COLUMN count INTEGER NOT NULL DEFAULT 1;
    ALTER TABLE tasks ADD COLUMN step INTEGER NOT NULL DEFAULT 1;
    ALTER TABLE earlier_attempts ADD COLUMN count INTEGER NOT NULL DEFAULT 1;
    ALTER TABLE earlier_attempts ADD COLUMN step INTEGER NOT NULL DEFAULT 1;
    CREATE INDEX earlier_stretches ON earlier_attempts (job, attempt, idx) WHERE count > 1;
    CREATE INDEX stretches ON tasks (job, idx, count, step) WHERE count > 1;
    """,
)


def version_of(db: sqlite3.Connection, path: str) -> int:
    """Refuses a database that this obit is too old for."""
    version: int = db.execute("PRAGMA user_version").fetchone()[0]
    if version > len(MIGRATIONS):
        raise ObitError(
            f"{path} was written by a newer obit (format {version}; this one reads up to"
            f" {len(MIGRATIONS)}); upgrade obit, or set OBIT_HOME to another folder"
        )
    return version


def in_any_version(db: sqlite3.Connection, table: str) -> str:
    """The table for a FROM clause, for those who read a database that they do not migrate."""
    columns = {row[1] for row in db.execute(f"PRAGMA table_info({table})")}
    if table in ("tasks", "earlier_attempts") and "count" not in columns:
        return f"(SELECT rowid AS rowid, *, 1 AS count, 1 AS step FROM {table})"
    if table == "jobs" and "sample" not in columns:
        return "(SELECT rowid AS rowid, *, NULL AS sample FROM jobs)"
    return table


def migrate(db: sqlite3.Connection, path: str) -> None:
    version = version_of(db, path)
    if is_on_network(path):  # WAL needs shared memory. See sqlite.org/wal.html.
        db.execute(f"PRAGMA busy_timeout = {_READERS_PATIENCE * 1000}")
        db.execute("PRAGMA journal_mode = DELETE")
    else:
        db.execute("PRAGMA journal_mode = WAL")
    for number, script in enumerate(MIGRATIONS[version:], version + 1):
        db.executescript(f"BEGIN; {script}; PRAGMA user_version = {number}; COMMIT")
