"""Makes a sound database from what is left of a damaged one, and from the journals.

It decides nothing about an attempt that may have started. It stores that task as running, and the
next daemon adopts it, finds its ending, or says that it is lost.
"""

from __future__ import annotations

import sqlite3
import time
from collections import Counter
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from obit.model.events import Opened
from obit.model.reasons import Kind, State
from obit.model.spec import JobSpec, command_job
from obit.model.status import Exit
from obit.queue.config import DEFAULT_QUEUE
from obit.queue.home import Home
from obit.queue.protocol import NO_INDEX, parse_id
from obit.queue.requests import Submitter
from obit.queue.state import attempt_log, damage, salvage, schema
from obit.queue.state.attempt_log import Assigned
from obit.queue.state.damage import STAND_IN, LastCommit
from obit.queue.state.database import new_draft, put_in_place
from obit.queue.state.jobs import LIVE, WAITING, JobEntry, Task, Tasks
from obit.queue.state.reports import could_be_a_sample, pack, without_a_run
from obit.queue.state.rows import (
    JOB_COLUMNS,
    TASK_COLUMNS,
    insertion,
    job_from_row,
    job_row,
    task_from_row,
    task_rows,
)
from obit.queue.state.store import add_context
from obit.wire import codec

_DESTROYED = "its record in queue.db was destroyed"


@dataclass
class Outcome:
    kept: str | None = None  # the copy of the original
    whole: int = 0  # jobs
    partial: list[int] = field(default_factory=list)
    behind: bool = False  # changes may have been lost, so a queued task may have run
    queued: int = 0
    highest_id: int = 0


def rebuild(home: Home) -> Outcome:
    """No daemon may be using the database. A kill at any point leaves it to be done again."""
    last, draft = LastCommit.read(home), new_draft(home)
    with closing(sqlite3.connect(draft)) as db:
        schema.migrate(db, draft)
        with salvage.opened(home) as source:
            for table, (columns, _) in salvage.TABLES.items():
                sound = (row for row in salvage.rows(source, table) if salvage.is_sound(table, row))
                db.executemany(insertion(table, columns, "IGNORE"), sound)
            meta, indexed = salvage.meta(source), salvage.indexed_states(source)
            stretches = salvage.indexed_stretches(source)
        meta = meta or {}
        outcome = Outcome(behind=not meta or meta.get("commits", 0) < last.commits)
        repairer = _JobRepairer(home, db, indexed, stretches, outcome)
        for number in repairer.numbers():
            repairer.mend(number)
        outcome.highest_id = max(outcome.highest_id, last.highest_id)
        last = LastCommit(max(last.commits, meta.get("commits", 0)) + 1, outcome.highest_id)
        meta |= {"commits": last.commits, "behind": outcome.behind or meta.get("behind", False)}
        db.executemany("REPLACE INTO meta VALUES (?, ?)", ((k, codec.dumps(meta[k])) for k in meta))
        db.execute("DELETE FROM sqlite_sequence")
        db.execute("INSERT INTO sqlite_sequence VALUES ('jobs', ?)", (last.highest_id,))
        db.commit()
    outcome.kept = damage.keep_database(home)
    put_in_place(home, draft)
    last.write(home)
    return outcome


def _journalled(home: Home) -> dict[int, dict[int, Opened | Assigned]]:
    """By job and index: the `job` or `assigned` event of the last attempt that may have run."""
    found: dict[int, dict[int, Opened | Assigned]] = {}
    for path in filter(Path.is_file, Path(home.journals).glob("*")):
        with suppress(OSError), path.open("rb") as file:  # its keeper may be replacing it
            attempts = attempt_log.attempts(attempt_log.Reader(file.fileno()).read())
            for events in filter(attempt_log.may_have_run, attempts):
                event = attempt_log.first(Opened, events) or attempt_log.assigned(events)
                number, index = parse_id(event.id)
                if event.attempt >= found.setdefault(number, {}).get(index, event).attempt:
                    found[number][index] = event
    return found


