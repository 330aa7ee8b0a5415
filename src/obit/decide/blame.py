"""Which rank failed first.

A rank's death makes others fail within microseconds, and the kernel closes its sockets and unmaps
its memory before it says that the rank has ended. So a victim can be seen to fail just before the
rank that it fell to. What each failure looks like then decides: a victim aborts, exits or dies of
SIGPIPE, and is seldom killed by any other signal.
"""

from collections.abc import Iterable
from typing import NamedTuple

SETTLING = 0.05  # how long after the first sign of a failure others are heard
_TOGETHER = 0.01
_OF_VICTIMS = (None, "SIGPIPE", "SIGABRT")


class Failure(NamedTuple):
    rank: int
    at: float  # when the first sign of it was seen
    words: str  # they continue "rank N ..."
    status: int  # what the launcher is to exit with
    signal: str | None = None  # the one that killed it
    aborted: bool = False  # as an MPI library does when a peer has gone


def culprit(failures: Iterable[Failure]) -> Failure:
    first, *later = sorted(failures, key=lambda failure: failure.at)
    if first.signal not in _OF_VICTIMS:
        return first
    crashes = (failure for failure in later if failure.signal not in _OF_VICTIMS)
    doubt = SETTLING if first.aborted or first.signal else _TOGETHER
    return next((crash for crash in crashes if crash.at < first.at + doubt), first)
