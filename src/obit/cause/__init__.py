"""From a job's deaths, output and waits to one cause. Nothing here does I/O or reads a clock.

    log.py          output becomes clean lines, sorted by who wrote them
    recognisers/    the table of what programs say when they fail
    findings.py     the table applied to the lines
    failures.py     each finding joined to the process that it is about
    blame.py        which failures count, and which came first
    hangs.py        the wait at the root of the others
    wording.py      the message, the evidence and the fix

A keeper imports this before every job, so patterns stay text until they are first used.
"""

from obit.cause.evidence import HEAD, MOST_ENDS, TAIL, Evidence, Output, deaths_among
from obit.cause.find import find_cause
from obit.cause.grouping import group_key

__all__ = [
    "HEAD",
    "MOST_ENDS",
    "TAIL",
    "Evidence",
    "Output",
    "deaths_among",
    "find_cause",
    "group_key",
]
