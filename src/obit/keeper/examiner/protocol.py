"""The messages between a keeper and its examiner and tracer, on their descriptor 3.

A keeper of an earlier release may start this release's helpers, so no field may be renamed.
"""

from obit.model.cause import Cause
from obit.model.evidence import Evidence, ProcessEnd
from obit.model.record import Record
from obit.model.waits import Wait


class Survey(Record):
    """The processes whose waits are to be read, with those of all that descend from them."""

    places: tuple[tuple[int, str | None, int | None], ...]  # a pid, and its step and rank
    seconds: float  # for which to watch whether they move


class Question(Record):
    """To the examiner, which adds the scripts and the waits to the evidence."""

    evidence: Evidence
    commands: tuple[tuple[str, ...], ...] = ()  # those that may have run shell scripts
    folder: str | None = None  # in which they did
    survey: Survey | None = None


class Answer(Record):
    cause: Cause | None = None
    waits: tuple[Wait, ...] = ()


class Traced(Record):
    """From the tracer: a process's end, born on the monotonic clock, or why it cannot trace."""

    end: ProcessEnd | None = None
    ancestors: tuple[int, ...] = ()
    error: str | None = None
