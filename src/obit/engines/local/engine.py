"""The engine that runs attempts on this machine, each under a worker that the zygote forks."""

from __future__ import annotations

import errno
import fcntl
import logging
import os
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from math import inf
from typing import NamedTuple

from obit.engines.local import journal_recovery
from obit.engines.local.messages import Fork, ForkFailed
from obit.engines.local.report import report_from
from obit.engines.local.resumer import Resumer
from obit.engines.local.worker_link import WorkerLink
from obit.keeper import protocol
from obit.linux.machine import boot_id
from obit.linux.spawn import LaunchError, SpawnPlan, python_command, spawn
from obit.model.assignment import Assignment
from obit.model.events import Ended, Event, last
from obit.model.record import Data
from obit.model.report import Report
from obit.model.stop import Audience, StopRequest
from obit.queue.engine import Answer, Listener
from obit.queue.home import Home
from obit.queue.state import attempt_log, damage
from obit.queue.state.attempt_log import Assigned, Declined
from obit.queue.troubles import descriptor_limit
from obit.wire.channel import Channel
from obit.wire.loop import Loop, Timer

_IDLE = 0.5  # how long a worker waits for another attempt
_LONG_JOURNAL = 4 << 20
_SPARE_DESCRIPTORS = 4  # kept from keepers, so that clients can still be answered

log = logging.getLogger(__name__)


class _Found(NamedTuple):
    """An attempt in the journal of an earlier daemon's worker."""

    worker: WorkerLink
    assigned: Assigned
    events: list[Event]
    ran: bool  # the journal shows that it began
    may_run: bool  # it began, may have, or still can
    rebooted: bool


