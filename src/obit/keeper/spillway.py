"""Keeps a process from dying of SIGPIPE as it saves, when the stop has ended its output's reader.

The cascade holds back a reader such as `tee`. It cannot hold back one that would go on to start
more work, as the shell would in `out=$(saver)`. So the keeper takes a read end of each such pipe
before the first signals, and empties the pipe once the job has no reader of its own for it.
"""

from __future__ import annotations

import os
from time import monotonic

from obit.decide.stop import MOMENT
from obit.linux import pipes, procfs
from obit.model.units import format_size

TYPE_CHECKING = False
if TYPE_CHECKING:
    from obit.keeper.loop import Loop, Timer
    from obit.keeper.tree import Table, Tree
    from obit.model.process import Process

_MOST_PIPES = 64
_TICK = 0.02


def spillways(loop: Loop, tree: Tree, table: Table, number: int) -> list[Spillway]:
    """For the output of each process that handles the signal, where another of the job reads it."""
    writers: dict[str, list[Process]] = {}
    for process in table.values():
        for pipe in pipes.outputs(process.pid) if process.handles(number) else ():
            writers.setdefault(pipe, []).append(process)
    inner = writers.keys() - pipes.outputs(os.getpid())
    read = list(pipes.readers(table.values(), inner).items()) if inner else []
    return [
        Spillway(loop, tree, pipe, fd, writers[pipe], readers)
        for pipe, readers in read[:_MOST_PIPES]
        if (fd := pipes.reopen(readers[0][1], pipe)) is not None
    ]


class Spillway:
    def __init__(
        self,
        loop: Loop,
        tree: Tree,
        pipe: str,
        fd: int,
        writers: list[Process],
        readers: list[tuple[Process, str]],
    ) -> None:
        self._loop, self._tree, self._pipe, self._fd = loop, tree, pipe, fd
        self._writers, self._readers = writers, readers
        self._began, self._dropped = monotonic(), 0
        self._timer: Timer = loop.call_later(_TICK, self._look)

    def close(self) -> None:
        """No writer is left."""
        if self._fd < 0:
            return
        self._drop()
        self._let_go()
        if self._dropped and not self._tree.log.closed:
            self._tree.log.note(
                f"{format_size(self._dropped)} of the output of {self._writers[-1]} went unread,"
                f" since {self._readers[0][0]} had ended"
            )

    def _let_go(self) -> None:
        self._timer.cancel()
        self._loop.remove_reader(self._fd)
        os.close(self._fd)
        self._fd = -1

    def _look(self) -> None:
        if self._is_read():
            pause = min(max(_TICK, (monotonic() - self._began) / 20), MOMENT)
            self._timer = self._loop.call_later(pause, self._look)
        else:
            self._loop.add_reader(self._fd, self._spill)
            self._timer = self._loop.call_later(MOMENT, self._give_way)

    def _is_read(self) -> bool:
        if any(procfs.link(path) == self._pipe for _, path in self._readers):
            return True
        heirs = pipes.readers(self._tree.processes().values(), {self._pipe})
        self._readers = heirs.get(self._pipe, self._readers)
        return bool(heirs)

    def _spill(self) -> None:
        if not self._drop():
            self.close()

    def _drop(self) -> bool:
        """False once no writer is left."""
        try:
            chunk = os.read(self._fd, 1 << 20)
        except BlockingIOError:  # it is empty
            return True
        self._dropped += len(chunk)
        return bool(chunk)

    def _give_way(self) -> None:
        """A reader that has closed the pipe and lives on may mean SIGPIPE to end the writer."""
        lives = any(procfs.is_running(*reader.identity) for reader, _ in self._readers)
        if lives and not any(writer.identity in self._tree.ledger for writer in self._writers):
            self._let_go()
