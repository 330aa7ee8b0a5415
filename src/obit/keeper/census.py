"""When processes were born and when they had gone, for the timeline. No decision rests on it.

The kernel tells only a parent of an end, so the others' ends are found by looking: often at first,
then less, and never for more than a small share of a core.
"""

from __future__ import annotations

import os
from time import monotonic, thread_time

from obit.linux import procfs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterable

    from obit.keeper.log import Log
    from obit.keeper.loop import Loop, Timer
    from obit.keeper.tree import Tree
    from obit.model.process import Process

_MOST_NAMED = 1000
_MOST_WALKED = 100
_SOONEST = 0.02
_SHARE_OF_A_CORE = 0.02
_FIRST_WAIT_FOR_EACH = 0.0003  # a crowd that dies of its signal has gone before the first look


def described(processes: Iterable[Process], log: Log) -> list[dict[str, object]]:
    """`born` is on the job's clock, to a tick of the kernel's."""
    boot = (log.at() or 0) - procfs.uptime()
    return [
        {
            "pid": p.pid,
            "ppid": p.ppid,
            "command": p.command,
            "born": max(int((boot + p.start * procfs.TICK) * 1000), 0) / 1000,
        }
        for p in processes
    ]


class Census:
    """Writes `seen` for at most a thousand processes, and `gone` for those that it knows."""

    def __init__(self, log: Log, step: str | None = None) -> None:
        self._log, self._step = log, step
        self.known: dict[int, int] = {}  # a pid, and its start
        self._room = _MOST_NAMED

    def count(self, everyone: Collection[Process]) -> None:
        starts = {process.pid: process.start for process in everyone}
        self.strike([pid for pid, start in self.known.items() if starts.get(pid) != start])
        self.add(everyone)

    def add(self, processes: Iterable[Process]) -> None:
        new = [process for process in processes if process.pid not in self.known][: self._room]
        if new and not self._log.closed:
            self._room -= len(new)
            self.known.update(process.identity for process in new)
            self._log.write("seen", step=self._step, processes=described(new, self._log))

    def strike(self, pids: list[int]) -> None:
        for pid in pids:
            del self.known[pid]
        if pids and not self._log.closed:
            self._log.write("gone", step=self._step, pids=pids)


class Vigil:
    """The census of a tree that is being stopped."""

    def __init__(self, loop: Loop, tree: Tree) -> None:
        self._loop, self._tree = loop, tree
        self._census = Census(tree.log, tree.step)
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
        self._census.strike(list(self._census.known))

    def _look_at(self, when: float) -> None:
        self.pause()
        self._timer = self._loop.call_at(max(when, self._not_before), self._look)

    def _look(self) -> None:
        self._timer = None
        if self._tree.log.closed:
            return
        cost, known = thread_time(), self._census.known
        if len(known) <= _MOST_WALKED:
            self._census.count(self._tree.processes().values())
        else:  # ten times as quick, though it misses new processes and counts zombies
            self._census.strike([pid for pid in known if not os.access(procfs.folder(pid), 0)])
        now = monotonic()
        self._not_before = now + (thread_time() - cost) / _SHARE_OF_A_CORE
        self._look_at(now + max(_SOONEST, (now - self._began) / 50))
