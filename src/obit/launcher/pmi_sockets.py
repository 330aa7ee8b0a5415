"""The ranks' PMI sockets, on the launcher's loop."""

from __future__ import annotations

import os
import socket
from collections.abc import Callable, Sequence
from time import monotonic

from obit.launcher.pmi import LONGEST_LINE, Abort, Pmi, Violation, quoted
from obit.wire.loop import Loop

_READS_AT_EXIT = 8  # more than a socket's buffer holds


class PmiSockets:
    """`on_fault` gets a rank and its Violation or Abort. `on_barrier`: see who waits for whom.

    A rank at fault is hung up on, since it would otherwise wait for a reply for ever.
    """

    def __init__(
        self,
        loop: Loop,
        apps: Sequence[int],
        on_fault: Callable[[int, Violation | Abort], object],
        on_barrier: Callable[[], object],
    ) -> None:
        self._loop, self._on_fault, self._on_barrier = loop, on_fault, on_barrier
        self.pmi = Pmi(f"obit_{os.getpid()}_{os.urandom(4).hex()}", apps, self._send)
        self._sockets: dict[int, socket.socket] = {}
        self._partial: dict[int, bytes] = {}
        self.closed_at: dict[int, float] = {}  # by a rank that had not finalized

    def open(self, rank: int) -> int:
        """Make a rank's socket, and return the rank's end, which the caller must close."""
        ours, theirs = socket.socketpair()
        self._sockets[rank] = ours
        self._loop.add_reader(ours.fileno(), lambda: self._receive(rank))
        return theirs.detach()

    def drain(self, rank: int) -> None:
        """Hear the last words of a rank that has ended."""
        for _ in range(_READS_AT_EXIT):
            if not self._receive(rank):
                break

    def hang_up_on_waiters(self) -> None:
        for rank in list(self.pmi.waiting):
            self._hang_up(rank)

    def go_on_without_the_absent(self) -> None:
        """During a stop, release the ranks that wait for others which have ended.

        MPI_Finalize can then return. MPI_Init could only spin, so it fails.
        """
        pmi = self.pmi
        if len(pmi.active | pmi.finalized | self._sockets.keys()) < pmi.size:
            self.hang_up_on_waiters()
        elif self._sockets.keys() <= pmi.waiting:
            pmi.release()

    def _hang_up(self, rank: int) -> None:
        self.pmi.waiting.discard(rank)
        self._close(rank)

    def _close(self, rank: int) -> None:
        if sock := self._sockets.pop(rank, None):
            self._loop.remove_reader(sock.fileno())
            sock.close()

    def _receive(self, rank: int) -> bool:
        if rank not in self._sockets:
            return False
        try:
            data = self._sockets[rank].recv(LONGEST_LINE, socket.MSG_DONTWAIT)
        except BlockingIOError:  # it has said nothing more
            return False
        except ConnectionError:  # it exited with a reply unread
            data = b""
        if not data:
            if rank not in self.pmi.finalized:
                self.closed_at[rank] = monotonic()
            self._close(rank)
            self._on_barrier()
            return False
        *lines, rest = (self._partial.pop(rank, b"") + data).split(b"\n")
        self._partial[rank] = rest
        try:
            for line in lines:
                if line.strip() and rank in self._sockets:
                    self.pmi.hear(rank, line)
            if len(rest) > LONGEST_LINE:
                raise Violation(f"sent a PMI line that has no end: {quoted(rest)}")
        except (Violation, Abort) as fault:
            self._fault(rank, fault)
        if rank in self.pmi.waiting:
            self._on_barrier()
        return True

    def _send(self, rank: int, reply: bytes) -> None:
        if rank not in self._sockets:
            return
        try:
            sent = self._sockets[rank].send(reply, socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)
        except BlockingIOError:  # its buffer is full, though PMI has one request open at a time
            sent = 0
        except ConnectionError:  # it has ended, which the keeper will say
            return
        if sent < len(reply):
            self._fault(rank, Violation("sent PMI requests and did not read the replies"))

    def _fault(self, rank: int, fault: Violation | Abort) -> None:
        self._on_fault(rank, fault)
        self._hang_up(rank)
