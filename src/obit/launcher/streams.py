"""The ranks' streams that pass through the launcher. Most do not: a rank gets the descriptor."""

from __future__ import annotations

import os
import threading

from obit.keeper.output.console import Labeller, open_consoles
from obit.wire.loop import Loop

_PIECE = 65536
_BACKLOG = 1 << 20
_LARGEST_PIPE = 1 << 20


class LabelledOutput:
    """Copies pipes to descriptors 1 and 2. A slow reader holds up the ranks, and not the loop."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._woken = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        self._consoles = open_consoles(lambda: os.eventfd_write(self._woken, 1))
        self._streams: dict[int, tuple[int, Labeller]] = {}
        self._paused: set[int] = set()
        loop.add_reader(self._woken, self._resume)

    def open(self, target: int, label: str) -> int:
        """The end that a rank writes to, which becomes the caller's."""
        ours, theirs = os.pipe()
        os.set_blocking(ours, False)
        self._streams[ours] = target, self._consoles[target].labeller(label)
        self._listen(ours)
        return theirs

    def is_done(self) -> bool:
        return not self._streams and all(c.outlet.is_flushed() for c in self._consoles.values())

    def errors(self) -> list[OSError]:
        return [c.outlet.error for c in set(self._consoles.values()) if c.outlet.error]

    def cut_off(self) -> None:
        """Take what is in the pipes, and wait no longer for whoever still holds them open."""
        for fd in list(self._streams):
            self._copy(fd, _LARGEST_PIPE)
            self._close(fd)

    def _listen(self, fd: int) -> None:
        self._loop.add_reader(fd, lambda: self._readable(fd))

    def _readable(self, fd: int) -> None:
        outlet = self._consoles[self._streams[fd][0]].outlet
        if outlet.gone:  # the rank then gets SIGPIPE, as it would without a label
            self._close(fd)
        elif not outlet.has_room(_BACKLOG):
            self._loop.remove_reader(fd)
            self._paused.add(fd)
        elif not self._copy(fd, _PIECE):
            self._close(fd)

    def _copy(self, fd: int, most: int) -> bool:
        """Read a stream once, and pass that on. Returns False at its end."""
        try:
            data = os.read(fd, most)
        except BlockingIOError:  # it is empty
            return True
        self._streams[fd][1].feed(data)
        return bool(data)

    def _close(self, fd: int) -> None:
        self._streams.pop(fd)[1].finish()
        self._paused.discard(fd)
        self._loop.remove_reader(fd)
        os.close(fd)

    def _resume(self) -> None:
        os.eventfd_read(self._woken)
        while self._paused:
            self._listen(self._paused.pop())


def copied_input() -> int:
    """A pipe that gives what descriptor 0 does, for a rank that may not read the terminal."""
    theirs, ours = os.pipe()

    def copy() -> None:
        try:
            with open(ours, "wb") as pipe:
                while data := os.read(0, _PIECE):
                    pipe.write(data)
                    pipe.flush()
        except OSError:  # the rank has ended, or the terminal has hung up
            pass

    threading.Thread(target=copy, daemon=True).start()
    return theirs
