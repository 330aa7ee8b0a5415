"""Reads the last of what a job wrote, by whichever way each of its streams went.

The tail of a stream that passes through the keeper or its output helper is in that one's memory,
so neither the size of a log nor its deletion matters. A regular file that the job was handed is
read by a thread. A terminal or a pipe that it was handed cannot be read.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Collection, Sequence

from obit.keeper.output.link import HelperLink
from obit.keeper.output.protocol import AskExcerpts
from obit.keeper.output.tails import FileTail, Tail, Tails, tail_size
from obit.model.excerpt import Excerpt
from obit.wire.loop import Loop

_PATIENCE = 5.0  # for a file system that hangs


class ExcerptReader:
    def __init__(self, loop: Loop, steps: int) -> None:
        self._loop, self.size = loop, tail_size(steps)
        self._captured: dict[int, Tail] = {}  # by descriptor
        self._in_memory, self._on_disk = Tails(), Tails()
        self._held: dict[int, FileTail] = {}  # by the keeper's own descriptor
        self._stdout: tuple[str, int, int] | None = None  # the last that was followed

    def captured(self, sink: int, tail: Tail) -> None:
        """What is written to the pipe `sink` comes to `tail`."""
        self._captured[sink] = tail

    def follow(self, step: str, name: str, fd: int, path: str | None = None) -> None:
        """A run is about to be given `fd`. Without `path`, the keeper keeps that open."""
        if tail := self._captured.pop(fd, None) if path else self._captured.get(fd):
            tail.clear()
            self._in_memory.put(step, name, tail)
            return
        found = os.fstat(fd)
        if name == "stdout":
            self._stdout = step, found.st_dev, found.st_ino
        elif self._stdout == (step, found.st_dev, found.st_ino):
            return
        if stat.S_ISREG(found.st_mode):
            file = FileTail(path or f"/proc/self/fd/{fd}", found.st_size, self.size)
            self._on_disk.put(step, name, file)
            self._held |= {} if path else {fd: file}

    def read(
        self,
        steps: Collection[str],
        link: HelperLink | None,
        exact: bool,
        then: Callable[[list[Excerpt]], object],
    ) -> None:
        """See `Tails.excerpts`. `then` is called once, and may be before this returns."""
        found, awaited = self._in_memory.excerpts(steps), bool(link) + bool(self._on_disk)
        if not awaited:
            then(found)
            return

        def add(more: Sequence[Excerpt] | OSError, parts: int = 1) -> None:
            nonlocal awaited
            if awaited > 0:
                found.extend(() if isinstance(more, OSError) else more)
                if (awaited := awaited - parts) <= 0:
                    timer.cancel()
                    then(found)

        timer = self._loop.call_later(_PATIENCE, lambda: add((), awaited))
        if link:
            link.ask_excerpts(AskExcerpts(steps=tuple(steps), catch_up=not exact), add)
        if self._on_disk:
            for fd, file in self._held.items():
                # The job shares the descriptor's position, which unlike a size needs no disk.
                file.end = os.lseek(fd, 0, os.SEEK_CUR) if exact else None
            try:
                self._loop.in_thread(lambda: self._on_disk.excerpts(steps), add)
            except OSError as error:  # descriptors have run out
                add(error)
