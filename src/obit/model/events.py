"""The events of a journal. This is the journal's format: a class's tag is its `event` key.

A field may be added, with a default. None may be renamed or removed, since stored journals and
running keepers of earlier releases use them.
"""

from collections.abc import Iterable, Sequence
from typing import Literal, Self, TypeVar

from obit.model.cause import Cause, Death, Watching
from obit.model.errors import BadField
from obit.model.origin import Origin
from obit.model.reasons import Kind
from obit.model.record import Data, Record, Tagged
from obit.model.status import Exit, Usage
from obit.model.stop import NextAction, Rules


class Event(Tagged, key="event"):
    """An instance of this class itself is an event that this release does not know."""

    at: float | None = None  # seconds since the attempt's `start`; None before it

    def stamped(self, at: float | None) -> Self:
        """This event, with `at` unless it was given one."""
        return self if "at" in self.__dict__ else self._holding({**self.__dict__, "at": at})


E = TypeVar("E", bound=Event)


def decode_event(data: Data) -> Event:
    """An event whose fields cannot be read is kept as an unknown one."""
    try:
        return Event.from_data(data)
    except BadField:
        return Event.from_data({"event": "unreadable", "data": data})


def every(kind: type[E], events: Iterable[Event]) -> list[E]:
    return [event for event in events if isinstance(event, kind)]


def last(kind: type[E], events: Sequence[Event]) -> E | None:
    for event in reversed(events):
        if isinstance(event, kind):
            return event
    return None


# The attempt


class KeeperIdentity(Record):
    pid: int
    start: int | None = None
    address: str  # of its control socket


class Opened(Event, tag="job"):
    """An attempt's first event."""

    format: int
    id: str
    name: str
    attempt: int
    host: str
    submitted_at: float | None
    command: tuple[str, ...] | None  # of a job of one step
    steps: tuple[str, ...]
    final: tuple[str, ...]  # those of the steps that are final
    grace: float
    limits: dict[str, float]
    rules: Rules
    keeper: KeeperIdentity
    folder: str | None = None


class Started(Event, tag="start"):
    """Its limits are in place, and its first step is about to run."""

    time: float  # Unix time
    clock: float | None = None  # the monotonic clock at the same moment
    enforcement: str = "proc"
    cgroup: str | None = None
    private_folder: str | None = None
    watching: Watching | None = None
    origin: Origin = Origin()


class ReasonGiven(Event, tag="reason"):
    """The fields after `message` are those of the StopRequest, if it has them."""

    kind: Kind
    message: str
    signal: str | None = None  # the one that asked for the stop
    sender: str | None = None
    from_terminal: bool = False
    limit: str | None = None
    then: NextAction | None = None


class Verdict(Event, tag="verdict"):
    """The status that stands for the job, and the step whose it is."""

    exit: Exit = Exit()
    step: str | None = None


class Diagnosed(Event, tag="cause"):
    """Follows the verdict, unless there is neither a cause nor a death."""

    cause: Cause | None = None
    deaths: tuple[Death, ...] = ()


class TraceFailed(Event, tag="trace-failed"):
    """--trace could not follow all of the job, which is watched as it would be without."""

    watching: Watching


class Over(Event, tag="over"):
    """No process is left. It is written only for a companion."""

    cpu: float
    memory: int


class NextChosen(Event, tag="sequel"):
    """What is to follow the attempt, in place of what its reasons asked."""

    then: NextAction
    delay: float = 0.0
    details: object = None  # JSON that only the job's companion reads


class Ended(Event, tag="end"):
    """An attempt's last event."""

    time: float | None = None  # Unix time
    usage: Usage = Usage()


# Steps, tasks and ranks


class RunStarted(Event, tag="run"):
    step: str
    pid: int | None  # None if its leader could not be started


class RunEnded(Event, tag="exit"):
    """A leader has ended. This is written before the leader is reaped."""

    step: str
    pid: int | None
    exit: Exit
    stopped: bool  # obit had asked it to end
    next: str  # the step's state once its tree is empty; "ready" if it will run again
    failures: int | None = None  # of the step so far
    error: str | None = None  # why it could not be started