class _JobRepairer:
    """Makes one job after another agree with its tasks, its journals and its logs."""

    def __init__(
        self,
        home: Home,
        db: sqlite3.Connection,
        indexed: dict[int, dict[int, str]],
        stretches: dict[tuple[int, int], tuple[int, int]],
        out: Outcome,
    ) -> None:
        self._home, self._db, self._indexed, self._outcome = home, db, indexed, out
        self._stretches, self._journalled = stretches, _journalled(home)
        self._contexts = {key for (key,) in db.execute("SELECT id FROM contexts")}

    def numbers(self) -> list[int]:
        stored = self._db.execute("SELECT number FROM jobs UNION SELECT job FROM tasks")
        return sorted({*(number for (number,) in stored), *self._indexed, *self._journalled})

    def mend(self, number: int) -> None:
        db, outcome = self._db, self._outcome
        row = db.execute(f"SELECT {JOB_COLUMNS} FROM jobs WHERE number = ?", (number,)).fetchone()
        job = job_from_row(*row) if row else JobEntry(number, JobSpec(), 0, time.time())
        specs: dict[str, JobSpec] = {}
        rows = db.execute(f"SELECT {TASK_COLUMNS} FROM tasks WHERE job = ?", (number,))
        job.tasks = Tasks(task_from_row(job, specs, row) for row in rows)
        whole = [job.context in self._contexts, _size(job) >= job.counts.total()]
        self._mend_reports(job)
        if not whole[0]:
            self._stand_in_for(job)
        self._add_missing_tasks(job)
        self._cut_out_those_that_began(job)
        whole += [self._mend_task(task) for task in job.tasks]
        job.counts = Counter()
        for task in job.tasks:
            job.counts[task.state] += task.count
        job.ended = None if job.unfinished else job.ended or time.time()
        job.is_array = not job.tasks.find(NO_INDEX)
        # What it waited for may have been rerun, in changes that were lost.
        after = job.spec.after if outcome.behind else job.waits_for
        job.waits_for = {} if job.ended else dict.fromkeys(after)
        if row:
            db.execute(
                f"UPDATE jobs SET ({JOB_COLUMNS}) = ({', '.join('?' * len(row))}) WHERE number = ?",
                (*job_row(job), number),
            )
        else:
            db.execute(insertion("jobs", f"token, {JOB_COLUMNS}"), ("", *job_row(job)))
        db.executemany(insertion("tasks", f"job, {TASK_COLUMNS}"), task_rows(job.tasks))
        outcome.whole += all(whole)
        outcome.partial += [] if all(whole) else [number]
        outcome.queued += job.counts[State.QUEUED]
        outcome.highest_id = number

    def _mend_reports(self, job: JobEntry) -> None:
        """Find a lost sample among the job's reports, and drop earlier ones that are unreadable."""
        query = "SELECT rowid, report FROM earlier_attempts WHERE job = ?"
        earlier = dict(self._db.execute(query, (job.number,)))
        if not salvage.ending_in(job.sample, None):
            reports = (*earlier.values(), *(task.report for task in job.tasks))
            sound = (r for r in reports if could_be_a_sample(r) and salvage.ending_in(r, None))
            job.sample = next(sound, None) if not job.tasks.find(NO_INDEX) else None
        unreadable = [(key,) for key, r in earlier.items() if not salvage.ending_in(r, job.sample)]
        self._db.executemany("DELETE FROM earlier_attempts WHERE rowid = ?", unreadable)

    def _stand_in_for(self, job: JobEntry) -> None:
        """Mark a job that has lost its environment: it can be shown and stopped, never started."""
        if not job.spec.steps:
            told = filter(None, (salvage.ending_in(task.report, job.sample) for task in job.tasks))
            events = self._journalled.get(job.number, {}).values()
            facts = next(told, None) or attempt_log.first(Opened, events)
            job.spec = command_job((facts and facts.command) or ["unknown"])
            job.spec = job.spec.replace(name=facts and facts.name, queue=DEFAULT_QUEUE)
            job.submitted = min([job.submitted, *(t.started for t in job.tasks if t.started)])
        job.spec = _stand_in(job.spec)
        job.context = add_context(self._db, Submitter(folder="/", environ={}, umask=0o077))
        for task in job.tasks:
            task.own_spec = task.own_spec and _stand_in(task.own_spec)

    def _cut_out_those_that_began(self, job: JobEntry) -> None:
        """A stretch may hold tasks whose starts are among the changes that were lost."""
        indices = set(self._journalled.get(job.number, ()))
        if self._outcome.behind and job.is_array:
            names = (path.stem for path in Path(self._home.logs, str(job.number)).glob("*.log"))
            indices.update(int(name) for name in names if name.isdecimal())
        for index in sorted(indices):
            if (task := job.tasks.find(index)) and task.count > 1:
                at = task.indices.index(index)
                for start, stop in ((0, at), (at, at + 1), (at + 1, task.count)):
                    if start < stop:
                        job.tasks.add(task.part(start, stop))

    def _add_missing_tasks(self, job: JobEntry) -> None:
        """Add the tasks that only an index or a journal shows. An array's cannot be started."""
        for index, state in self._indexed.get(job.number, {}).items():
            self._add_missing(job, index, state)
        for index in self._journalled.get(job.number, ()):
            self._add_missing(job, index, State.RUNNING)
        if not job.tasks and not job.is_array:
            self._add_missing(job, NO_INDEX, job.state)
        elif not job.tasks or _size(job) < job.counts.total():  # one stands for the unknown ones
            index = max((task.last for task in job.tasks), default=0) + 1
            self._add_missing(job, index, job.state if job.ended else State.LOST)

    def _add_missing(self, job: JobEntry, index: int, word: str) -> None:
        if job.tasks.find(index):
            return
        own = None if index == NO_INDEX else _stand_in(job.spec)
        query = (
            "SELECT coalesce(max(attempt), 0) + 1 FROM earlier_attempts WHERE job = ? AND idx = ?"
        )
        (attempt,) = self._db.execute(query, (job.number, index)).fetchone()
        # Its own settings may have been changed, so it is for the user to say that it may run.
        state = State.HELD if word in WAITING else State.read(word)
        count, step = self._stretches.get((job.number, index), (1, 1))
        job.tasks.add(
            Task(job, index, state, attempt=attempt, own_spec=own, count=count, step=step)
        )

    def _mend_task(self, task: Task) -> bool:
        """Make the task agree with its journal and its log. False if a part of it is lost."""
        journalled = self._journalled.get(task.job.number, {}).get(task.index)
        if journalled and (journalled.attempt, True) > (task.attempt, task.state not in WAITING):
            task.attempt, task.state, task.report = journalled.attempt, State.RUNNING, None
        elif self._outcome.behind and task.state in WAITING and task.has_logged(self._home):
            task.state = State.RUNNING
        if task.state in LIVE:
            return True
        if task.state in WAITING and task.spec.dialect != STAND_IN:
            return True
        if task.state not in WAITING and salvage.ending_in(task.report, task.job.sample):
            return True
        report = without_a_run(Kind.SUPERVISOR_LOST, _DESTROYED)
        if task.state is State.SUCCEEDED:  # which the jobs that depend on it must still find
            report = without_a_run(Kind.EXITED, f"exited with code 0; the rest of {_DESTROYED}")
            report = report.replace(state=State.SUCCEEDED, exit=Exit(code=0))
        task.state, task.reason, task.report = report.state, report.reason, pack(report)
        return False


def _size(job: JobEntry) -> int:
    return sum(task.count for task in job.tasks)


def _stand_in(spec: JobSpec) -> JobSpec:
    return spec.replace(dialect=STAND_IN, on_end=None, companion=None)
