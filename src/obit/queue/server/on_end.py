"""Runs the `--on-end` commands of jobs, a few at a time and outside the jobs' slots.

Each that is due is an empty file in `on-end/`, named ID@ATTEMPT, so that the next daemon runs what
this one did not reach. A stretch has one, named ID@ATTEMPT@COUNT@STEP. The file goes, or is renamed
for the rest, just before a command starts, so none runs twice. The rows of a job that is cleaned
stay in the database until its commands have started.
"""

from __future__ import annotations

import logging
import os
from contextlib import suppress

from obit.keeper import on_end
from obit.linux.libc import memory_file
from obit.linux.spawn import LaunchError
from obit.model.assignment import Assignment
from obit.model.reasons import State
from obit.model.report import Report
from obit.queue.dispatch.dispatcher import Dispatcher
from obit.queue.protocol import format_id, is_id, parse_id
from obit.queue.server import choose
from obit.queue.server.views import Views
from obit.queue.state.jobs import ENDED, Task
from obit.queue.troubles import moved_installation
from obit.wire.loop import Loop

_AT_ONCE = 4
_POLL = 0.05
_REST = 1.0  # while no command can be started

log = logging.getLogger(__name__)


def _name(id: str, attempt: int, count: int, step: int) -> str:
    return f"{id}@{attempt}" + (f"@{count}@{step}" if count > 1 else "")


def _parts(name: str) -> tuple[str, int, int, int]:
    id, attempt, count, step = (*name.split("@"), "1", "1")[:4]
    return id, int(attempt), int(count), int(step)


class EndHooks:
    def __init__(self, loop: Loop, dispatcher: Dispatcher) -> None:
        self._loop, self._dispatcher, self._views = loop, dispatcher, Views(dispatcher)
        self._folder = dispatcher.settings.home.path + "/on-end"
        self._running: dict[
            int, tuple[str, int]
        ] = {}  # by pid: its task, and where it tells of failure
        self._awake = False
        self._needed = dispatcher.table.forgotten.needed
        self._due: dict[str, int] = {}  # each one's job, by its name
        for name in sorted(os.listdir(self._folder)) if os.path.isdir(self._folder) else ():
            id, *numbers = name.split("@")
            if is_id(id) and numbers and all(map(str.isdecimal, numbers)):
                self._add(name)
        dispatcher.table.watchers.append(self._moved)
        self._wake()

    def _moved(self, task: Task, old: State | None) -> None:
        if task.spec.on_end and task.state in ENDED:
            self._add(name := _name(task.id, task.attempt, task.count, task.step))
            self._write(name)
            self._wake()

    def _add(self, name: str) -> None:
        if name not in self._due:
            self._due[name] = parse_id(name.partition("@")[0])[0]
            self._needed[self._due[name]] += 1

    def _write(self, name: str) -> None:
        with suppress(OSError):  # the disk is full, and this daemon can do without the file
            os.makedirs(self._folder, exist_ok=True)
            os.close(os.open(f"{self._folder}/{name}", os.O_CREAT | os.O_WRONLY, 0o600))

    def _wake(self, delay: float = 0) -> None:
        if not self._awake and (self._due or self._running):
            self._awake = True
            self._loop.call_later(delay, self._turn)

    def _turn(self) -> None:
        self._awake = False
        for pid in [pid for pid in self._running if os.waitpid(pid, os.WNOHANG)[0]]:
            self._ended(*self._running.pop(pid))
        while self._due and len(self._running) < _AT_ONCE:
            if not self._dispatcher.commit() or moved_installation() or not self._start_next():
                self._wake(_REST)
                return
        if self._dispatcher.table.forgotten:
            self._dispatcher.commit()
        self._wake(_POLL)

    def _ended(self, id: str, told: int) -> None:
        table, number = self._dispatcher.table, parse_id(id)[0]
        failure = os.fsdecode(os.pread(told, 1000, 0))
        os.close(told)
        if (failure or table.notes(number)) and table.job(number):
            table.note(number, id, failure and f"{failure}; its output is in daemon.log")
            self._dispatcher.commit()

    def _start_next(self) -> bool:
        name = next(iter(self._due))
        id, attempt, count, step = _parts(name)
        number, index = parse_id(id)
        rest = _name(format_id(number, index + step), attempt, count - 1, step) if count > 1 else ""
        self._rename(name, rest)
        try:
            self._start(id, attempt)
        except (LaunchError, OSError) as error:  # processes or descriptors have run out
            log.error("the --on-end command of job %s has to wait: %s", id, error)
            self._rename(rest, name) if rest else self._write(name)
            return False
        if rest:
            self._add(rest)
        self._needed[self._due.pop(name)] -= 1
        if not self._needed[number]:
            del self._needed[number]
        return True

    def _rename(self, name: str, new: str) -> None:
        """With no new name, the file is deleted."""
        with suppress(OSError):  # it could not be written
            path = f"{self._folder}/{name}"
            os.rename(path, f"{self._folder}/{new}") if new else os.unlink(path)

    def _start(self, id: str, attempt: int) -> None:
        table, (number, index) = self._dispatcher.table, parse_id(id)
        owner = table.jobs.get(number) or table.store.job(number)
        task = next(choose.each_task(table, (owner, index)), None) if owner else None
        if task is None or not task.spec.on_end:
            log.error("the --on-end command of job %s was not run: its record has been lost", id)
            return
        latest = self._views.report(task)
        # The job may have been queued again since.
        reports: list[Report] = [latest, *latest.earlier_attempts]
        for report in reports:
            if report.attempt == attempt and report.state.ended:
                context = table.store.context(task.job.context)
                job = Assignment(
                    spec=task.spec, id=id, **vars(context.only("environ", "folder", "umask"))
                )
                if task.job.is_array:
                    job = job.replace(values=task.placeholders)
                    job = job.replace(array_id=str(task.job.number), array_index=task.index)
                with open(memory_file("obit-on-end-failure"), "w+b") as told:
                    pid = on_end.start(job, report, failure_to=told.fileno())
                    self._running[pid] = id, os.dup(told.fileno())
