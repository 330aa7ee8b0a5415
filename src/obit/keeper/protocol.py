"""The requests, replies and notices of a keeper's control socket.

Each is one line of JSON, and a request's tag is its `op`. docs/protocols.md describes the exchange.
A field may be added, with a default, but none renamed: keepers of earlier releases may be running.
"""

import os
from typing import Annotated, Generic, Literal, TypeVar, get_args

from obit.model.assignment import Assignment
from obit.model.cause import Cause
from obit.model.errors import BadInput
from obit.model.events import KeeperIdentity
from obit.model.fields import Between, Parsed
from obit.model.reasons import Kind
from obit.model.record import Data, Record, Tagged
from obit.model.settings import BY_NAME
from obit.model.signals import parse_signal
from obit.model.status import Exit, Usage
from obit.model.stop import Audience, Duration, NextAction, Rules, StopRequest, StopSignal
from obit.model.waits import Wait

VERSION = 1
JOB_ENDED = "the job has ended"  # the refusal of any request that comes too late
SOCKET_VARIABLE = "OBIT_SOCKET"  # its value is random, so it also marks the job's processes


def usable_text(value: object) -> str:
    """Text that can be an argument, a path or a variable. Raises BadInput."""
    try:
        if isinstance(value, str) and "\0" not in value and (value.isascii() or os.fsencode(value)):
            return value
    except UnicodeEncodeError:  # a surrogate that stands for no byte
        pass
    raise BadInput(f"{value!r:.60} is not usable text")


Text = Annotated[str, Parsed(usable_text)]
Number = Annotated[int, Between(0, (1 << 31) - 1)]
AnySignal = Annotated[int, Parsed(parse_signal)]


class Reply(Record):
    """Either `ok` with the fields of a subclass, or `error`."""

    seq: object = None  # the request's
    ok: bool = False
    error: str | None = None


R = TypeVar("R", bound=Reply)


class Request(Tagged, Generic[R], key="op"):
    """`R` is the type of its reply."""

    v: object = None
    seq: object = None
    job: str | None = None  # refuse the request if the keeper has moved on to another job
    fds: int = 0  # how many descriptors come with it

    @classmethod
    def reply_type(cls) -> type[R]:
        reply: type[R] = get_args(vars(cls)["__orig_bases__"][0])[0]
        return reply

    @classmethod
    def read_reply(cls, data: Data) -> Reply:
        """An `R`, or a plain Reply if it is a refusal."""
        return (Reply if "error" in data else cls.reply_type()).from_data(data)


# The attempt


class StatusReply(Reply):
    job: str
    attempt: int
    phase: Literal["preparing", "ordinary", "final", "sweeping", "draining", "ended"]
    stopping: bool
    leaders: dict[str, int | None]  # by step
    keeper: KeeperIdentity


class Status(Request[StatusReply], tag="status"):
    pass


class Stop(Request[Reply], StopRequest, tag="stop"):
    pass


class SignalReply(Reply):
    pids: tuple[int, ...]  # those that it was sent to


class Signal(Request[SignalReply], tag="signal"):
    signal: AnySignal
    to: Audience | None = None


class Update(Request[Reply], tag="update"):
    time: Annotated[float, Parsed(BY_NAME["time"].syntax.parse)] | None = None


class Description(Reply):
    assignment: Assignment  # without its environment
    folder: str  # the submitter's
    private_folder: str | None
    usage: Usage  # of the processes that have been reaped
    foreground: bool  # no queue decides what follows the attempt


class Describe(Request[Description], tag="describe"):
    pass


class Scene(Record):
    """One run's tree, as a stop would find it."""

    step: str
    leader: int | None
    processes: tuple[dict[str, object], ...]  # the attributes of each model.process.Process
    launches: tuple[tuple[int, tuple[int, ...]], ...]  # a launcher's pid, and its ranks'


class ScenesReply(Reply):
    job: str
    name: str
    rules: Rules
    scenes: tuple[Scene, ...]


class Scenes(Request[ScenesReply], tag="scenes"):
    """For a rehearsal of the stop. It sends no signal."""

    signal: StopSignal | None = None


