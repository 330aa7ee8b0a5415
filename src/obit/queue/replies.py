"""What the daemon sends to its clients.

A field may be added, with a default. None may be renamed: `obit ls --json` prints these keys, and
the client and the daemon can be of different releases.
"""

from typing import Literal

from obit.model.cause import Cause, Watching
from obit.model.origin import Git, Snapshot
from obit.model.reasons import Kind, State
from obit.model.record import Record
from obit.model.spec import JobSpec
from obit.model.status import Exit

# What keeps a queued task from starting.
Obstacle = Literal[
    "none",  # it is about to start
    "dependency",
    "begin",  # its time has not come
    "retry-delay",
    "reservation",  # room is kept for a task ahead of it
    "array-limit",
    "queue-limit",
    "paused",
    "resources",  # CPUs, memory, GPUs or a counted resource
    "cluster",  # it waits in the cluster's own queue
    "trouble",  # of the queue's own
]


class Row(Record):
    """A task, or a whole array: the main facts of its report, and its place in the queue."""

    format: int
    id: str
    name: str
    state: State
    reason: Kind | None
    attempt: int
    host: str | None
    enforcement: str
    submitted_at: str | None
    started_at: str | None
    ended_at: str | None
    exit: Exit
    escalated: bool
    grace: float | None
    ended_by: str | None
    job: int
    index: int | None
    item: str | None  # its line, or its values in words
    queue: str | None
    priority: int
    preemptible: bool
    cpus: float
    gpus: float
    memory: int
    time: float | None  # its limit
    wall: float | None
    message: str | None  # that of its first reason, or of the stop that has been asked for
    waiting: str | None  # `obstacle`, in words
    obstacle: Obstacle | None = None
    cause: Cause | None = None
    watching: Watching | None = None
    folder: str | None = None  # with `git` and `snapshot`, what ran, once it has ended
    git: Git | None = None
    snapshot: str | None = None
    command: tuple[str, ...] = ()  # of a plain command; a very long one ends in "..."
    begin: float | None = None  # a Unix time, as is `latest_start`
    place: int | None = None  # in the line of tasks that wait for room; 1 is the next
    latest_start: float | None = None  # see decide/forecast.py
    values: dict[str, str] = {}  # of a sweep's task, by name
    resources: dict[str, int] = {}
    devices: tuple[int, ...] = ()  # its GPUs
    idle: tuple[float, ...] = ()  # for how many seconds it has left each of those unused
    tasks: dict[str, int] = {}  # by state, in the row of a whole array
    causes: dict[str, int] = {}  # the same, by what went wrong in them


class Notification(Record):
    """For the process that sends a job's --notify message."""

    url: str
    row: Row


class Details(Record):
    """What a task's Row leaves out."""

    folder: str  # the submitter's
    logs: tuple[str, ...]
    log_dir: str | None
    devices: tuple[int, ...]  # its GPUs
    submitted: float
    started: float | None
    job_state: State
    notes: tuple[str, ...] = ()  # on what failed after its job had ended: a hook, a message


class Change(Record):
    """A task's new state, once that is on disk."""

    id: str
    state: State
    reason: Kind | None
    attempt: int
    time: float
    job_ended: bool  # no task of its job is unfinished


class Amounts(Record):
    cpus: float
    memory: int
    gpus: float
    resources: dict[str, int] = {}


class GpuHolder(Record):
    id: str
    idle: float  # for how many seconds the job has left it unused


class Gpu(Record):
    """One of the queue's GPUs. What nvidia-smi does not say is None."""

    number: int
    name: str | None = None
    uuid: str | None = None
    memory: int | None = None
    used: int | None = None
    busy: float | None = None  # from 0 to 1
    jobs: tuple[GpuHolder, ...] = ()
    users: tuple[str, ...] = ()  # those whose processes keep it busy outside the queue


class Rules(Record):
    """Those of one queue, or of the whole server. Only the fields that a spec was given count."""

    defaults: JobSpec = JobSpec()
    max: JobSpec = JobSpec()
    slots: int | None = None  # how many tasks may run at once
    enforce: bool | None = None  # requests for memory and disk are limits too


# Answers. Each request gets one Reply or one Refusal.


class Refusal(Record):
    error: str
    bad_input: bool = False  # the fault is the request's


class Reply(Record):
    ok: bool = True


class Submitted(Reply):
    ids: tuple[str, ...]
    rejections: tuple[str, ...] = ()  # a cluster's words about jobs that it will not take
    warnings: tuple[str, ...] = ()  # what the jobs will not get of their submitter's
    blockages: tuple[str, ...] = ()  # those warnings that the submitting job should hear of


class Outcome(Reply):
    """Of a request that acts on the chosen tasks."""

    count: int  # of the tasks that were changed
    ids: tuple[str, ...]  # theirs; an array is named once for all, or for too many to list
    notes: tuple[str, ...]  # words about those that were passed over
    running: bool = False  # some were passed over because they are running


class Cleaned(Outcome):
    snapshots: dict[str, Snapshot] = {}  # by job, for the client to delete
    cursor: int | None = None  # for the next request, if there is more to do


class Page(Reply):
    rows: tuple[Row, ...]
    cursor: tuple[int, int] | None  # for the next page, if there is one
    notes: tuple[str, ...]  # what is wrong with the queue


class ReportReply(Reply):
    report: dict[str, object]  # a Report's JSON form, with any keys of a later release


class Description(Reply):
    row: Row
    spec: JobSpec
    more: Details


class Waited(Reply):
    counts: dict[str, int]  # by state
    ids: tuple[str, ...]
    failures: tuple[Row, ...]  # the first few that did not succeed
    status: int  # what `obit wait` exits with


class Settings(Reply):
    """config.toml as it is in force, with the defaults that requests have set."""

    defaults: JobSpec
    max: JobSpec
    queues: dict[str, Rules]


class Status(Reply):
    pid: int
    start: int  # tells the daemon from a later process with its pid
    version: str
    protocol: int
    home: str
    tasks: dict[str, int]  # those that have not ended, by state
    capacity: Amounts
    reserved: Amounts
    paused: bool
    paused_queues: tuple[str, ...]
    queues: tuple[str, ...]
    problems: tuple[str, ...]  # what keeps the queue from its work now
    damage: tuple[str, ...] = ()  # what it has got over
    gpus: tuple[Gpu, ...] = ()
    gpu_problem: str | None = None  # why what is on them is unknown


# Lines that may come before an answer


class Progress(Record):
    """For `wait`."""

    notice: Literal["progress"]
    counts: dict[str, int]
    ids: tuple[str, ...] = ()  # in the first only: the jobs that were chosen


class Changed(Record):
    """For `changes`. One that has none, as the first has, says that some may have been missed."""

    notice: Literal["changes"]
    changes: tuple[Change, ...]


class Troubles(Record):
    """Words about what holds up the answer."""

    troubles: tuple[str, ...]


class ComeBack(Record):
    """The daemon is short of descriptors, and closes the connection. Ask again after a pause."""

    come_back: float
