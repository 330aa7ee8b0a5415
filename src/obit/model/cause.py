"""What went wrong inside a job, and which of its processes ended badly."""

from typing import Literal

from obit.model.fields import Word
from obit.model.record import Record
from obit.model.status import Exit

LONGEST_MESSAGE = 240  # characters, of a cause's message and of each line of its evidence
MOST_EVIDENCE = 10  # lines
MOST_DEATHS = 100  # in a report

# How the ends of processes that are not obit's own children are learnt: from pidfds, by --trace,
# or only from what the job writes.
Watching = Literal["pidfd", "trace", "output"]


class CauseKind(Word):
    CRASH = "crash"
    KILLED = "killed"
    EXCEPTION = "exception"
    ASSERTION = "assertion"
    OUT_OF_MEMORY = "out-of-memory"
    GPU_OUT_OF_MEMORY = "gpu-out-of-memory"
    DISK_FULL = "disk-full"
    NOT_FOUND = "not-found"
    PERMISSION = "permission"
    RESOURCE_LIMIT = "resource-limit"
    BUILD_ERROR = "build-error"
    BLOCKED = "blocked"
    ERROR = "error"  # a program reported one that is of no other kind


class Cause(Record):
    """A reason says who ended a job. The cause says what went wrong inside it."""

    kind: CauseKind
    basis: Literal["kernel", "output"]
    at: float | None = None  # seconds since the attempt's start
    message: str
    command: str | None = None
    pid: int | None = None
    step: str | None = None
    rank: int | None = None
    evidence: tuple[str, ...] = ()
    fix: str | None = None


class Death(Record):
    """A process that ended badly, and that obit had not signalled."""

    pid: int
    ppid: int | None = None
    command: str
    at: float | None = None
    exit: Exit = Exit()
