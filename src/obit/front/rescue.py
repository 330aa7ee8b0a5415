"""Finishes the job of a keeper that has died: the same stop, from what its journal says."""

from __future__ import annotations

import os
import time
from collections.abc import Callable

from obit.front.rescued_logs import resume_capture
from obit.keeper.context import remove_private_folder
from obit.keeper.log import Log
from obit.keeper.stop.tree import Trees
from obit.keeper.stop.tree_stop import TreeStop
from obit.linux import cgroup, procfs
from obit.linux.survey import stdin_of
from obit.model import events as ev
from obit.model.events import every, last
from obit.model.fold import attempts
from obit.model.reasons import Kind
from obit.model.signals import signal_number
from obit.model.status import Exit, Usage
from obit.model.stop import StopRequest
from obit.wire.journal import Journal
from obit.wire.loop import Loop

_POLL = 0.02
_HELPER_PATIENCE = 2.0


class Rescue:
    """For the last attempt of a journal, which must have an `Opened` event.

    `find_roots` gives pids that are proven to be the job's. Those that are this process's children
    are reaped, and their statuses recorded. The members of the job's cgroup are added.
    """

    def __init__(self, journal: Journal, find_roots: Callable[[], list[int]]) -> None:
        self.loop, self._find_roots = Loop(), find_roots
        self._events = events = attempts(journal.events)[-1]
        self._job, self._start = every(ev.Opened, events)[0], last(ev.Started, events)
        self._log = Log(journal)
        self._log.started = self._start.clock if self._start else None
        self._helpers = {event.pid for event in every(ev.HelperStarted, events)}
        ended = {event.pid for event in every(ev.RunEnded, events)}
        self._leaders = {e.pid: e.step for e in every(ev.RunStarted, events) if e.pid not in ended}
        self._last_exit = last(ev.RunEnded, events)
        tasks = {event.task: event for event in every(ev.TaskChanged, events)}
        self._tasks = {event.pid: event for event in tasks.values() if event.exit is None}
        path = self._start.cgroup if self._start else None
        self._cgroup = cgroup.reopen(path) if path else None
        # A process that is found only through its parent must not be lost when the parent ends.
        self._known: dict[int, int] = {}
        self._empty_looks = 0
        self._tree_stop = self._resumed_stop()

    def run(self, cause: str = "its keeper died") -> None:
        """Returns when no process is left, and the journal has the attempt's end."""
        if last(ev.Ended, self._events):
            return
        self._log.reason(StopRequest(reason=Kind.SUPERVISOR_LOST, message=cause))
        holders = [*self._helpers, *self._tree.processes()]
        capture = resume_capture(self.loop, self._log, self._events, holders)
        self._look()
        self._tree_stop.begin()
        self.loop.run_until(lambda: self._empty_looks > 2)
        self._await_helpers()
        capture.close()
        self._end()

    def stop(self, request: StopRequest, deadline: float | None) -> None:
        """A further request, from a caller that looks on `loop`. `deadline` is monotonic."""
        self._log.reason(request)
        if deadline is not None:
            self._tree_stop.kill_at(deadline)

    def _resumed_stop(self) -> TreeStop:
        """The keeper's own stop if it had begun one, with its ledger and its deadline."""
        trees = Trees(self._log, [stdin_of(os.getpid())])
        for event in self._events:
            if isinstance(event, ev.StopSignalSent | ev.StopSignalSeen):
                trees.ledger[event.pid, event.start or 0] = signal_number(event.signal) or 0
        steps = self._job.steps
        self._tree = trees.under(self._all_roots, steps[0] if len(steps) == 1 else "")
        self._tree.leader = next(iter(self._leaders), None)
        stop = None if last(ev.Verdict, self._events) else last(ev.StopBegan, self._events)
        began = (self._log.started or 0) + (stop.at or 0) if stop else time.monotonic()
        rules = stop.rules if stop and stop.rules else self._job.rules
        tree_stop = TreeStop(self.loop, self._tree, rules, began)
        tree_stop.on_kill = self._cgroup.kill if self._cgroup else None
        return tree_stop

    def _roots(self) -> list[int]:
        found = {*self._find_roots(), *(self._cgroup.pids() if self._cgroup else ())}
        return sorted(found - self._helpers - {os.getpid()})

    def _all_roots(self) -> list[int]:
        known = [pid for pid, start in self._known.items() if procfs.is_running(pid, start)]
        return self._roots() + known

    def _look(self) -> None:
        cost = time.thread_time()
        reaped = self._reap()
        alive = self._tree.processes()
        self._known = dict(process.identity for process in alive.values())
        # One look can miss a process that forks and exits again and again.
        self._empty_looks = 0 if alive or reaped else self._empty_looks + 1
        pause = max(_POLL if alive else 0.002, 5 * (time.thread_time() - cost))
        self.loop.call_later(pause, self._look)

    def _reap(self) -> bool:
        """Returns whether any process was reaped."""
        reaped = False
        for pid in self._roots():
            try:
                info = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG)
            except ChildProcessError:  # it is not ours to reap
                continue
            if info is not None:
                reaped = True
                self._record(pid, Exit.of_child(info.si_code, info.si_status))
        return reaped

    def _record(self, pid: int, exit: Exit) -> None:
        if (step := self._leaders.pop(pid, None)) is not None:
            ended = ev.RunEnded(step=step, pid=pid, exit=exit, stopped=True, next="stopped")
            self._last_exit = ended
            self._log.write(ended)
        elif task := self._tasks.pop(pid, None):
            self._log.write(task.replace(at=self._log.at(), exit=exit, stopped=True))

    def _await_helpers(self) -> None:
        """The output helper may have the job's last lines, and ends when it has written them."""
        helpers = [p.identity for p in map(procfs.read, self._helpers) if p]
        deadline = time.monotonic() + _HELPER_PATIENCE

        def done() -> bool:
            self.loop.call_later(_POLL, lambda: None)
            return time.monotonic() > deadline or not any(procfs.is_running(*p) for p in helpers)

        if last(ev.LogOpened, self._events):
            self.loop.run_until(done)

    def _end(self) -> None:
        if self._cgroup:
            self._cgroup.remove()
        remove_private_folder(self._start.private_folder if self._start else None)
        # Only a job with one step of its own has a command, and that step is its first.
        ended, job = self._last_exit, self._job
        is_own = ended is not None and job.command is not None and ended.step == job.steps[0]
        if ended and is_own and not last(ev.Verdict, self._events):
            kind = Kind.SIGNALLED if ended.exit.signal else Kind.EXITED
            self._log.reason(StopRequest(reason=kind, message=ended.exit.describe()))
            self._log.write(ev.Verdict(exit=ended.exit, step=ended.step))
        self._log.close(ev.Ended(time=time.time(), usage=Usage(wall=self._log.at())))
