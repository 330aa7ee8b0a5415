"""One row of the table of recognisers."""

import re
from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

from obit.model.cause import CauseKind

ABORTED = (134,)  # the status of a process that calls abort(3)


class Weight(Enum):
    """How much a finding shows."""

    NOTICE = auto()  # one process says how another ended
    FATAL = auto()  # a process says this only as it dies
    ERROR = auto()  # a process may say this and go on, and so may its script
    LAST_WORD = auto()  # it shows nothing unless the job did no more
    NOISE = auto()  # it only looks like an error


class Reading(NamedTuple):
    """What a row's function makes of an error that no one pattern can read."""

    fields: dict[str, str]
    end: int  # of the error in the text
    weight: Weight


class Recogniser(NamedTuple):
    """`pattern` is tried at the start of each line that has one of the `cues`.

    It may run on over the same speaker's next lines. It must take time in proportion to what it
    reads, and must give up within a few lines. Its groups fill in `says`, and these have meanings:

        inner               the error that led to this one
        file, line          where in the source it arose
        program, script     who said it, or for a notice, whom it is about
        pid, rank, argv     more about that process
        abort               the code with which it asked its launcher to exit
        signal, code, core  how it ended, for a notice; a signal by number, name or description
    """

    cues: tuple[str, ...]
    pattern: str
    weight: Weight = Weight.FATAL
    kind: CauseKind = CauseKind.EXCEPTION  # unless its words show a more telling one
    says: str = "{error}"
    runs: tuple[str, ...] = ()  # how the names of the programs that say it begin
    statuses: tuple[int, ...] = ()  # with which they then end, as a shell gives them
    echo: bool = False  # it follows from another's failure
    by_shell: bool = False  # a shell says it of a command, which has therefore ended badly
    fix: str = ""
    read: Callable[[re.Match[str]], Reading] | None = None