class Inspection(Reply):
    cause: Cause | None = None  # a hang that is beyond doubt, or a process that has crashed
    waits: tuple[Wait, ...] = ()  # of the first thousand processes


class Inspect(Request[Inspection], tag="inspect"):
    """What a running job waits for. The reply takes about 0.4 s, and others may overtake it."""


class Own(Request[Reply], tag="own"):
    """From the job's `owner`: its three standard streams, or the size for a terminal."""

    window: tuple[Number, Number] | None = None


class Attached(Reply):
    """It comes with a descriptor of the master of the job's terminal."""

    path: str  # the file that its output goes to
    offset: int  # where this attempt's part of that begins


class Attach(Request[Attached], tag="attach"):
    """Refused until the job has a terminal."""


class AddNote(Request[Reply], tag="note"):
    message: str


class ChooseNext(Request[Reply], tag="sequel"):
    """Says what is to follow the attempt. It stops nothing."""

    then: NextAction | None = None  # None is `retry`
    message: str | None = None  # recorded as a `policy` reason
    delay: Duration = 0.0  # only under `obit run`
    details: object = None


class Watch(Request[Reply], tag="watch"):
    """Asks for every event so far, and each new one, as lines of their own."""


# Tasks and launches


class Surroundings(Record):
    """What a task, or each rank of a launch, is started with."""

    env: dict[str, str | None] = {}  # changes to the job's environment; None removes a variable
    clear_env: bool = False  # `env` is the whole environment
    folder: Text | None = None
    step: Text | None = None  # for a client outside a job that has several running


class SpawnReply(Reply):
    task: int | None  # numbered from 1; None if its launch is being stopped


class Spawn(Request[SpawnReply], Surroundings, tag="spawn"):
    argv: tuple[Text, ...]
    targets: tuple[Annotated[int, Between(0, 1023)], ...] = ()  # the task's number for each fd
    launch: Number | None = None
    rank: Number | None = None
    cpus: Number | None = None  # that its launcher has set aside for a rank
    program: Text | None = None  # the path of a rank's argv[0], if that is known


class SignalTaskReply(Reply):
    sent: bool


class SignalTask(Request[SignalTaskReply], tag="signal_task"):
    task: Number
    signal: AnySignal


class NoticesReply(Reply):
    tasks: int  # how many there are


class Notices(Request[NoticesReply], tag="notices"):
    """Asks for the notices of every task: those so far, and each new one."""


class LaunchReply(Reply):
    launch: int  # numbered from 1
    group: int | None  # the ranks' process group, if they share the keeper's
    signal: int  # the job's stop signal


class OpenLaunch(Request[LaunchReply], Surroundings, tag="launch"):
    grace: Duration | None = None  # these two are for a stop of the launch alone
    signal: StopSignal | None = None


class StopLaunch(Request[Reply], tag="stop_launch"):
    launch: Number
    kill: bool = False
    sender: int | None = None  # the pid that signalled the launcher


class SignalLaunch(Request[SignalReply], tag="signal_launch"):
    launch: Number
    signal: AnySignal
    sender: int | None = None


class FailLaunch(Request[Reply], tag="fail_launch"):
    launch: Number
    message: str
    status: Number  # what the launcher will exit with
    reason: Kind = Kind.RANK_FAILED  # or launch-failed
    rank: Number | None = None  # the one that failed first


class Notice(Tagged, key="notice"):
    """A line that answers no request. It may come before the reply that it belongs to."""


class TaskNotice(Notice):
    task: int
    step: str | None = None
    pid: int | None = None
    launch: int | None = None
    rank: int | None = None


class TaskStarted(TaskNotice, tag="started"):
    pass


class TaskEnded(TaskNotice, tag="ended"):
    exit: Exit
    stopped: bool = False  # it had been asked to end
    error: str | None = None  # it could not be started, and there was no TaskStarted


class LaunchStopping(Notice, tag="stopping"):
    """The launch's first signals have gone out."""

    launch: int


class LaunchOver(Notice, tag="over"):
    """After a stop: nothing that its ranks started is left."""

    launch: int