class LeftoverFound(Event, tag="leftover"):
    """A process has outlived its leader."""

    step: str
    pid: int
    command: str


class TaskChanged(Event, tag="task"):
    """Written when a task starts, and again with `exit` when it ends."""

    task: int | None = None
    step: str | None = None
    pid: int | None = None
    exit: Exit | None = None
    stopped: bool = False
    error: str | None = None


class RankChanged(TaskChanged, tag="rank"):
    launch: int
    rank: int
    host: str | None = None  # if it is not the attempt's
    cpus: int | None = None  # if its launcher set some of the job's aside for it
    usage: Usage | None = None  # at its end, with that of the children that it reaped


class LaunchFailed(Event, tag="launch-failed"):
    """A launcher has named the rank that failed first."""

    launch: int
    step: str
    message: str
    rank: int | None = None


# Output


class LogOpened(Event, tag="log"):
    """A regular file that the attempt's output goes to."""

    path: str
    offset: int = 0  # where this attempt's part begins
    step: str | None = None  # if only one run writes to it
    timed: bool = False  # it has an index: see keeper/output/log_index.py
    pipe: str | None = None  # the name in /proc of the pipe from which the keeper fills it


class LogClosed(Event, tag="log-closed"):
    """Written only for a file that does not hold all that the job wrote to it."""

    path: str
    dropped: int = 0  # bytes, by --max-log
    lost: int = 0  # bytes that could not be written
    error: str | None = None


# The stop


class ProcessSeen(Record):
    pid: int
    command: str
    ppid: int | None = None
    born: float | None = None  # on the attempt's clock


class StopBegan(Event, tag="stop"):
    """The grace runs from here."""

    grace: float
    signal: str
    rules: Rules | None = None


class Signalled(Event):
    """What the three events about a signal to one process share."""

    step: str
    pid: int
    command: str
    signal: str
    start: int | None = None
    ppid: int | None = None
    born: float | None = None
    handled: bool | None = None  # the process had a handler for it


class StopSignalSent(Signalled, tag="signal"):
    """obit has sent a process its one stop signal."""


class StopSignalSeen(Signalled, tag="outside-signal"):
    """The terminal, a shell, Slurm or an ancestor had sent the process a stop signal."""

    by: int | None = None  # the ancestor that forwarded it


class MessageSent(Signalled, tag="message"):
    """obit has passed on a signal that is not the stop's."""


# How far a stop had got with a process when SIGKILL came.
Progress = Literal["signalled", "ignoring", "held", "draining", "dying", "late", "unsignalled"]


class ProcessKilled(ProcessSeen):
    was: Progress


class Killed(Event, tag="kill"):
    """The first round of SIGKILL."""

    step: str
    escalated: bool  # the grace had run out
    count: int
    processes: tuple[ProcessKilled, ...]  # the first thousand


class BeforeStopStarted(Event, tag="before-stop"):
    pid: int


# Observations


class Seen(Event, tag="seen"):
    """A stop or a sample has found processes that no `signal` event names."""

    step: str | None = None
    processes: tuple[ProcessSeen, ...]


class Gone(Event, tag="gone"):
    """These processes had ended by now."""

    step: str | None = None
    pids: tuple[int, ...]


class Sampled(Event, tag="sample"):
    """A measurement. They thin out as the job ages."""

    cpu: float | None = None
    memory: int | None = None
    peak: int | None = None  # the most memory since the last sample
    processes: int | None = None


class Ready(Event, tag="ready"):
    """The job has announced READY=1."""


class LimitsChanged(Event, tag="update"):
    limits: dict[str, float]


class Note(Event, tag="note"):
    """Something that the user should hear at once."""

    message: str


class Doubt(Event, tag="doubt"):
    """The kernel killed a process for memory, and it may or may not have been the job's."""

    message: str


class HelperStarted(Event, tag="helper"):
    """A child of the keeper that is obit's own, and that no stop may touch."""

    pid: int
