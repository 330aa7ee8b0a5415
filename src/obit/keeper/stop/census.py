"""When processes were born and when they had gone, for the timeline. No decision rests on it.

The kernel tells only a parent of an end, so the others' ends are found by looking: often at first,
then less, and never for more than a small share of a core.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable
from time import monotonic, thread_time

from obit.keeper.log import Log
from obit.linux import procfs
from obit.model import events
from obit.model.process import Process, Table
from obit.wire.loop import Loop, Timer

_MOST_NAMED = 1000
_MOST_WALKED = 100
_SOONEST = 0.02
_SHARE_OF_A_CORE = 0.02
_FIRST_WAIT_FOR_EACH = 0.0003  # a crowd that dies of its signal has gone before the first look


def birth_clock(log: Log) -> Callable[[Process], float]:
    """A function that gives a process's birth on the attempt's clock, to a tick of the kernel's."""
    boot = (log.at() or 0) - procfs.uptime()
    return lambda process: max(int((boot + process.start * procfs.TICK) * 1000), 0) / 1000


class Census:
    """Writes `seen` for at most a thousand processes, and `gone` for those that it knows."""

    def __init__(self, log: Log, step: str | None = None) -> None:
        self._log, self._step = log, step
        self.known: dict[int, int] = {}  # a pid, and its start
        self._room = _MOST_NAMED

    def count(self, everyone: Collection[Process]) -> None:
        starts = {process.pid: process.start for process in everyone}
        self.note_gone([pid for pid, start in self.known.items() if starts.get(pid) != start])
        self.add(everyone)

    def add(self, processes: Iterable[Process]) -> None:
        new = [process for process in processes if process.pid not in self.known][: self._room]
        if new and not self._log.closed:
            self._room -= len(new)
            self.known.update(process.identity for process in new)
            born = birth_clock(self._log)
            seen = tuple(
                events.ProcessSeen(pid=p.pid, ppid=p.ppid, command=p.command, born=born(p))
                for p in new
            )
            self._log.write(events.Seen(step=self._step, processes=seen))

    def note_gone(self, pids: list[int]) -> None:
        for pid in pids:
            del self.known[pid]
        if pids and not self._log.closed:
            self._log.write(events.Gone(step=self._step, pids=tuple(pids)))


class StopCensus:
    """Keeps the census of a tree that is being stopped. `walk` gives its live processes."""

    def __init__(self, loop: Loop, log: Log, step: str, walk: Callable[[], Table]) -> None:
        self._loop, self._log, self._walk = loop, log, walk
        self._census = Census(log, step)
        self._timer: Timer | None = None
        self._began = self._not_before = 0.0

    def signalled(self, processes: Iterable[Process]) -> None:
        """Their `signal` events have named them already."""
        self._census.known.update(process.identity for process in processes)

    def begin(self, members: Collection[Process]) -> None:
        self._census.add(members)
        self._began = monotonic()
        self._not_before = self._began + max(len(members) * _FIRST_WAIT_FOR_EACH, _SOONEST / 4)
        self._look_at(self._began + _SOONEST)

    def look_soon(self) -> None:
        if self._timer and self._timer.when > self._not_before:
            self._look_at(0)

    def pause(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None

    def close(self) -> None:
        """The tree is empty."""
        self.pause()
        self._census.note_gone(list(self._census.known))

    def _look_at(self, when: float) -> None:
        self.pause()
        self._timer = self._loop.call_at(max(when, self._not_before), self._look)

    def _look(self) -> None:
        self._timer = None
        if self._log.closed:
            return
        cost, known = thread_time(), self._census.known
        if len(known) <= _MOST_WALKED:
            self._census.count(self._walk().values())
        else:  # ten times as quick, though it misses new processes and counts zombies
            self._census.note_gone([pid for pid in known if not os.access(procfs.folder(pid), 0)])
        now = monotonic()
        self._not_before = now + (thread_time() - cost) / _SHARE_OF_A_CORE
        self._look_at(now + max(_SOONEST, (now - self._began) / 50))
