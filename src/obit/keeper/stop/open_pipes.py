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
from collections.abc import Container
from time import monotonic, thread_time

from obit.decide.stop import MOMENT
from obit.keeper.stop.tree import Tree
from obit.linux import pipes, procfs
from obit.model.process import Process, Table
from obit.model.units import format_size
from obit.wire.loop import Loop, Timer

Readers = list[tuple[Process, str]]  # each with the path of its descriptor

_MOST_PIPES = 64
_TICK = 0.02
_MISSES = 8  # a look can miss a descriptor that a shell is moving for a redirection


class OpenPipes:
    """Keeps open the output of each process that handles the signal, if the job reads it.

    A reader among the `parked` will never read again.
    """

    def __init__(self, loop: Loop, tree: Tree, parked: Container[Process]) -> None:
        self._loop, self._tree, self._parked = loop, tree, parked
        self._all: list[_OpenPipe] = []
        self._timer: Timer | None = None
        self._began = monotonic()

    def open(self, table: Table, number: int) -> None:
        writers: dict[str, list[Process]] = {}
        for process in table.values():
            for pipe in pipes.outputs(process.pid) if process.handles(number) else ():
                writers.setdefault(pipe, []).append(process)
        # A pipe that the keeper has is from outside the job, or is kept open by another stop.
        inner = writers.keys() - pipes.held_by(os.getpid()) if writers else ()
        read = list(pipes.readers(table.values(), inner).items()) if inner else []
        for pipe, readers in read[: min(_MOST_PIPES, os.sysconf("SC_OPEN_MAX") // 4)]:
            if (fd := pipes.reopen(readers[0][1], pipe)) is not None:
                self._all.append(_OpenPipe(self._loop, pipe, fd, writers[pipe], readers))
        if self._all:
            self._timer = self._loop.call_later(_TICK, self._look)

    def close(self) -> None:
        """No process is left."""
        if self._timer:
            self._timer.cancel()
        while self._all:
            kept = self._all.pop()
            unread = kept.close()
            if unread and not self._tree.log.closed:
                self._tree.log.note(
                    f"{format_size(unread)} of the output of {kept.writers[-1]} went unread,"
                    f" since {kept.readers[0][0]} had ended"
                )

    def _look(self) -> None:
        cost = thread_time()
        filling = []
        for kept in [kept for kept in self._all if not kept.discarding]:
            readers = [(p, path) for p, path in kept.readers if p not in self._parked]
            if any(procfs.link(path) == kept.pipe for _, path in readers):
                kept.misses = 0
            elif self._closed_on_purpose(kept, readers):
                self._give_up(kept)
            elif pipes.is_filling(kept.fd):
                filling.append(kept)
        if filling:
            self._search(filling)
        if not all(kept.discarding for kept in self._all):
            pause = 0 if filling else min((monotonic() - self._began) / 20, MOMENT)
            pause = max(pause, _TICK, 4 * (thread_time() - cost))
            self._timer = self._loop.call_later(pause, self._look)

    def _closed_on_purpose(self, kept: _OpenPipe, readers: Readers) -> bool:
        """A reader that lives on may mean SIGPIPE to end a writer that has had no signal."""
        told = any(writer.identity in self._tree.ledger for writer in kept.writers)
        return not told and any(procfs.is_running(*reader.identity) for reader, _ in readers)

    def _search(self, filling: list[_OpenPipe]) -> None:
        parked = {p.pid for kept in filling for p, _ in kept.readers if p in self._parked}
        others = [p for p in self._tree.processes().values() if p.pid not in parked]
        heirs = pipes.readers(others, {kept.pipe for kept in filling}, thorough=True)
        for kept in filling:
            kept.readers = heirs.get(kept.pipe, kept.readers)
            kept.misses = 0 if kept.pipe in heirs else kept.misses + 1
        missed = [kept for kept in filling if kept.misses >= _MISSES]
        doubt = missed and any(pipes.are_hidden(process.pid) for process in others)
        for kept in missed:
            self._give_up(kept) if doubt else kept.discard()

    def _give_up(self, kept: _OpenPipe) -> None:
        self._all.remove(kept)
        kept.close()


class _OpenPipe:
    def __init__(
        self, loop: Loop, pipe: str, fd: int, writers: list[Process], readers: Readers
    ) -> None:
        self._loop, self.pipe, self.fd = loop, pipe, fd
        self.writers, self.readers = writers, readers
        self.misses = self._dropped = 0
        self.discarding = False

    def discard(self) -> None:
        self.discarding = True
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
