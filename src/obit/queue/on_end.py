"""Runs the `--on-end` commands of jobs, a few at a time and outside the jobs' slots.

Each that is due is an empty file in `on-end/`, named ID@ATTEMPT, so that the next daemon runs what
this one did not reach. The file goes just before the command starts, so none runs twice.
"""

from __future__ import annotations

import logging
import os
from contextlib import suppress

from obit.keeper.assignment import Assignment
from obit.keeper.loop import Loop
from obit.model.errors import BadInput
from obit.model.reasons import State
from obit.queue.dispatch import Dispatcher
from obit.queue.jobs import ENDED, Task
from obit.queue.views import Views

_AT_ONCE = 4
_POLL = 0.05

log = logging.getLogger(__name__)


class EndHooks:
    def __init__(self, loop: Loop, dispatcher: Dispatcher) -> None:
        self._loop, self._dispatcher, self._views = loop, dispatcher, Views(dispatcher)
        self._folder = dispatcher.site.home.path + "/on-end"
        self._running: list[int] = []
        self._awake = False
        left = sorted(os.listdir(self._folder)) if os.path.isdir(self._folder) else []
        self._due = dict.fromkeys(left)
        dispatcher.register.watchers.append(self._moved)
        self._wake()

    def _moved(self, task: Task, old: State | None) -> None:
        if task.spec.on_end and task.state in ENDED:
            name = f"{task.id}@{task.attempt}"
            self._due[name] = None
            with suppress(OSError):  # the disk is full, and this daemon can do without the file
                os.makedirs(self._folder, exist_ok=True)
                os.close(os.open(f"{self._folder}/{name}", os.O_CREAT | os.O_WRONLY, 0o600))
            self._wake()

    def _wake(self, delay: float = 0) -> None:
        if not self._awake and (self._due or self._running):
            self._awake = True
            self._loop.call_later(delay, self._turn)

    def _turn(self) -> None:
        self._awake = False
        self._running = [pid for pid in self._running if not os.waitpid(pid, os.WNOHANG)[0]]
        while self._due and len(self._running) < _AT_ONCE and self._dispatcher.commit():
            name = next(iter(self._due))
            del self._due[name]
            with suppress(OSError):  # it could not be written
                os.unlink(f"{self._folder}/{name}")
            try:
                self._start(*name.partition("@")[::2])
            except (BadInput, OSError) as error:  # the job was cleaned away, or no fork is possible
                log.error("the --on-end command of job %s was not run: %s", name, error)
        self._wake(_POLL)

    def _start(self, id: str, attempt: str) -> None:
        from obit.keeper import on_end

        task = self._views.task(id)
        latest = self._views.report(task)
        # The job may have been queued again since.
        for report in (latest, *latest.earlier_attempts):
            if str(report.attempt) == attempt and report.state.ended:
                context = self._dispatcher.register.store.context(task.job.context)
                job = Assignment(spec=task.spec, id=id, **context)
                if task.job.is_array:
                    job = job.replace(array_id=str(task.job.number), array_index=task.index)
                self._running.append(on_end.start(job, report, detached=True))
