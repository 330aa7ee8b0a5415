"""What an attempt can be told to do. lifecycle.py chooses these, and keeper/attempt.py obeys."""

from enum import Enum, auto

from obit.model.record import Record
from obit.model.stop import StopRequest


class Stage(Enum):
    """The steps of a job run in up to three stages, one after another."""

    SET_UP = auto()  # the auxiliary steps that come first
    OWN = auto()
    FINAL = auto()


class Action(Record):
    pass


class Prepare(Action):
    """Put its files, output and limits in place. `Prepared` or `StopAsked` follows."""


class Start(Action):
    """Start its clock and its limits."""


class RunStage(Action):
    """`StageOver` follows."""

    stage: Stage


class RecordReason(Action):
    request: StopRequest


class RecordNote(Action):
    message: str


class StopSteps(Action):
    """Begin the stage's one stop. If that is under way, at most bring its kill closer."""

    request: StopRequest | None = None  # None stops them by the job's own rules
    run_hook: bool = False
    wait: float = 0.0


class SpareSignalled(Action):
    """Enter in the ledger those that someone else has signalled, and go on with the stop."""

    signal: int
    group: int | None


class KillSteps(Action):
    """SIGKILL, with no stop signal first."""


class SendSignal(Action):
    signal: int


class RecordVerdict(Action):
    """End its time limits, and write which status stands for the job."""


class Diagnose(Action):
    """Write the cause and the deaths, if there are any. `Diagnosed` follows."""


class Sweep(Action):
    """Kill whatever belongs to no step. `NothingLeft` follows."""


class AwaitCompanion(Action):
    """`CompanionDone` follows."""


class DrainOutput(Action):
    """`OutputWritten` follows, and before it `ReaderSlow` if that takes long."""


class DropOutput(Action):
    """Stop waiting for the reader: after a moment, or after the job's grace."""

    after_grace: bool = False


class RecordEnd(Action):
    pass
