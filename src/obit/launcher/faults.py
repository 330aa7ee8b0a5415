"""Gathers the evidence on which `decide.blame` names the rank that failed first."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from time import monotonic

from obit.decide.blame import Failure
from obit.launcher.pmi import Abort, Pmi, Violation
from obit.launcher.pmi_sockets import PmiSockets
from obit.linux.libc import pidfd_open
from obit.model.status import Exit
from obit.wire.loop import Loop

_DYING = 0.25  # a socket that closed longer before the rank's end was closed on purpose


class Faults:
    """Each rank fails once at most, and `on_failure` is called when one does."""

    def __init__(self, loop: Loop, on_failure: Callable[[Failure], object]) -> None:
        self._loop, self._on_failure = loop, on_failure
        self.failures: dict[int, Failure] = {}
        self._ended_at: dict[int, float] = {}

    def watch(self, rank: int, pid: int) -> None:
        """Follow a rank's death by a pidfd.

        The keeper reaps in the order of birth, but pidfds wake in the order of death.
        """
        try:
            fd = pidfd_open(pid)
        except ProcessLookupError:  # it has been reaped already
            self._ended_at[rank] = monotonic()
            return
        except OSError:  # there are no pidfds, so the keeper's order must do
            return

        def ended() -> None:
            self._ended_at.setdefault(rank, monotonic())
            self._loop.remove_reader(fd)
            os.close(fd)

        self._loop.add_reader(fd, ended)

    def misbehaved(self, rank: int, fault: Violation | Abort) -> None:
        if isinstance(fault, Abort):
            self._add(rank, str(fault), fault.code & 0xFF or 1, aborted=True)
        else:
            self._add(rank, str(fault), 1)

    def ended(self, rank: int, exit: Exit, sockets: PmiSockets | None) -> None:
        # Victims can end between the closing of a rank's files and its own end. The kernel releases
        # the highest descriptor first, so its PMI socket is seen to close before they are woken.
        end = self._ended_at.get(rank) or monotonic()
        closed = sockets.closed_at.get(rank, end) if sockets else end
        self._ended_at[rank] = closed if end - _DYING < closed < end else end
        if exit.status != 0:
            self._add(rank, exit.as_predicate(), exit.status or 1, signal=exit.signal)
        elif sockets and rank in sockets.pmi.active:
            self._add(rank, "exited with code 0 without calling MPI_Finalize", 1)

    def stranded(self, ended: Iterable[int], pmi: Pmi) -> None:
        """Blame the ranks that have ended, if others wait for them at a barrier."""
        if not self.failures:
            rank = next(iter(ended))
            when = "after MPI_Finalize" if rank in pmi.finalized else "before MPI_Init"
            self._add(rank, f"exited with code 0 {when}, while others waited for it", 1)

    def _add(
        self, rank: int, words: str, status: int, signal: str | None = None, aborted: bool = False
    ) -> None:
        if rank not in self.failures:
            at = self._ended_at.get(rank) or monotonic()
            failure = self.failures[rank] = Failure(
                rank=rank, at=at, words=words, status=status, signal=signal, aborted=aborted
            )
            self._on_failure(failure)
