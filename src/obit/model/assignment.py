"""One attempt at a job, as it is handed to a keeper."""

from obit.model.record import Record
from obit.model.spec import JobSpec


class Assignment(Record):
    spec: JobSpec
    id: str
    environ: dict[str, str]  # the submitter's, as are the next three
    folder: str | None = None  # None is the keeper's own
    umask: int | None = None
    limits: dict[str, tuple[int, int]] = {}  # see linux/rlimits.py
    log: str | None = None  # the queue's own file, for the streams that the spec gives none
    submitted_at: float | None = None
    attempt: int = 1
    retries_used: int = 0
    delay: float = 0.0  # before the start; a stop during it ends the job with nothing run
    queued: bool = False  # a queue decides what follows it, even where a front watches its keeper
    brief: bool = False  # its array's tasks have been too short to be worth a cgroup each
    asks_git: bool = False  # its report will be read, so its commit is worth a run of git
    array_id: str | None = None
    array_index: int | None = None
    at_once: int | None = None  # how many of the array's tasks a cluster may run together
    notes: tuple[str, ...] = ()  # for its report
    values: dict[str, str] = {}  # for placeholders that the keeper does not know
