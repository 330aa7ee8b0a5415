"""Finishes the job of a keeper that has died: the same stop, from what its journal says."""

from __future__ import annotations

import os
import time

from obit.decide.stop import Rules
from obit.keeper.context import remove_private_folder
from obit.keeper.log import Log
from obit.keeper.loop import Loop
from obit.keeper.stopper import Stopper
from obit.keeper.tree import Tree
from obit.linux import procfs
from obit.linux.survey import stdin_of
from obit.model.fold import attempts
from obit.model.reasons import Kind
from obit.model.report import Exit
from obit.model.signals import signal_number

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from obit.keeper.journal import Event, Journal

_POLL = 0.02


def rescue(
    journal: Journal,
    find_roots: Callable[[], list[int]],
    cause: str = "its keeper died",
    stops: Callable[[], list[Event]] = list,
) -> None:
    """Returns when no process is left. `find_roots` gives pids that are proven to be the job's.

    Those that are the caller's children are reaped, and the leaders' statuses recorded. The
    members of the job's cgroup are added. The journal must have a "job" event. `stops` gives the
    requests for a stop that have come since it was last called, each with `reason`, `message`,
    `then` and a monotonic `deadline` for SIGKILL, which may be None.
    """
    events = attempts(journal.events)[-1]
    if not any(event["event"] == "end" for event in events):
        _Rescue(journal, events, find_roots).run(cause, stops)


class _Rescue:
    def __init__(
        self, journal: Journal, events: list[Event], find_roots: Callable[[], list[int]]
    ) -> None:
        self._events, self._find_roots = events, find_roots
        self._job, self._start = events[0], self._last("start")
        self._log = Log(journal)
        self._log.started = self._start.get("clock")
        self._helpers = {event["pid"] for event in self._all("helper")}
        ended = {event["pid"] for event in self._all("exit")}
        self._leaders = {e["pid"]: e["step"] for e in self._all("run") if e["pid"] not in ended}
        self._exit = self._last("exit")
        tasks = {event["task"]: event for event in self._all("task", "rank")}
        self._tasks = {event["pid"]: event for event in tasks.values() if "exit" not in event}
        self._cgroup = None
        if self._start.get("cgroup"):
            from obit.linux import cgroup

            self._cgroup = cgroup.reopen(self._start["cgroup"])

    def _all(self, *kinds: str) -> list[Event]:
        return [event for event in self._events if event["event"] in kinds]

    def _last(self, kind: str) -> Event:
        return (self._all(kind) or [{}])[-1]

    def _roots(self) -> list[int]:
        found = {*self._find_roots(), *(self._cgroup.pids() if self._cgroup else ())}
        return sorted(found - self._helpers - {os.getpid()})

    def run(self, cause: str, stops: Callable[[], list[Event]]) -> None:
        self._log.reason(Kind.SUPERVISOR_LOST, cause)
        ledger = {
            (event["pid"], event["start"]): signal_number(event["signal"]) or 0
            for event in self._all("signal", "outside-signal")
        }
        step = self._job["steps"][0] if len(self._job["steps"]) == 1 else ""
        # A process that is found only through its parent must not be lost when the parent ends.
        known: dict[int, int] = {}

        def roots() -> list[int]:
            kept = [pid for pid, start in known.items() if procfs.is_running(pid, start)]
            return self._roots() + kept

        tree = Tree(roots, self._log, ledger, step, [stdin_of(os.getpid())])
        tree.leader = next(iter(self._leaders), None)
        loop = Loop()
        stop = self._last("stop") if not self._all("verdict") else {}
        began = (self._log.started or 0) + stop["at"] if stop else time.monotonic()
        stopper = Stopper(loop, tree, Rules(**(stop or self._job)["rules"]), began)
        stopper.on_kill = self._cgroup.kill if self._cgroup else None
        empty_looks = 0

        def look() -> None:
            nonlocal empty_looks
            cost = time.thread_time()
            for asked in stops():
                self._log.reason(Kind.read(asked["reason"]), asked["message"], then=asked["then"])
                if asked["deadline"] is not None:
                    stopper.kill_at(asked["deadline"])
            reaped = self._reap()
            alive = tree.processes()
            known.clear()
            known.update(process.identity for process in alive.values())
            # One look can miss a process that forks and exits again and again.
            empty_looks = 0 if alive or reaped else empty_looks + 1
            loop.call_later(max(_POLL if alive else 0.002, 5 * (time.thread_time() - cost)), look)

        look()
        stopper.begin()
        loop.run_until(lambda: empty_looks > 2)
        self._end()

    def _reap(self) -> bool:
        reaped = False
        for pid in self._roots():
            try:
                info = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG)
            except ChildProcessError:  # it is not ours to reap
                continue
            reaped |= info is not None
            if info is not None and pid in self._leaders:
                exit = Exit.of_child(info.si_code, info.si_status).__dict__
                self._exit = {"step": self._leaders.pop(pid), "pid": pid, "exit": exit}
                self._log.write("exit", **self._exit, stopped=True, next="stopped")
            elif info is not None and (task := self._tasks.pop(pid, None)):
                exit = Exit.of_child(info.si_code, info.si_status).__dict__
                ending = {"at": self._log.at(), "exit": exit, "stopped": True}
                self._log.journal.append(task | ending)
        return reaped

    def _end(self) -> None:
        if self._cgroup:
            self._cgroup.remove()
        remove_private_folder(self._start.get("private_folder"))
        # Only a job with one step of its own has a command, and that step is its first.
        own = self._job["command"] and self._exit.get("step") == self._job["steps"][0]
        if own and not self._all("verdict"):
            exit = Exit(**self._exit["exit"])
            self._log.reason(Kind.SIGNALLED if exit.signal else Kind.EXITED, exit.describe())
            self._log.write("verdict", exit=self._exit["exit"], step=self._exit["step"])
        self._log.write("end", time=time.time(), usage={"wall": self._log.at()})
