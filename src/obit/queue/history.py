"""Reads the queue's database beside the daemon, so that a long history keeps no job waiting."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any, NamedTuple

from obit.model.errors import ObitError
from obit.model.placeholders import spelled_out
from obit.model.report import Report
from obit.model.spec import JobSpec
from obit.model.text import storable
from obit.queue.home import Home
from obit.queue.protocol import NO_INDEX, distinct_ids, format_id
from obit.queue.state.damage import GARBLED, Damaged, stored_report
from obit.queue.state.database import is_damage, read_only
from obit.queue.state.schema import has_wal, version_of
from obit.queue.state.store import LAST
from obit.wire import codec

_ATTEMPTS = """
    SELECT t.job, t.idx, e.attempt, j.submitted, NULL, coalesce(t.spec, j.spec), e.report
    FROM earlier_attempts e JOIN tasks t USING (job, idx) JOIN jobs j ON j.number = t.job
    WHERE {where}
    UNION ALL
    SELECT t.job, t.idx, t.attempt, j.submitted, t.started, coalesce(t.spec, j.spec), t.report
    FROM tasks t JOIN jobs j ON j.number = t.job WHERE {where}
""".format(
    where="t.job BETWEEN ?1 AND ?2 AND t.idx BETWEEN ?3 AND ?4 AND coalesce(j.ended, ?5) >= ?5"
)


class Attempt(NamedTuple):
    id: str
    number: int
    submitted: float
    started: float | None
    spec: JobSpec
    report: Report | None  # None until it is over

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
        spans = [
            (number, number, index, LAST if index == NO_INDEX else index)
            for number, index in distinct_ids(ids)
        ] or [(0, LAST, NO_INDEX, LAST)]
        rows = (row for span in spans for row in self._query(_ATTEMPTS, *span, since))
        for job, idx, attempt, submitted, started, text, report in rows:
            try:
                spec = _spec(text)
            except GARBLED:
                raise Damaged(self._path, "a row in it is garbled") from None
            if queue in (None, spec.queue) and fnmatchcase(spelled_out(spec.title), name or "*"):
                data = stored_report(Report, report, self._path) if report else None
                yield Attempt(format_id(job, idx), attempt, submitted, started, spec, data)

    def counts(self) -> list[tuple[str, str | None, int]]:
        """How many tasks there are of each state and reason."""
        return list(self._query("SELECT state, reason, count(*) FROM tasks GROUP BY 1, 2"))

    def escalations(self) -> int:
        # Within a JSON string a quote is escaped, so only a key can match.
        query = (
            "SELECT count(*) FROM tasks WHERE state IN ('stopped', 'failed') AND instr(report, ?)"
        )
        return sum(count for (count,) in self._query(query, '"escalated":true'))

    def longest_queued(self) -> float | None:
        """When the oldest job with a queued task was submitted."""
        oldest = "SELECT min(job) FROM tasks WHERE state = 'queued'"
        found = self._query(f"SELECT submitted FROM jobs WHERE number = ({oldest})")
        return min((submitted for (submitted,) in found), default=None)

    def _query(self, query: str, *values: object) -> Iterator[Any]:
        if not os.path.exists(self._path):
            return
        try:
            with read_only(self._path) as db:
                if version_of(db, self._path):
                    lazily = has_wal(db)  # or else the daemon cannot commit until the last row
                    rows = db.execute(query, values)
                    yield from rows if lazily else rows.fetchall()
        except sqlite3.Error as error:
            if is_damage(error):
                raise Damaged(self._path, error) from None
            raise ObitError(f"cannot read the queue's database {self._path}: {error}") from None


@lru_cache(maxsize=64)
def _spec(text: str) -> JobSpec:
    """The tasks of an array share one."""
    return JobSpec.from_data(codec.loads(text))
