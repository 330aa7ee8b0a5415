"""What can happen to an attempt. The keeper's parts emit these, and lifecycle.py answers them."""

from collections.abc import Callable

from obit.model.record import Record
from obit.model.stop import StopRequest


class Trigger(Record):
    pass


Emit = Callable[[Trigger], None]


class Due(Trigger):
    """The wait before a retry is over, or there was none."""


class Prepared(Trigger):
    """Its files, output and limits are in place."""


class StopAsked(Trigger):
    """A user, a signal, a client or a failure asks for the stop."""

    request: StopRequest
    run_hook: bool = True  # --before-stop
    wait: float = 0.0  # before the first signals, to learn whether a StopSignalSeen follows


class StopSignalSeen(Trigger):
    """The terminal, a shell or a manager has sent the job's processes a stop signal itself."""

    signal: int
    group: int | None  # the process group that it went to; None for every process


class LimitReached(Trigger):
    request: StopRequest
    kill: bool = False  # with no grace, which is for hard memory
    has_killed: bool = False  # the kernel has ended one of its processes already


class SignalAsked(Trigger):
    """A signal that is a message to the job, such as the one of --warn."""

    signal: int


class OutcomeKnown(Trigger):
    """A stage has succeeded or failed, though some of its processes may be left."""

    failure: StopRequest | None = None
    steps_running: bool = False


class StageOver(Trigger):
    """None of the stage's steps is running, and none will start."""

    succeeded: bool


class Diagnosed(Trigger):
    """The journal has the cause, or there is none."""


class FinalTimeUp(Trigger):
    """The final steps have had their `finalization_wait`."""

    request: StopRequest


class NothingLeft(Trigger):
    """No process of the job is alive."""


class CompanionDone(Trigger):
    """The job's companion has exited, or there is none."""


class OutputWritten(Trigger):
    """All of the job's output has reached its files and consoles."""


class ReaderSlow(Trigger):
    """Some output is still waiting for whoever reads obit's own."""
