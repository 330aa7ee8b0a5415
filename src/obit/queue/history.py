"""Reads the queue's database beside the daemon, so that a long history keeps no job waiting."""

from __future__ import annotations

import os
import sqlite3
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any, NamedTuple

from obit.model.errors import ObitError
from obit.model.placeholders import spelled_out
from obit.model.report import Report
from obit.model.spec import JobSpec
from obit.model.text import storable
from obit.queue.home import Home
from obit.queue.protocol import NO_INDEX, distinct_ids
from obit.queue.state.damage import GARBLED, Damaged
from obit.queue.state.database import is_damage, read_only
from obit.queue.state.reports import ESCALATED, unpack
from obit.queue.state.schema import in_any_version, version_of
from obit.queue.state.store import LAST
from obit.wire import codec

# Each query is short, since the daemon cannot tidy its log, or on NFS commit, while one runs.
_PAGE = """
    SELECT t.job, t.idx, t.count, t.step, t.attempt, j.submitted, t.started,
        coalesce(t.spec, j.spec), t.report, j.sample
    FROM {tasks} t JOIN {jobs} j ON j.number = t.job
    WHERE (t.job, t.idx) >= (?1, ?2) AND t.job <= ?3 AND coalesce(j.ended, ?4) >= ?4
    ORDER BY t.job, t.idx LIMIT ?5
"""
_HOLDER = "SELECT job, idx FROM tasks WHERE job = ? AND idx <= ? ORDER BY idx DESC LIMIT 1"
# The earlier attempts of some indices, and that of a stretch which may reach them from before.
_EARLIER = """
    SELECT idx, count, step, report FROM {earlier_attempts}
    WHERE job = ?1 AND attempt = ?2 AND idx BETWEEN ?3 AND ?4 ORDER BY idx
"""
_REACHING = """
    SELECT idx, count, step, report FROM {earlier_attempts}
    WHERE job = ?1 AND attempt = ?2 AND idx < ?3 AND count > 1 ORDER BY idx DESC LIMIT 1
"""
_AT_ONCE = 1000
_TABLES = ("jobs", "tasks", "earlier_attempts")

Read = Callable[..., list[Any]]  # takes a query and its values


class Attempt(NamedTuple):
    """Of one task, or of several that never ran and are alike."""

    job: int
    indices: range
    number: int
    submitted: float
    started: float | None
    spec: JobSpec
    report: Report | None  # None until it is over
    sample: bytes | None  # its job's: see state/reports.py

    @property
    def name(self) -> str:
        return (self.report and self.report.name) or storable(spelled_out(self.spec.title))


class History:
    """A queue that has never been used has an empty one."""

    def __init__(self, home: Home) -> None:
        self._path = home.database

    def attempts(
        self,
        ids: Sequence[str] = (),
        *,
        since: float = 0,
        name: str | None = None,
        queue: str | None = None,
    ) -> Iterator[Attempt]:
        """Of some jobs and tasks, or of all. Jobs that had ended by `since` are left out."""
        with self._reader() as read:
            stored = read("SELECT value FROM meta WHERE key = 'forgotten'")
            forgotten = set(codec.loads(stored[0][0])) if stored else set()

            def is_chosen(job: int, spec: JobSpec) -> bool:
                if job in forgotten or queue not in (None, spec.queue):
                    return False
                return not name or fnmatchcase(spelled_out(spec.title), name)

            for key in distinct_ids(ids) if ids else (None,):
                for attempt in self._latest(read, key, since, is_chosen):
                    yield from self._earlier(read, attempt)
                    yield attempt

    def _latest(
        self,
        read: Read,
        key: tuple[int, int] | None,
        since: float,
        is_chosen: Callable[[int, JobSpec], bool],
    ) -> Iterator[Attempt]:
        number, index = key or (0, NO_INDEX)
        last_job, is_one = number if key else LAST, index != NO_INDEX
        holder = read(_HOLDER, number, index) if is_one else []
        start = holder[0] if holder else (number, index)
        while rows := read(_PAGE, *start, last_job, since, 1 if is_one else _AT_ONCE):
            for job, first, count, step, attempt, submitted, started, text, report, sample in rows:
                try:
                    spec, indices = _spec(text), range(first, first + count * step, step)
                except GARBLED:
                    raise Damaged(self._path, "a row in it is garbled") from None
                if is_one:
                    indices = _between(indices, index, index)
                if indices and is_chosen(job, spec):
                    data = unpack(Report, report, sample, self._path) if report else None
                    yield Attempt(job, indices, attempt, submitted, started, spec, data, sample)
            if is_one:
                return
            start = job, first + (count - 1) * step + 1

    def _earlier(self, read: Read, latest: Attempt) -> Iterator[Attempt]:
        low, high = latest.indices[0], latest.indices[-1]
        for number in range(1, latest.number):
            rows = read(_EARLIER, latest.job, number, low, high)
            if not rows or rows[0][0] > low:
                rows = read(_REACHING, latest.job, number, low) + rows
            for first, count, step, report in rows:
                if indices := _between(range(first, first + count * step, step), low, high):
                    data = unpack(Report, report, latest.sample, self._path)
                    yield latest._replace(indices=indices, number=number, started=None, report=data)

    def counts(self) -> list[tuple[str, str | None, int]]:
        """How many tasks there are of each state and reason."""
        return self._query("SELECT state, reason, sum(count) FROM {tasks} GROUP BY 1, 2")

    def escalations(self) -> int:
        # In a report of release 0.1, a quote within a string is escaped, so only a key can match.
        query = """
            SELECT count(*) FROM tasks WHERE state IN ('stopped', 'failed') AND CASE typeof(report)
                WHEN 'text' THEN instr(report, '"escalated":true')
                ELSE instr(?, substr(report, 1, 1)) > 0
            END
        """
        flags = bytes(value for value in range(256) if value & ESCALATED)
        return sum(count for (count,) in self._query(query, flags))

    def longest_queued(self) -> float | None:
        """When the oldest job with a queued task was submitted."""
        oldest = "SELECT min(job) FROM tasks WHERE state = 'queued'"
        found = self._query(f"SELECT submitted FROM jobs WHERE number = ({oldest})")
        return min((submitted for (submitted,) in found), default=None)

    def _query(self, query: str, *values: object) -> list[Any]:
        with self._reader() as read:
            return read(query, *values)

    @contextmanager
    def _reader(self) -> Iterator[Read]:
        """In a query, a table's name in braces is the table in today's form."""
        if not os.path.exists(self._path):
            yield lambda *_: []
            return
        try:
            with read_only(self._path) as db:
                tables = {name: in_any_version(db, name) for name in _TABLES}
                is_made = version_of(db, self._path)
                yield (
                    lambda query, *values: (
                        db.execute(query.format_map(tables), values).fetchall() if is_made else []
                    )
                )
        except sqlite3.Error as error:
            if is_damage(error):
                raise Damaged(self._path, error) from None
            raise ObitError(f"cannot read the queue's database {self._path}: {error}") from None


def _between(indices: range, low: int, high: int) -> range:
    return indices[bisect_left(indices, low) : bisect_right(indices, high)]


@lru_cache(maxsize=64)
def _spec(text: str) -> JobSpec:
    """The tasks of an array share one."""
    return JobSpec.from_data(codec.loads(text))
