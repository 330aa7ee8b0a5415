"""The requests that the daemon takes. A class's tag is its `op`, and replies.py has the answers.

A field may be added, with a default. None may be renamed, since the client and the daemon can be
of different releases. A field that the daemon does not know is ignored.
"""

import signal
from typing import Annotated, Generic, Literal, TypeVar, get_args

from obit.model.fields import Between
from obit.model.reasons import Kind, State
from obit.model.record import Record, Tagged
from obit.model.spec import JobSpec
from obit.model.stop import Audience
from obit.model.units import LARGEST, LONGEST, Count
from obit.queue import replies
from obit.queue.replies import Outcome, Reply

Seconds = Annotated[float, Between(0, LONGEST)]
SignalNumber = Annotated[int, Between(1, signal.SIGRTMAX)]
R = TypeVar("R", bound=Reply)


class Chosen(Record):
    """The tasks that match all that is given. An array's id stands for all its tasks."""

    ids: tuple[str, ...] = ()
    name: str | None = None  # a shell pattern
    states: tuple[State, ...] = ()
    queue: str | None = None
    all: bool = False
    where: dict[str, tuple[str, ...]] = {}  # a sweep's tasks that have one of each name's values


class Submitter(Record):
    """What a job takes from the process that submitted it."""

    folder: str
    environ: dict[str, str]
    umask: Annotated[int, Between(0, 0o777)]
    limits: dict[str, tuple[int, int]] = {}  # see linux/rlimits.py
    chosen_gpus: dict[str, str] = {}  # the variables that bound its GPUs; the daemon picks them out


class Request(Tagged, Generic[R], key="op"):
    """`R` is the type of its reply."""

    troubles: bool = False  # the client understands `Troubles` and `ComeBack`

    @classmethod
    def reply_type(cls) -> type[R]:
        (base,) = (base for base in vars(cls)["__orig_bases__"] if get_args(base))
        reply: type[R] = get_args(base)[0]
        return reply

    def can_repeat(self) -> bool:
        """True if it is safe to send again to a new daemon, after one has died."""
        return True


class AboutJobs(Record):
    chosen: Chosen


# Requests that change no job


class List(Request[replies.Page], AboutJobs, tag="list"):
    """Tasks come oldest first. `folded` gives one row for each job instead, the newest first."""

    chosen: Chosen = Chosen()
    limit: Annotated[int, Between(1, 10_000)] = 1000
    cursor: tuple[Count, Annotated[int, Between(-1, LARGEST)]] | None = None
    folded: bool = False
    in_commands: bool = False  # the pattern of `chosen.name` may match a job's command instead
    largest: Count | None = None  # an array of more tasks than this has one row, as if `folded`
    tabbed: bool = False  # see protocol.py; a page may then have any number of rows


class ReportOf(Request[replies.ReportReply], tag="report"):
    id: str


class Describe(Request[replies.Description], tag="describe"):
    id: str


class Wait(Request[replies.Waited], AboutJobs, tag="wait"):
    progress: bool = False  # send a `Progress` at each change


class Changes(Request[Reply], tag="changes"):
    """It is never answered, but gets a `Changed` at once, and another at each commit."""


class Settings(Request[replies.Settings], tag="settings"):
    pass


class Status(Request[replies.Status], tag="status"):
    pass


class ShutDown(Request[replies.Status], tag="shut-down"):
    pass


# Requests that change jobs or the queue


class Submit(Request[replies.Submitted], tag="submit"):
    specs: tuple[JobSpec, ...]
    context: Submitter
    token: str  # random; by it the daemon knows a repeated request for one that it has stored
    together: bool = False  # the specs become the tasks of one job
    items: tuple[str, ...] | None = None  # one for each index of an array
    scripts: tuple[dict[str, str], ...] = ()  # for the field of that name, of each spec
    confirm: bool = False  # wait a moment for a cluster to take the jobs


class Stop(Request[Outcome], AboutJobs, tag="stop"):
    grace: Seconds | None = None
    signal: SignalNumber | None = None
    reason: Kind = Kind.STOP_REQUESTED
    message: str | None = None
    then: Literal["end", "hold", "requeue"] = "end"

    def can_repeat(self) -> bool:
        return self.then != "requeue"


class SendSignal(Request[Outcome], AboutJobs, tag="signal"):
    signal: SignalNumber
    to: Audience | None = None

    def can_repeat(self) -> bool:
        return False


class Hold(Request[Outcome], AboutJobs, tag="hold"):
    pass


class Release(Request[Outcome], AboutJobs, tag="release"):
    pass


class Update(Request[Outcome], AboutJobs, tag="update"):
    changes: JobSpec  # only the fields that it was given count
    more_time: Seconds | None = None

    def can_repeat(self) -> bool:
        return not self.more_time


class Rerun(Request[Outcome], AboutJobs, tag="rerun"):
    changes: JobSpec
    failed: bool = False  # only the tasks that did not succeed
    dependents: bool = False  # and those that failed for want of them, which get no changes

    def can_repeat(self) -> bool:
        return False


class Clean(Request[replies.Cleaned], AboutJobs, tag="clean"):
    older_than: Seconds = 0
    cursor: Count = 0

    def can_repeat(self) -> bool:
        return False


class Pause(Request[Reply], tag="pause"):
    paused: bool
    queue: str | None = None


class SetDefault(Request[Reply], tag="set-default"):
    name: str
    value: object = None  # as config.toml would give it; None takes the default away
    queue: str | None = None
