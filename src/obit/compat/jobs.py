"""The jobs that a look-alike can see: the queue's, and the one that it is run from within.

A job under `obit run` is in no queue, but its script may still ask about it or requeue it.
"""

import grp
import os
import time
from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import cached_property
from typing import Literal, NamedTuple

from obit.formats import Topic
from obit.formats.source import JobFile
from obit.keeper import protocol
from obit.keeper.client import KeeperClient, KeeperGone
from obit.keeper.protocol import SOCKET_VARIABLE
from obit.linux.login import user
from obit.model.arrays import MAX_LISTED, Array
from obit.model.assignment import Assignment
from obit.model.errors import BadInput
from obit.model.fold import fold
from obit.model.placeholders import fill
from obit.model.reasons import State
from obit.model.report import Report
from obit.model.spec import JobSpec
from obit.model.stop import Audience, NextAction
from obit.model.text import printable
from obit.queue import requests
from obit.queue.client import Client
from obit.queue.replies import Row, Settings
from obit.queue.requests import Chosen

HOST = os.uname().nodename
WAITING = (State.QUEUED, State.HELD)
LIVE = (State.RUNNING, State.STOPPING)
KEPT = 300  # seconds for which an ended job is listed: keep_completed, and MinJobAge
_MOST_NOTED = 100  # of a file's jobs, those that carry its warnings: a request has a size limit


class EnclosingJob:
    """The job that this process is a part of, as its keeper has it. Raises KeeperGone."""

    def __init__(self, keeper: KeeperClient | None = None) -> None:
        self.keeper = keeper or KeeperClient(os.environ.get(SOCKET_VARIABLE, "@"))
        described = self.keeper.request(protocol.Describe())
        self.assignment, self.spec = described.assignment, described.assignment.spec
        self.folder, self.private_folder = described.folder, described.private_folder
        self.foreground = described.foreground
        self.usage = described.usage  # of the processes that have ended

    def report(self) -> Report:
        with KeeperClient(os.environ[SOCKET_VARIABLE]) as keeper:
            return fold(keeper.events_so_far())


class Details(NamedTuple):
    spec: JobSpec
    folder: str  # the submitter's
    logs: tuple[str, ...] = ()


class JobView:
    """One task, as the look-alikes show it. What its row leaves out is asked for when needed."""

    def __init__(self, row: Row, client: Client, sibling: "JobView | None" = None) -> None:
        self.row, self._client, self._sibling = row, client, sibling
        self.id, self.number, self.index = row.id, row.job, row.index
        self.name, self.state, self.exit = printable(row.name), row.state, row.exit
        self.wall = row.wall or 0
        self.submitted = _unix(row.submitted_at) or 0
        self.started, self.ended = _unix(row.started_at), _unix(row.ended_at)

    @cached_property
    def details(self) -> Details:
        described = self._client.ask(requests.Describe(id=self.id))
        return Details(described.spec, described.more.folder, described.more.logs)

    @cached_property
    def report(self) -> Report:
        if self.started is None and self.row.attempt == 1:  # its row says all that there is
            return Report(id=self.id, name=self.name, state=self.state, reason=self.row.reason)
        return self._client.report(self.id)

    @property
    def spec(self) -> JobSpec:
        return self.details.spec

    @property
    def submission(self) -> JobSpec:
        """The spec of its array's first task, which saves a request for what all have alike."""
        return (self._sibling or self).spec

    @property
    def is_whole_array(self) -> bool:
        """True for an array that is too large to be shown task by task."""
        return bool(self.row.tasks)

    def is_in(self, states: Iterable[State]) -> bool:
        """A whole array is in each state that one of its tasks is in."""
        return any(state is self.state or self.row.tasks.get(state) for state in states)

    @property
    def recent(self) -> bool:
        return not self.state.ended or time.time() - (self.ended or 0) < KEPT

    @property
    def folder(self) -> str:
        return self.path(".")

    def path(self, text: str) -> str:
        parts = (self.details.folder, self.spec.folder or "", text)
        return printable(os.path.normpath(os.path.join(*map(self.filled, parts))))

    def filled(self, text: str) -> str:
        values = {"id": self.id, "array_id": self.number, "index": self.index or 0, "host": HOST}
        values |= {"name": self.name, "folder": self.details.folder}
        values |= {"env:HOME": os.path.expanduser("~"), "user": user()}
        return fill(text, lambda name: str(values.get(name, name.partition(":")[2])))

    def queue(self, default: str) -> str:
        """The name that its script sees, unless it is in a queue of obit's by another name."""
        if self.row.queue not in (None, "default"):
            return str(self.row.queue)
        return printable(self.submission.foreign.get("queue", default))


def _unix(stamp: str | None) -> int | None:
    return None if stamp is None else int(datetime.fromisoformat(stamp).timestamp())


def _row_of(job: Assignment, report: Report) -> Row:
    """The row that a queue would give for a job that is running in the foreground."""
    spec, started = job.spec, _unix(report.started_at)
    return Row.from_data(
        report.to_data()
        | {name: getattr(spec, name) for name in ("queue", "priority", "preemptible", "time")}
        | {
            "job": int(job.array_id or job.id),
            "index": job.array_index,
            "wall": started and time.time() - started,
            "cpus": spec.cpus,
            "gpus": spec.gpus,
            "memory": spec.request_memory or spec.memory or 0,
        }
    )


