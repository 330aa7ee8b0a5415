"""`--notify`: one message when a job, or a whole array, has ended.

That a message is due is committed with the ending, and is forgotten only once it has been sent. So
none is lost, and one is repeated only if the daemon is killed between the two.
"""

import logging
import os
import time
from contextlib import suppress
from pathlib import Path

from obit.decide.retry import backed_off
from obit.linux.libc import memory_file
from obit.linux.spawn import LaunchError, SpawnPlan, python_command, spawn
from obit.model.reasons import State
from obit.queue.dispatch.dispatcher import Dispatcher
from obit.queue.replies import Notification
from obit.queue.server.views import Views
from obit.queue.state.jobs import ENDED, Task
from obit.wire import codec
from obit.wire.loop import Loop, Timer

_SENDER = "obit.show.notification"
_POLL = 0.05
_FIRST_WAIT = 2.0  # it doubles, up to an hour
_MOST_TRIES = 30
_AT_ONCE = 2

log = logging.getLogger(__name__)


class Notifier:
    def __init__(self, loop: Loop, dispatcher: Dispatcher) -> None:
        self._loop, self._dispatcher, self._table = loop, dispatcher, dispatcher.table
        self._views, self._marker = Views(dispatcher), Path(dispatcher.settings.home.notifying)
        self._tries: dict[int, int] = dict(self._table.recall("notify", []))  # of each that is due
        self._not_before: dict[int, float] = {}
        self._sending: dict[int, tuple[int, int]] = {}  # by job: the sender's pid, and its output
        self._awaited = {job.number for job in self._table.jobs.values() if job.spec.notify}
        self._timer: Timer | None = None
        self._marked = False
        self._table.forgotten.needed.update(self._tries.keys())
        self._table.watchers.append(self._moved)
        self._wake(0)

    def _moved(self, task: Task, old: State | None) -> None:
        job = task.job
        if not (job.spec.notify or task.spec.notify):
            return
        if task.state not in ENDED:
            self._awaited.add(job.number)
            self._mark()
        elif not job.unfinished:
            self._awaited.discard(job.number)
            self._table.forgotten.needed[job.number] += job.number not in self._tries
            self._tries[job.number] = 0
            self._table.remember("notify", list(self._tries.items()))
            self._wake(0)

    def _mark(self) -> None:
        """While the file is there, the zygote replaces a daemon that has been killed."""
        if (wanted := bool(self._awaited or self._tries)) != self._marked:
            self._marked = wanted
            with suppress(OSError):  # the disk is full, and the next command must start the daemon
                self._marker.touch() if wanted else self._marker.unlink()

    def _wake(self, delay: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self._loop.call_later(delay, self._turn)

    def _turn(self) -> None:
        now = time.monotonic()
        for number, (pid, output) in list(self._sending.items()):
            if (ended := os.waitpid(pid, os.WNOHANG))[0]:
                del self._sending[number]
                with open(output, "rb") as said:
                    why = os.pread(said.fileno(), 300, 0).decode(errors="replace").strip()
                self._tried(number, (why or "its sender failed") if ended[1] else None)
        for number in [n for n in self._tries if self._not_before.get(n, 0) <= now]:
            if number not in self._sending and len(self._sending) < _AT_ONCE:
                self._send(number)
        self._mark()
        if self._tries:
            soonest = min(self._not_before.get(number, 0) for number in self._tries)
            self._wake(_POLL if self._sending else max(soonest - now, _POLL))

    def _send(self, number: int) -> None:
        table = self._table
        if not self._dispatcher.commit():
            self._not_before[number] = time.monotonic() + _FIRST_WAIT
            return
        job = table.jobs.get(number) or table.store.job(number)
        if job is None or job.unfinished:  # it has been rerun, and will end again
            self._tried(number, None)
            return
        url = job.spec.notify or self._views.task_of(job).spec.notify or ""
        order = codec.line(Notification(url=url, row=self._views.job_row(job)))
        plan = SpawnPlan(argv=tuple(python_command(_SENDER)), env=dict(os.environ), group="ours")
        try:
            with open(memory_file("obit-notify"), "w+b", 0) as given:
                given.write(order)
                given.seek(0)
                with open(memory_file("obit-notified"), "w+b") as said:
                    pid = spawn(plan, {0: given.fileno(), 1: said.fileno()})
                    self._sending[number] = pid, os.dup(said.fileno())
        except (LaunchError, OSError) as error:  # processes or descriptors have run out
            self._tried(number, str(error))

    def _tried(self, number: int, failure: str | None) -> None:
        table = self._table
        tries = self._tries[number] = self._tries[number] + 1
        if failure and tries < _MOST_TRIES:
            self._not_before[number] = time.monotonic() + backed_off(_FIRST_WAIT, 2, tries - 1)
            failure += "; it will be tried again"
        else:
            del self._tries[number]
            self._not_before.pop(number, None)
            table.forgotten.needed[number] -= 1
        if failure:
            log.warning("the --notify message of job %d was not sent: %s", number, failure)
        table.note(number, "notify", failure and f"its --notify message was not sent: {failure}")
        table.remember("notify", list(self._tries.items()))
        self._dispatcher.commit()
