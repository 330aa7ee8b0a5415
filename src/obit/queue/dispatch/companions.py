"""Tells a job's companion of what happens to the job outside its attempts.

Each batch of changes is a file in `notices/MODULE`, there before any client hears of them, so that
no crash loses one. While any of its jobs waits, the module's `main` runs beside the daemon with
that folder as its argument. A line on its standard input means news, and the end of it dismisses
it. It deletes the files that it has dealt with. docs/internals.md has a notice's fields.
"""

from __future__ import annotations

import logging
import os
import socket
import subprocess
import time
from typing import Any

from obit.decide.next_action import next_chosen
from obit.linux.spawn import python_command
from obit.model.reasons import State
from obit.model.record import Record
from obit.model.report import Report
from obit.queue.home import Home
from obit.queue.state.job_table import JobTable
from obit.queue.state.jobs import WAITING, Task
from obit.wire import codec
from obit.wire.channel import Channel
from obit.wire.loop import Loop

Data = dict[str, Any]

_REST = 5.0  # after a companion has failed

log = logging.getLogger(__name__)


class CompanionNotices:
    def __init__(self, home: Home, table: JobTable, loop: Loop) -> None:
        self._home, self._store, self._loop = home, table.store, loop
        self._unwritten: dict[str, list[Data]] = {}  # by module, as are the next two
        self._waiting: dict[str, set[Task]] = {}
        self._running: dict[str, Channel] = {}
        self._causes: dict[Task, Data] = {}
        self._last = 0
        table.watchers.append(self._moved)
        for job in table.jobs.values():
            for task in job.tasks.values():
                if task.spec.companion and task.state in WAITING:
                    self._waiting.setdefault(task.spec.companion, set()).add(task)
        for module in self._waiting:
            self._wake(module)

    def because(self, task: Task, reason: str | None, message: str | None) -> None:
        """The cause of the task's next change."""
        if task.spec.companion:
            self._causes[task] = {"reason": reason, "message": message}

    def attempt_over(self, task: Task, report: Report) -> None:
        if task.spec.companion:
            message = "; ".join(reason.message for reason in report.reasons)
            self.because(task, report.reason, message)
            self._causes[task]["sequel"] = next_chosen(report.events) or {}

    def _moved(self, task: Task, old: State | None) -> None:
        module, job = task.spec.companion, task.job
        if module is None or task.state is State.STOPPING:
            return
        cause = self._causes.pop(task, {})
        if not cause and task.report:
            first = codec.loads(task.report)["reasons"][0]
            cause = {"reason": first["kind"], "message": first["message"]}
        notice = {"id": task.id, "old": old, "new": task.state, "attempt": task.attempt, **cause}
        notice |= {"time": time.time(), "submitted": job.submitted}
        context = self._store.context(job.context)
        notice |= {"folder": context["folder"], "umask": context["umask"], "spec": task.spec}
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
                    file.write(codec.dumps({"v": 1, "notices": notices}))
                os.rename(f"{folder}/new", f"{folder}/{self._last:018}.json")
            except OSError as error:  # the disk is full, and the jobs matter more than their logs
                log.error("cannot write notices in %s: %s", folder, error.strerror)
            self._wake(module)

    def _wake(self, module: str) -> None:
        if module not in self._running:
            command = python_command(module, self._home.notices(module))
            try:
                ours, theirs = socket.socketpair()
                with theirs:
                    process = subprocess.Popen(command, stdin=theirs.fileno(), stdout=2)
            except OSError as error:  # processes or descriptors have run out
                log.error("cannot start %s: %s", module, error.strerror)
                return
            self._running[module] = Channel(
                self._loop, ours, log.info, lambda: self._ended(module, process)
            )
        self._running[module].send(Record())
        if not self._waiting[module] and module in self._running:
            self._running.pop(module).finish()

    def _ended(self, module: str, process: subprocess.Popen[bytes]) -> None:
        if module in self._running and self._running[module].closed:
            del self._running[module]
        if process.poll() is None:  # a process closes its files just before it can be reaped
            self._loop.call_later(0.05, lambda: self._ended(module, process))
        elif process.returncode:
            log.error("%s ended with status %d", module, process.returncode)
            if self._waiting[module]:
                self._loop.call_later(_REST, lambda: self._wake(module))
