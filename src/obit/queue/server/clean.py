"""The request that forgets ended jobs."""

from __future__ import annotations

import time
from itertools import islice

from obit.model.errors import BadInput
from obit.queue.protocol import parse_id
from obit.queue.replies import Cleaned
from obit.queue.requests import Clean
from obit.queue.server import choose
from obit.queue.state.job_table import JobTable
from obit.queue.state.jobs import JobEntry
from obit.queue.state.store import HAS_DEPENDENCIES, cleaned_key

_AT_ONCE = 200


def clean(table: JobTable, request: Clean) -> Cleaned:
    """Forget some of the chosen jobs. The client deletes their logs, and asks for the next part.

    The newest go first, so that few of the jobs that depend on a part are left to be told of it.
    """
    chosen = request.chosen
    found = choose.picks(table, chosen, beyond=request.cursor or None, newest_first=True)
    picks = list(found if chosen.ids else islice(found, _AT_ONCE))
    jobs, notes = {}, []
    for job, index in sorted(picks, key=lambda pick: pick[0].number):
        if index is not None:
            raise BadInput(f"an array is cleaned as a whole; write obit clean {job.number}")
        if not job.ended:
            notes += [f"job {job.number} is {job.state}"] if chosen.ids else []
        elif job.ended <= time.time() - request.older_than and (
            not chosen.states or job.state in chosen.states
        ):
            jobs[job.number] = job
    if jobs:
        _tell_dependents(table, jobs)
    table.forget(jobs.values())
    more = not chosen.ids and len(picks) == _AT_ONCE
    return Cleaned(
        count=sum(job.counts.total() for job in jobs.values()),
        ids=tuple(map(str, jobs)),
        notes=tuple(notes),
        snapshots={str(n): job.spec.frozen for n, job in jobs.items() if job.spec.frozen},
        cursor=picks[-1][0].number if more else None,
    )


def _tell_dependents(table: JobTable, going: dict[int, JobEntry]) -> None:
    """Record how these ended for each job that depends on them, in case that one is rerun."""
    for job in table.jobs_beyond(min(going), False, (), HAS_DEPENDENCIES):
        named = [entry for entry in job.spec.after if parse_id(entry.id)[0] in going]
        if named and job.number not in going:
            key = cleaned_key(job.number)
            endings = {entry.id: table.state_of(entry, job) for entry in named}
            table.remember(key, table.recall(key, {}) | endings)
