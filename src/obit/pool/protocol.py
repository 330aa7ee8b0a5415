"""The messages on a pool's socket. A field may be added; none is renamed.

A member sends its whole Standing at each change, so either side can restart at any instant. It
starts a job only after it has sent a Standing that holds the job, and only if the Grant had not
expired by then. The arbiter reads the socket once more before it takes an expired grant back.
"""

from math import inf
from typing import Annotated

from obit.decide.schedule import Need, Shape
from obit.model.fields import Between
from obit.model.record import Record, Tagged
from obit.model.units import Count, Seconds

VERSION = 1
MAX_MESSAGE = 1 << 20
MOST_HOLDS = 4096
MOST_WANTS = 64
LONGEST_NAME = 80

Time = Annotated[float, Between(0, 1e11)]  # Unix time


class Size(Record):
    """Amounts of the machine. CPUs and GPUs are in thousandths."""

    cpus: Count = 0
    memory: Count = 0
    gpus: Count = 0
    resources: dict[str, Count] = {}
    among: tuple[Count, ...] | None = None  # the only GPUs that will do, by their positions

    @classmethod
    def of(cls, need: Need) -> "Size":
        size = cls(cpus=need.cpus, memory=need.memory, gpus=need.gpus, resources=dict(need.counted))
        return size if need.among is None else size.replace(among=need.among)

    @property
    def need(self) -> Need:
        counted = tuple(sorted(self.resources.items()))
        return Need(self.cpus, self.memory, self.gpus, counted, self.among)


class PublicJob(Record):
    """All that other users may know of a job."""

    id: str
    name: str
    size: Size
    time: Seconds | None = None  # its limit
    span: Seconds | None = None  # the longest that it can hold its room, with its stop
    preemptible: bool = False

    @property
    def shape(self) -> Shape:
        return Shape(self.size.need, inf if self.span is None else self.span, self.preemptible)


class Hold(PublicJob):
    devices: tuple[Count, ...] = ()  # its GPUs' numbers
    since: Time
    leaving: bool = False  # its stop has begun


class Want(PublicJob):
    """The first of `count` waiting jobs that are alike. `key` names them all in a Grant."""

    key: Count
    count: Count


class Message(Tagged, key="op"):
    v: int = VERSION


# From a member


class Join(Message, tag="join"):
    queue: str  # tells one user's queues apart, and is the same after a restart


class Standing(Message, tag="standing"):
    holds: tuple[Hold, ...]
    wants: tuple[Want, ...]  # in the member's own order
    seen: Count = 0  # the last grant that it has used or passed over
    gpu_users: tuple[tuple[Count, str], ...] = ()  # each GPU on which it sees another, and who


# To a member


class Terms(Message, tag="terms"):
    """The answer to Join."""

    capacity: Size
    devices: tuple[int, ...]
    most: dict[str, int] = {}  # this user's maxima at once, by resource
    most_time: float | None = None


class Grant(Message, tag="grant"):
    serial: int
    want: int
    devices: tuple[int, ...]
    expires: float  # on the monotonic clock, which all processes of a machine share


class GiveWay(Message, tag="give-way"):
    job: str


class Waits(Message, tag="waits"):
    why: tuple[tuple[int, str], ...]  # words, by the key of each want that waits


# From anyone


class AskStatus(Message, tag="status"):
    pass


class Reserve(Message, tag="reserve"):
    size: Size
    start: Time
    end: Time


class Cancel(Message, tag="cancel"):
    id: str  # of a reservation, or of a queue that has gone for good


# Answers


class Refusal(Message, tag="refusal"):
    error: str


class Done(Message, tag="done"):
    id: str
    notes: tuple[str, ...] = ()


class Reservation(Record):
    id: str
    uid: int
    user: str
    size: Size
    start: Time
    end: Time


class Lease(Hold):
    user: str
    queue: str
    away: bool  # its queue's daemon is not connected
    until: float | None  # when it must have ended


class Waiting(PublicJob):
    user: str
    count: int
    why: str


class UserShare(Record):
    user: str
    weight: float
    recent: float  # their dominant share of the machine in recent use, from 0 to 1


class OutsideUse(Record):
    gpu: int
    user: str


class Status(Message, tag="pool"):
    capacity: Size
    devices: tuple[int, ...]
    leases: tuple[Lease, ...]
    waiting: tuple[Waiting, ...]
    users: tuple[UserShare, ...]
    reservations: tuple[Reservation, ...]
    outside: tuple[OutsideUse, ...]