class Jobs:
    """Finds jobs, and acts on them."""

    def __init__(self) -> None:
        self.client = Client()

    @cached_property
    def settings(self) -> Settings:
        return self.client.ask(requests.Settings())

    @cached_property
    def _enclosing(self) -> EnclosingJob | None:
        try:
            return EnclosingJob()
        except KeeperGone:  # this is no job's process
            return None

    @cached_property
    def _unqueued(self) -> list[JobView]:
        if not (within := self._enclosing) or not within.foreground:
            return []
        job = JobView(_row_of(within.assignment, report := within.report()), self.client)
        job.details, job.report = Details(within.spec, within.folder), report
        return [job]

    def _rows(self, chosen: Chosen) -> list[JobView]:
        """A huge array is one job. No daemon is started for a queue that has never had a job."""
        if not os.path.exists(self.client.home.database):
            return []
        jobs, firsts = [], dict[int, JobView]()
        for row in self.client.ask_rows(chosen, largest=MAX_LISTED):
            jobs.append(job := JobView(row, self.client, firsts.get(row.job)))
            firsts.setdefault(job.number, job)
        return jobs

    def queued(self, states: Sequence[State] = ()) -> list[JobView]:
        return self._rows(Chosen(states=tuple(states)))

    def all(self, states: Sequence[State] = ()) -> list[JobView]:
        own = [job for job in self._unqueued if not states or job.state in states]
        return self.queued(states) + own

    def find(self, id: str) -> list[JobView]:
        """The task, or all the tasks of an array. Nothing, for an id that is not known."""
        if own := [job for job in self._unqueued if id in (job.id, str(job.number))]:
            return own
        try:
            return self._rows(Chosen(ids=(id,)))
        except BadInput:  # there is no such job
            return []

    def within(self, array: Array, jobs: Sequence[JobView]) -> list[JobView]:
        """Those tasks of one job whose index the array has."""
        if jobs and jobs[0].is_whole_array:
            asked = ((jobs[0].number, span[0], span[-1]) for span in array.ranges())
            jobs = [JobView(row, self.client) for a in asked for row in self.client.ask_tasks(*a)]
        indices = {job.index for job in jobs}.intersection(array)
        return [job for job in jobs if job.index in indices]

    def stop(
        self,
        jobs: Iterable[JobView],
        then: Literal["end", "hold", "requeue"],
        message: str,
        grace: float | None = None,
        states: Sequence[State] = (),
    ) -> None:
        """Stop the jobs, or those of their tasks that are in one of `states`.

        If one is the enclosing job, it goes last, since that stops this process. Its keeper is
        asked directly, so it has heard before the script exits, even with no daemon.
        """
        ids, within = [job.id for job in jobs], self._enclosing
        own = within.assignment.id if within else None
        itself = bool(within and own in ids and self._is_ours(within))
        if others := [id for id in ids if not (itself and id == own)]:
            self.client.stop(ids=others, states=states, then=then, message=message, grace=grace)
        if within and itself:
            within.keeper.request(
                protocol.Stop(then=NextAction(then), message=message, grace=grace)
            )

    def _is_ours(self, within: EnclosingJob) -> bool:
        """False if the enclosing job is of another queue, in which its id is another job's."""
        return within.foreground or within.spec.env.get("OBIT_HOME") == self.client.home.path

    def signal(self, jobs: Sequence[JobView], number: int, to: Audience | None) -> None:
        if queued := [job.id for job in jobs if job not in self._unqueued]:
            self.client.signal(number, to=to, ids=queued)
        if self._enclosing and len(queued) < len(jobs):
            self._enclosing.keeper.request(protocol.Signal(signal=number, to=to))

    def submit(self, job_file: JobFile, together: bool = False, quiet: bool = False) -> str:
        """Warnings go to the report, and to a terminal: programs read the id from both streams."""
        queues = self.settings.queues if job_file.warnings else ()
        if job_file.jobs[0].preferred_queue in queues:
            job_file = job_file.without(Topic.SITE_QUEUE)
        notes, first = tuple(job_file.with_few_warnings().warnings), job_file.jobs[:_MOST_NOTED]
        specs = [spec.replace(notes=notes) if notes else spec for spec in first]
        specs += job_file.jobs[_MOST_NOTED:]
        quiet = quiet or not os.isatty(2)
        return self.client.submit(specs, together=together, quiet=quiet, on_blockage=self._note)[0]

    def _note(self, words: str) -> None:
        """In the report of the enclosing job."""
        if self._enclosing:
            self._enclosing.keeper.request(protocol.AddNote(message=words))


def group() -> str:
    try:
        return grp.getgrgid(os.getegid()).gr_name
    except KeyError:  # a container's group need have no name
        return str(os.getegid())


def clock(seconds: float) -> str:
    """`HH:MM:SS`, with as many hours as there are."""
    return f"{int(seconds) // 3600:02}:{int(seconds) // 60 % 60:02}:{int(seconds) % 60:02}"
