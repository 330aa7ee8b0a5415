"""Keeps a process from dying of SIGPIPE as it saves, when the stop has ended its output's reader.

The cascade holds back a reader such as `tee`. It cannot hold back one that would go on to start
more work, as the shell would in `out=$(saver)`. So the keeper takes a read end of each such pipe
before the first signals, which is enough until the pipe fills.

The kernel does not say who reads a pipe, and to empty one that has a reader would be to steal from
it. So a pipe is emptied only once it is filling, and several searches have found no reader. In
doubt the keeper lets go, and the writer fares as it would have without obit.
"""

from __future__ import annotations

import os
from time import monotonic, thread_time

from obit.decide.stop import MOMENT
from obit.linux import pipes, procfs
from obit.model.units import format_size

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Container

    from obit.keeper.loop import Loop, Timer
    from obit.keeper.tree import Table, Tree
    from obit.model.process import Process

    Readers = list[tuple[Process, str]]  # each with the path of its descriptor

_MOST_PIPES = 64
_TICK = 0.02
_MISSES = 8  # a look can miss a descriptor that a shell is moving for a redirection


class Spillways:
    """For the output of each process that handles the signal, where another of the job reads it.

    A reader among the `parked` will never read again.
    """

    def __init__(self, loop: Loop, tree: Tree, parked: Container[Process]) -> None:
        self._loop, self._tree, self._parked = loop, tree, parked
        self._all: list[_Spillway] = []
        self._timer: Timer | None = None
        self._began = monotonic()

    def open(self, table: Table, number: int) -> None:
        writers: dict[str, list[Process]] = {}
        for process in table.values():
            for pipe in pipes.outputs(process.pid) if process.handles(number) else ():
                writers.setdefault(pipe, []).append(process)
        # A pipe that the keeper has is one from outside the job, or another stop's spillway.
        inner = writers.keys() - pipes.held_by(os.getpid()) if writers else ()
        read = list(pipes.readers(table.values(), inner).items()) if inner else []
        for pipe, readers in read[: min(_MOST_PIPES, os.sysconf("SC_OPEN_MAX") // 4)]:
            if (fd := pipes.reopen(readers[0][1], pipe)) is not None:
                self._all.append(_Spillway(self._loop, pipe, fd, writers[pipe], readers))
        if self._all:
            self._timer = self._loop.call_later(_TICK, self._look)

    def close(self) -> None:
        """No process is left."""
        if self._timer:
            self._timer.cancel()
        while self._all:
            way = self._all.pop()
            unread = way.close()
            if unread and not self._tree.log.closed:
                self._tree.log.note(
                    f"{format_size(unread)} of the output of {way.writers[-1]} went unread,"
                    f" since {way.readers[0][0]} had ended"
                )

    def _look(self) -> None:
        cost = thread_time()
        filling = []
        for way in [way for way in self._all if not way.spilling]:
            readers = [(p, path) for p, path in way.readers if p not in self._parked]
            if any(procfs.link(path) == way.pipe for _, path in readers):
                way.misses = 0
            elif self._closed_on_purpose(way, readers):
                self._give_up(way)
            elif pipes.is_filling(way.fd):
                filling.append(way)
        if filling:
            self._search(filling)
        if not all(way.spilling for way in self._all):
            pause = 0 if filling else min((monotonic() - self._began) / 20, MOMENT)
            pause = max(pause, _TICK, 4 * (thread_time() - cost))
            self._timer = self._loop.call_later(pause, self._look)

    def _closed_on_purpose(self, way: _Spillway, readers: Readers) -> bool:
        """A reader that lives on may mean SIGPIPE to end a writer that has had no signal."""
        told = any(writer.identity in self._tree.ledger for writer in way.writers)
        return not told and any(procfs.is_running(*reader.identity) for reader, _ in readers)

    def _search(self, filling: list[_Spillway]) -> None:
        parked = {p.pid for way in filling for p, _ in way.readers if p in self._parked}
        others = [p for p in self._tree.processes().values() if p.pid not in parked]
        heirs = pipes.readers(others, {way.pipe for way in filling}, thorough=True)
        for way in filling:
            way.readers = heirs.get(way.pipe, way.readers)
            way.misses = 0 if way.pipe in heirs else way.misses + 1
        missed = [way for way in filling if way.misses >= _MISSES]
        doubt = missed and any(pipes.are_hidden(process.pid) for process in others)
        for way in missed:
            self._give_up(way) if doubt else way.spill()

    def _give_up(self, way: _Spillway) -> None:
        self._all.remove(way)
        way.close()


class _Spillway:
    def __init__(
        self, loop: Loop, pipe: str, fd: int, writers: list[Process], readers: Readers
    ) -> None:
        self._loop, self.pipe, self.fd = loop, pipe, fd
        self.writers, self.readers = writers, readers
        self.misses = self._dropped = 0
        self.spilling = False

    def spill(self) -> None:
        self.spilling = True
        self._loop.add_reader(self.fd, self._drop)

    def close(self) -> int:
        """How many bytes have gone unread."""
        unread = self._dropped + pipes.backlog(self.fd)
        self._loop.remove_reader(self.fd)
        os.close(self.fd)
        return unread

    def _drop(self) -> None:
        try:
            chunk = os.read(self.fd, 1 << 20)
        except BlockingIOError:  # it is empty
            return
        self._dropped += len(chunk)
        if not chunk:  # no writer is left
            self._loop.remove_reader(self.fd)