class LocalEngine:
    """See queue/engine.py for its public methods."""

    def __init__(self, home: Home, loop: Loop, listener: Listener, jobs_limit: int) -> None:
        """`jobs_limit` is the soft limit on descriptors that jobs get."""
        self.loop, self.listener, self.boot = loop, listener, boot_id()
        self._home, self._limit = home, jobs_limit
        self._busy: dict[str, WorkerLink] = {}
        self._idle: list[WorkerLink] = []
        self._spent: list[WorkerLink] = []  # their journals go once the endings are recorded
        self._idle_timer: Timer | None = None
        self._zygote: Channel | None = None
        self._resumer = Resumer(home, loop, lambda: self._busy)
        self.zygote_error: str | None = None  # why it failed at the last thing that it was asked
        self.saw_damage = False

    def adopt(self) -> None:
        self._resumer.look()
        living = journal_recovery.of_living_workers(self._home)
        with os.scandir(self._home.journals) as entries:
            names = {entry.name for entry in entries if entry.is_file()}
        workers, found = [], list[_Found]()
        for name in sorted(names | living.keys()):
            path, journal = f"{self._home.journals}/{name}", living.get(name)
            try:
                workers.append(worker := WorkerLink(self, path, journal and journal.link))
            except OSError:  # its worker has just ended, and left a file by the name
                workers.append(worker := WorkerLink(self, path))
            found += self._attempts_of(worker, journal.missing if journal else b"")
            self.saw_damage |= worker.reader.damaged
        # Of several workers that were given one attempt, only the last can still accept it.
        found.sort(key=lambda each: (each.may_run, each.ran, each.assigned.order or inf))
        for each in {(f.assigned.id, f.assigned.attempt): f for f in found}.values():
            id, attempt = each.assigned.id, each.assigned.attempt
            if not each.may_run:
                self.listener.found_unrun(id, attempt)
            elif self.listener.found(id, attempt, each.assigned.time, each.assigned.gpus):
                self._take_over(id, each.worker, each.events, each.rebooted)
        for worker in workers:
            if worker.id is None:
                self.let_go(worker)
        self._resumer.patrol()

    def _attempts_of(self, worker: WorkerLink, missing: bytes) -> Iterator[_Found]:
        alive = worker.is_locked()  # before the read, since a journal can grow until it is free
        for events in worker.attempts(missing):
            ran, assigned = attempt_log.may_have_run(events), attempt_log.assigned(events)
            rebooted = not alive and assigned.boot not in (None, self.boot)
            may_run = (ran or alive or rebooted) and not last(Declined, events)
            yield _Found(worker, assigned, events, ran, may_run, rebooted)

    def _take_over(self, id: str, worker: WorkerLink, events: list[Event], rebooted: bool) -> None:
        self._note_damage(worker, id)
        if last(Ended, events):
            self.listener.ended(id, report_from(events))
        elif worker.is_past(events):  # its keeper went on to another, so the rest has been lost
            self.listener.ended(id, report_from(events, over=True))
        else:
            self._busy[id] = worker
            worker.adopt(events, rebooted)

    def _note_damage(self, worker: WorkerLink, id: str) -> None:
        if worker.reader.damaged:
            damage.note(self._home, f"the journal of job {id} was damaged or deleted")

    def reserve(self, id: str, attempt: int, gpus: tuple[int, ...]) -> str | None:
        assigned = Assigned(
            id=id,
            attempt=attempt,
            gpus=gpus,
            time=time.time(),
            boot=self.boot,
            order=time.monotonic(),
        )
        while self._idle and not self._idle[-1].is_intact():
            self.let_go(self._idle[-1])
        worker = None
        try:
            worker = self._idle.pop() if self._idle else self._new_worker()
            worker.reserve(assigned)
        except OSError as error:  # the disk is full, or descriptors or processes have run out
            if worker:
                self.let_go(worker)
            if error.errno == errno.EMFILE:
                return (
                    f"the daemon has too few file descriptors ({descriptor_limit()}) to run more"
                    " jobs at once; raise ulimit -n, and restart it with obit daemon stop"
                )
            return f"no keeper can be started in {self._home.journals}: {error.strerror}"
        self._busy[id] = worker
        self._resumer.patrol()
        return None

    def cancel(self, id: str) -> None:
        self.let_go(self._busy.pop(id))

    def start(self, assignment: Assignment, prefetched: Sequence[Assignment] = ()) -> None:
        self._busy[assignment.id].assign(assignment, prefetched)

    def withdraw_prefetched(self) -> None:
        for worker in list(self._busy.values()):
            worker.withdraw()

    def rename(self, old: str, new: str) -> None:
        self._busy[new] = self._busy.pop(old)

    def _new_worker(self) -> WorkerLink:
        self.zygote_error = None
        worker = WorkerLink(self, f"{self._home.journals}/{os.urandom(8).hex()}")
        fds: list[int] = []
        try:
            worker.open_sockets(fds)
            fds.append(worker.reopen())
            # The kernel gives out the lowest free number, so this one tells how many are in use.
            if self._busy and fds[-1] + _SPARE_DESCRIPTORS >= descriptor_limit():
                raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
            # Locked before it is sent, so that it is never free while a keeper may yet be forked.
            fcntl.flock(fds[-1], fcntl.LOCK_EX)
            self.ask_zygote(Fork(op="keeper"), fds)
        except OSError:
            for fd in fds:
                os.close(fd)
            worker.close()
            os.unlink(worker.path)
            raise
        return worker

    def ask_zygote(self, request: Fork, fds: list[int]) -> None:
        """The descriptors are given away, unless it raises OSError."""
        if self._zygote is None or self._zygote.closed:
            ours, theirs = socket.socketpair()
            argv = tuple(python_command("obit.queue.zygote", self._home.path, str(self._limit)))
            plan = SpawnPlan(argv=argv, env=dict(os.environ), group="session")
            with theirs:
                try:
                    zygote = spawn(plan, {0: theirs.fileno(), 1: 2})
                except LaunchError as error:
                    raise OSError(errno.EAGAIN, str(error)) from None
            self._zygote = Channel(
                self.loop, ours, self._hear_zygote, lambda: self._zygote_ended(zygote)
            )
            self._resumer.add_child(zygote)
        self._zygote.send(request, fds)

    def _hear_zygote(self, message: Data) -> None:
        self.zygote_error = ForkFailed.from_data(message).error

    def _zygote_ended(self, pid: int) -> None:
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        log.warning("the zygote ended with status %d; another will be started", status)
        if status > 0:
            self.zygote_error = f"the zygote fails; see {self._home.daemon_log}"
        self.loop.call_later(0, self._resumer.look)

    def release(self, worker: WorkerLink, id: str) -> None:
        """The worker's attempt is over. It is kept a moment for another, if it can be reused."""
        self._note_damage(worker, id)
        if self._busy.get(id) is worker:
            del self._busy[id]
        if worker.reusable and worker.reader.file.offset < _LONG_JOURNAL:
            worker.idle_since = time.monotonic()
            self._idle.append(worker)
            self._idle_timer = self._idle_timer or self.loop.call_later(_IDLE, self._dismiss_idle)
        else:
            self.let_go(worker)

    def _dismiss_idle(self) -> None:
        while self._idle and time.monotonic() - self._idle[0].idle_since > _IDLE / 2:
            self.let_go(self._idle[0])
        self._idle_timer = self.loop.call_later(_IDLE, self._dismiss_idle) if self._idle else None
        self.listener.commit_soon()

    def let_go(self, worker: WorkerLink) -> None:
        """End the worker, by closing its sockets. Its journal goes at the next commit."""
        if worker in self._idle:
            self._idle.remove(worker)
        if worker.close():
            self._spent.append(worker)

    def recorded(self) -> None:
        while self._spent:
            worker = self._spent.pop()
            with suppress(OSError):  # it has been deleted, or the next daemon will try again
                if worker.reader.damaged:
                    name = os.path.basename(worker.path)
                    os.rename(worker.path, f"{self._home.path}/journal.damaged-{name}")
                else:
                    os.unlink(worker.path)

    def stop(self, id: str, request: StopRequest) -> None:
        self._busy[id].request(protocol.Stop(**vars(request)), lambda _: None)

    def signal(self, id: str, signal: int, to: Audience | None, answer: Answer) -> None:
        self._busy[id].request(protocol.Signal(signal=signal, to=to), answer)

    def update(self, id: str, time: float, answer: Answer) -> None:
        self._busy[id].request(protocol.Update(time=time), answer)

    def report(self, id: str) -> Report | None:
        return self._busy[id].report()

    def keeper(self, id: str) -> int | None:
        return self._busy[id].keeper()

    def silent_keepers(self) -> list[str]:
        return [words for worker in self._busy.values() if (words := worker.unanswered())]
