"""The messages between the daemon, the zygote, workers and rescuers.

A daemon of an earlier release may start this release's zygote, so no key may be renamed.
"""

from typing import Literal

from obit.model.record import Record
from obit.queue.state.attempt_log import Assigned

# Those fields of an Assignment that differ from another's. The tasks of an array then cost a few
# bytes each, since their spec and environment are sent once.
Difference = dict[str, object]


class Work(Record):
    """Daemon to worker. The daemon sends no other until the worker has said that it is idle."""

    fields: Difference  # from the last `fields`
    trace: Assigned  # as the daemon has written it to the journal
    offer: tuple[Difference, ...]  # the prefetched tasks; each is from `fields`


class Withdraw(Record):
    """Daemon to worker: start no more prefetched tasks. On the wire it is `{}`."""


class Progress(Record):
    """Worker to daemon: its journal has news, and it starts no more prefetched tasks."""

    idle: bool = False
    leaving: bool = False  # it takes no further work
    error: str | None = None  # why the attempt was not accepted
    unwritten: str = ""  # lines that the journal may lack


class Fork(Record):
    """Daemon to zygote.

    A worker's descriptors are its work socket, its control socket and its journal. A rescuer's are
    a journal, and a socket for `Rescued`.
    """

    op: Literal["keeper", "rescue"]


class ForkFailed(Record):
    """Zygote to daemon."""

    error: str


class AskOrphans(Record):
    """Rescuer to zygote: which of the zygote's children belong to the job with this marker?"""

    marker: str


class Orphans(Record):
    pids: tuple[int, ...]


class Rescued(Record):
    """Rescuer to daemon: the job has no process left."""

    rescued: bool
