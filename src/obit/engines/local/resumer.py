"""Resumes keepers, zygotes and rescuers that someone has suspended, so that limits and stops hold.

A zygote resumes its own forks. This is for the zygotes themselves, and for keepers that have none.
"""

from __future__ import annotations

import logging
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import suppress

from obit.linux import pidfd, procfs
from obit.model.process import Process
from obit.queue import locks
from obit.queue.home import Home
from obit.wire.loop import Loop, Timer

# Any other process with one of their locks is a fork that belongs to a job.
_PARTS = ("obit-keeper", "obit-zygote", "obit-rescuer")
_PATROL = 1.0

log = logging.getLogger(__name__)


def parts(home: Home) -> Iterator[tuple[Process, dict[str, str]]]:
    """The queue's processes beneath its daemons, each with its `locks.held_by`.

    A keeper or a rescuer has a journal locked, and a zygote the folder `run`.
    """
    journals, run = os.path.realpath(home.journals), os.path.realpath(home.run)
    for process in filter(None, map(procfs.read, procfs.all_pids())):
        held = locks.held_by(process.pid) if process.command in _PARTS else {}
        if ours := {
            p: link for p, link in held.items() if p == run or p.startswith(journals + "/")
        }:
            yield process, ours


class Resumer:
    def __init__(self, home: Home, loop: Loop, is_needed: Callable[[], object]) -> None:
        self._home, self._loop, self._is_needed = home, loop, is_needed
        self._known: set[tuple[int, int]] = set()
        self._child = 0
        self._timer: Timer | None = None

    def add_child(self, pid: int) -> None:
        """Watch a zygote that has just been started, and has neither its name nor its lock yet."""
        with suppress(OSError):  # descriptors have run out
            if process := procfs.read(pid):
                self._known.add(process.identity)
                self._child = pid

    def look(self) -> None:
        """Find all the queue's processes, and resume any that is suspended."""
        with suppress(OSError):  # descriptors have run out
            self._known |= {process.identity for process, _ in parts(self._home)}
            self._resume()

    def patrol(self) -> None:
        """Check the known ones every second, for as long as `is_needed` says."""
        if self._timer is None and self._is_needed():
            self._timer = self._loop.call_later(_PATROL, self._round)

    def _round(self) -> None:
        self._timer = None
        with suppress(OSError):  # descriptors have run out, until the next round
            self._resume()
        self.patrol()

    def _resume(self) -> None:
        for pid, start in list(self._known):
            process = procfs.read(pid)
            ours = process and (process.command in _PARTS or pid == self._child)
            if process is None or process.start != start or not ours:
                self._known.discard((pid, start))
            elif process.state == "T" and pidfd.send(pid, start, signal.SIGCONT):
                log.warning("%s was suspended, and has been resumed", process)
