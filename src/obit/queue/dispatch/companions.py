"""Tells a job's companion of what happens to the job outside its attempts.

Each batch of changes is a file in `notices/MODULE`, there before any client hears of them, so that
no crash loses one. While any of its jobs waits, the module's `main` runs beside the daemon with
that folder as its argument. A line on its standard input means news, and the end of it dismisses
it. It deletes the files that it has dealt with. See queue/notices.py.
"""

from __future__ import annotations

import logging
import os
import socket
import time
from typing import NamedTuple

from obit.decide.next_action import deciding_event
from obit.linux.spawn import LaunchError, SpawnPlan, python_command, spawn
from obit.model.events import Event
from obit.model.reasons import Kind, State
from obit.model.record import Record
from obit.model.report import Report
from obit.queue.home import Home
from obit.queue.notices import Notice, NoticeFile
from obit.queue.state.job_table import JobTable
from obit.queue.state.jobs import WAITING, Task
from obit.wire import codec
from obit.wire.channel import Channel
from obit.wire.loop import Loop

_REST = 5.0  # after a companion has failed

log = logging.getLogger(__name__)


class _Cause(NamedTuple):
    reason: Kind | None = None
    message: str | None = None
    sequel: Event | None = None


class CompanionNotices:
    def __init__(self, home: Home, table: JobTable, loop: Loop) -> None:
        self._home, self._store, self._loop = home, table.store, loop
        self._unwritten: dict[str, list[Notice]] = {}  # by module, as are the next two
        self._waiting: dict[str, set[Task]] = {}
        self._running: dict[str, Channel] = {}
        self._causes: dict[Task, _Cause] = {}
        self._last = 0
        table.watchers.append(self._moved)
        for job in table.jobs.values():
            for task in job.tasks:
                if task.spec.companion and task.state in WAITING:
                    self._waiting.setdefault(task.spec.companion, set()).add(task)
        for module in self._waiting:
            self._wake(module)

    def because(self, task: Task, reason: Kind | None, message: str | None) -> None:
        """The cause of the task's next change."""
        if task.spec.companion:
            self._causes[task] = _Cause(reason, message)

    def attempt_over(self, task: Task, report: Report) -> None:
        if task.spec.companion:
            message = "; ".join(reason.message for reason in report.reasons)
            self._causes[task] = _Cause(report.reason, message, deciding_event(report.events))

    def _moved(self, task: Task, old: State | None) -> None:
        module, job = task.spec.companion, task.job
        if module is None or task.state is State.STOPPING:
            return
        cause = self._causes.pop(task, None)
        if not cause and task.report:
            first = self._store.ending(task).reasons[0]
            cause = _Cause(first.kind, first.message)
        context = self._store.context(job.context)
        notice = Notice(
            id=task.id,
            old=old,
            new=task.state,
            attempt=task.attempt,
            time=time.time(),
            submitted=job.submitted,
            folder=context.folder,
            umask=context.umask,
            spec=task.spec,
            **{name: value for name, value in (cause or _Cause())._asdict().items() if value},
        )
        self._unwritten.setdefault(module, []).append(notice)
        waiting = self._waiting.setdefault(module, set())
        waiting.add(task) if task.state in WAITING else waiting.discard(task)

    def write(self) -> None:
        while self._unwritten:
            module, notices = self._unwritten.popitem()
            folder = self._home.notices(module)
            try:
                os.makedirs(folder, exist_ok=True)
                # The order of the names must hold though the clock is set back.
                names = (name.removesuffix(".json") for name in os.listdir(folder))
                self._last = max([self._last, *(int(n) for n in names if n.isdigit())]) + 1
                with open(f"{folder}/new", "w") as file:
                    file.write(codec.dumps(NoticeFile(v=1, notices=tuple(notices))))
                os.rename(f"{folder}/new", f"{folder}/{self._last:018}.json")
            except OSError as error:  # the disk is full, and the jobs matter more than their logs
                log.error("cannot write notices in %s: %s", folder, error.strerror)
            self._wake(module)

    def _wake(self, module: str) -> None:
        if module not in self._running:
            argv = tuple(python_command(module, self._home.notices(module)))
            plan = SpawnPlan(argv=argv, env=dict(os.environ), group="ours")
            try:
                ours, theirs = socket.socketpair()
                with theirs:
                    pid = spawn(plan, {0: theirs.fileno(), 1: 2})
            except (LaunchError, OSError) as error:  # processes or descriptors have run out
                log.error("cannot start %s: %s", module, error)
                return
            self._running[module] = Channel(
                self._loop, ours, log.info, lambda: self._ended(module, pid)
            )
        self._running[module].send(Record())
        if not self._waiting[module] and module in self._running:
            self._running.pop(module).finish()

    def _ended(self, module: str, pid: int) -> None:
        if module in self._running and self._running[module].closed:
            del self._running[module]
        ended, status = os.waitpid(pid, os.WNOHANG)
        if not ended:  # a process closes its files just before it can be reaped
            self._loop.call_later(0.05, lambda: self._ended(module, pid))
        elif status:
            log.error("%s ended with status %d", module, os.waitstatus_to_exitcode(status))
            if self._waiting[module]:
                self._loop.call_later(_REST, lambda: self._wake(module))
