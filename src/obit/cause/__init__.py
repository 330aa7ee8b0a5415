"""From a job's deaths, output and waits to one cause. Nothing here does I/O or reads a clock.

    log.py          output becomes clean lines, sorted by who wrote them
    recognisers/    the table of what programs say when they fail
    findings.py     the table applied to the lines
    failures.py     each finding joined to the process that it is about
    blame.py        which failures count, and which came first
    hangs.py        the wait at the root of the others
    wording.py      the message, the evidence and the fix

A keeper does not load this package: see keeper/examiner/link.py.
"""

from obit.cause.find import find_cause
from obit.cause.grouping import group_key

__all__ = ["find_cause", "group_key"]
