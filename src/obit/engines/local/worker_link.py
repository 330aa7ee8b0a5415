"""The daemon's connection to one worker and its journal, be it new or an earlier daemon's."""

from __future__ import annotations

import os
import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

from obit.engines.local.messages import Difference, Fork, Progress, Withdraw, Work
from obit.engines.local.report import lost_report, report_from
from obit.keeper import protocol
from obit.keeper.protocol import Reply, Request
from obit.model.assignment import Assignment
from obit.model.events import Ended, Event, KeeperIdentity, Opened, decode_event, last
from obit.model.reasons import Kind
from obit.model.record import Data
from obit.model.report import Report
from obit.queue.engine import SILENT, Answer, Listener
from obit.queue.state import attempt_log
from obit.queue.state.attempt_log import Assigned, StopForRescuer, Unreadable
from obit.queue.state.reports import without_a_run
from obit.queue.unresponsive import Unresponsive
from obit.wire.channel import Channel
from obit.wire.loop import Loop
from obit.wire.sockets import peer_of, socket_address

_LARGEST_RECORD = 1 << 30
_SOON = 0.02
_LATER = 1.0


class Owner(Protocol):
    """What a link needs of the engine that holds it."""

    loop: Loop
    listener: Listener
    zygote_error: str | None

    def rename(self, old: str, new: str) -> None: ...

    def release(self, worker: WorkerLink, id: str) -> None: ...

    def let_go(self, worker: WorkerLink) -> None: ...

    def ask_zygote(self, request: Fork, fds: list[int]) -> None: ...


class _Request(NamedTuple):
    message: Request[Any]
    answer: Answer
    when: float


class WorkerLink:
    def __init__(self, engine: Owner, path: str, link: str | None = None) -> None:
        """`link` opens a journal that may have been deleted."""
        self._engine, self._loop, self._listener = engine, engine.loop, engine.listener
        self.path = path
        self.id: str | None = None  # of the task that it is keeping
        self.idle_since = 0.0
        # False once it has been sent a request, which if left unread would reach the next attempt.
        self.reusable = False
        self._journal = os.open(link or path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
        self.reader = attempt_log.Reader(self._journal)
        self._assigned = Assigned(id="", attempt=0)  # of that attempt
        self._events: list[Event] = []  # of that attempt, as far as they have been read
        self._watched: list[Event] = []  # the same, as an adopted keeper has told them
        self._prefetched: dict[str, int] = {}  # attempts, by id
        self._withdrawn = False  # what is being read is of an attempt that was withdrawn
        self._rescuing = False
        self._work: Channel | None = None
        self._control: Channel | None = None
        self._last: Difference = {}
        self._requests: dict[object, _Request] = {}  # those not yet answered
        self._sequence = 0

    def is_locked(self) -> bool:
        return attempt_log.is_locked(self._journal)

    def is_intact(self) -> bool:
        """True if the journal of an idle worker is still there, and as long as it was."""
        found = os.fstat(self._journal)
        return (
            found.st_nlink > 0
            and found.st_size == self.reader.file.offset
            and not self.reader.damaged
        )

    def reopen(self) -> int:
        """A descriptor of the journal that can hold a lock of its own."""
        return os.open(f"/proc/self/fd/{self._journal}", os.O_RDWR | os.O_APPEND)

    def report(self) -> Report | None:
        if self._prefetched:  # by now it may be keeping another
            return None
        events = self._attempt()
        return report_from(events) if last(Opened, events) else None

    def keeper(self) -> int | None:
        job = last(Opened, self._events) or last(Opened, self._attempt())
        return job.keeper.pid if job and not self._rescuing else None

    def open_sockets(self, theirs: list[int]) -> None:
        """Adds a new keeper's ends of its work socket and its control socket to the list."""
        work, their_work = socket.socketpair()
        theirs.append(their_work.detach())
        self._work = Channel(self._loop, work, self._hear, self._disconnected, _LARGEST_RECORD)
        control, their_control = socket.socketpair()
        theirs.append(their_control.detach())
        self._control = Channel(self._loop, control, self._hear_reply)
        self.reusable = True

    def reserve(self, assigned: Assigned) -> None:
        attempt_log.write(self._journal, assigned)
        self.id, self._assigned, self._events = assigned.id, assigned, []

    def assign(self, assignment: Assignment, prefetched: Sequence[Assignment]) -> None:
        assert self._work is not None
        self._prefetched = {each.id: each.attempt for each in prefetched}
        before, self._last = self._last, vars(assignment)
        others = [{**_changes(self._last, vars(one)), "attempt": one.attempt} for one in prefetched]
        fields = _changes(before, self._last)
        self._work.send(Work(fields=fields, trace=self._assigned, offer=tuple(others)))

    def withdraw(self) -> None:
        """Take back the prefetched tasks. Afterwards `id` is the last that the worker will run."""
        if self._prefetched and self._work:
            self._work.send(Withdraw())
            self._catch_up()

    def _hear(self, message: Data) -> None:
        if self.id is not None:
            progress = Progress.from_data(message)
            self._catch_up(progress.unwritten.encode())
            self.reusable &= not progress.leaving
            if progress.idle:
                self._conclude(progress.error)

    def _catch_up(self, unwritten: bytes = b"") -> None:
        """Read the journal. The worker must by now be unable to start another prefetched task."""
        for event in self.reader.read(unwritten):
            if isinstance(event, Assigned):
                if self._prefetched.get(event.id) == event.attempt:
                    self._move_on(event)
                self._withdrawn = (event.id, event.attempt) != (
                    self._assigned.id,
                    self._assigned.attempt,
                )
                if not self._withdrawn:
                    self._events = []
            if not self._withdrawn:
                self._events.append(event)
                self._note(event)
        if not self._events or not isinstance(self._events[0], Assigned):
            self.reader.damaged = True
            self._events[:0] = [self._assigned, Unreadable()]
        left, self._prefetched = self._prefetched, {}
        for id in left if self.reader.damaged else ():
            self._listener.prefetched_began(id, time.time())
            self._listener.ended(
                id, without_a_run(Kind.SUPERVISOR_LOST, attempt_log.UNKNOWN_ENDING)
            )
        if not self.reader.damaged:
            self._listener.prefetched_returned(left)

    def _move_on(self, assigned: Assigned) -> None:
        """The worker has ended its attempt, and started this prefetched one."""
        # It takes them in order, so a gap shows that lines have been lost.
        self.reader.damaged |= assigned.id != next(iter(self._prefetched))
        over, self.id, self._assigned = self.id or "", assigned.id, assigned
        del self._prefetched[assigned.id]
        self._engine.rename(over, assigned.id)
        self._listener.prefetched_began(assigned.id, assigned.time or time.time())
        self._listener.ended(over, report_from(self._events, over=True))

    def _note(self, event: Event) -> None:
        if self.id and (reason := attempt_log.stop_reason(event)):
            self._listener.stopping(self.id, reason)

    def _release(self) -> str:
        id, self.id = self.id or "", None
        while self._requests:
            self._requests.popitem()[1].answer(Reply(error="it has ended"))
        self._engine.release(self, id)
        return id

    def close(self) -> bool:
        """Close the journal and the sockets, which ends an idle worker. False if done already."""
        journal, self._journal, self.id, self.reusable = self._journal, -1, None, False
        if journal < 0:
            return False
        os.close(journal)
        for channel in filter(None, (self._work, self._control)):
            channel.close()
        return True

    def request(self, request: Request[Any], answer: Answer) -> None:
        self.reusable = False
        self._sequence += 1
        message = request.replace(v=protocol.VERSION, seq=self._sequence, job=self.id)
        self._requests[self._sequence] = _Request(message, answer, time.monotonic())
        if self._rescuing:
            self._pass_to_rescuer()
        elif self._control and not self._control.closed:
            self._control.send(message)

    def _pass_to_rescuer(self) -> None:
        """A rescuer has no socket, and can only stop the job. It reads stops from the journal."""
        requests, self._requests = self._requests, {}
        for message, answer, when in requests.values():
            if isinstance(message, protocol.Stop):
                stop = StopForRescuer(
                    reason=message.reason,
                    message=message.message,
                    then=message.then,
                    deadline=None if message.grace is None else when + message.grace,
                )
                with suppress(OSError):  # the disk is full, and the job keeps its grace
                    attempt_log.write(self._journal, stop)
            answer(Reply(error="its keeper has died, or cannot be reached"))

    def unanswered(self) -> str | None:
        """Words for the user, if a request has waited too long for its reply."""
        oldest = next(iter(self._requests.values()), None)
        if oldest is None or time.monotonic() - oldest.when < SILENT:
            return None
        job = last(Opened, self._attempt())
        keeper = Unresponsive(f"job {self.id}'s keeper", job.keeper.pid if job else 0)
        return f"waiting for {keeper.words}"

    def _hear_reply(self, message: Data) -> None:
        if asked := self._requests.pop(message.get("seq"), None):
            asked.answer(asked.message.read_reply(message))
        elif "event" in message:
            self._watched.append(event := decode_event(message))
            self._note(event)

    def attempts(self, missing: bytes) -> list[list[Event]]:
        """All that the journal of an earlier daemon's keeper holds."""
        self.reader.damaged = os.fstat(self._journal).st_nlink == 0
        found = attempt_log.attempts(self.reader.read(missing))
        if found and self.reader.file.torn and not self.is_locked():
            found[-1].append(Unreadable())
        self._events = found[-1] if found else []
        return found

    def is_past(self, events: list[Event]) -> bool:
        """True unless these are the events of the journal's last attempt."""
        return events is not self._events

    def adopt(self, events: list[Event], rebooted: bool) -> None:
        """Follow an earlier daemon's attempt. After a reboot it is lost, and no pid is touched."""
        self._assigned = attempt_log.assigned(events)
        self.id = self._assigned.id
        if rebooted:
            self._lose(Kind.NODE_FAILED, "the machine went down while it was running")
        else:
            self._reach()

    def _reach(self) -> None:
        job = last(Opened, self._attempt())
        if job is None and self.is_locked():  # it is about to begin
            self._loop.call_later(_SOON, self._reach)
        elif job and (sock := _connect(job.keeper)):
            self._control = Channel(self._loop, sock, self._hear_reply, self._disconnected)
            for request in self._requests.values():
                self._control.send(request.message)
            self.request(protocol.Watch(), lambda _: None)
        else:
            self._disconnected()

    def _disconnected(self) -> None:
        """The keeper has ended, has been killed, or cannot be reached from here."""
        self.reusable = False
        if self.id is None:
            self._engine.let_go(self)
            return
        if last(Ended, self._attempt()):
            self._conclude()
            return
        rescued: list[Data] = []
        self._restore_journal()
        self._rescuing = True
        self._pass_to_rescuer()

        def afterwards() -> None:
            if rescued:
                self._conclude()
            elif not self.is_locked() and not last(Opened, self._attempt()):
                self._conclude()  # nothing can be running, so no rescuer is needed
            else:
                self._loop.call_later(_LATER, self._disconnected)

        fds: list[int] = []
        try:
            ours, theirs = socket.socketpair()
            fds = [theirs.detach()]
            Channel(self._loop, ours, rescued.append, afterwards)
            fds.insert(0, self.reopen())
            self._engine.ask_zygote(Fork(op="rescue"), fds)
        except OSError:  # descriptors or processes have run out
            for fd in fds:
                os.close(fd)
            if not fds:
                afterwards()

    def _restore_journal(self) -> None:
        """If the journal has been cut short, write into it what is known here, for the rescuer."""
        known = max(self._events[1:], self._watched, key=len)
        with suppress(OSError):  # the disk is full
            if os.fstat(self._journal).st_size < self.reader.file.offset and last(Opened, known):
                self.reader.file.offset = os.fstat(self._journal).st_size
                os.write(self._journal, attempt_log.rewritten(known))

    def _attempt(self) -> list[Event]:
        """The attempt's events: as the keeper told them if it has, since the disk may be full."""
        self._catch_up()
        return self._watched if last(Ended, self._watched[-1:]) else self._events

    def _conclude(self, refusal: str | None = None) -> None:
        """Tell the listener how the attempt ended, now that nobody will add to its events."""
        events, engine = self._attempt(), self._engine
        if last(Ended, events):
            self._listener.ended(self._release(), report_from(events))
        elif self.reader.damaged:
            self._lose(Kind.SUPERVISOR_LOST, attempt_log.UNKNOWN_ENDING)
        elif attempt_log.may_have_run(events) or (self.reader.file.torn and not refusal):
            self._lose(Kind.SUPERVISOR_LOST, "its keeper died")
        else:
            cause = refusal or engine.zygote_error or "keepers end before they take a job"
            self._listener.never_started(self._release(), cause)

    def _lose(self, kind: Kind, message: str) -> None:
        self._listener.ended(self._release(), lost_report(self._events, kind, message))


def _changes(old: Difference, new: Difference) -> Difference:
    """The fields that differ. Identity is compared, which is quick for a spec or an environment."""
    return {key: value for key, value in new.items() if key not in old or old[key] is not value}


def _connect(keeper: KeeperIdentity) -> socket.socket | None:
    sock = socket.socket(socket.AF_UNIX)
    sock.setblocking(False)
    try:
        sock.connect(socket_address(keeper.address))
        # Anyone can take the abstract name of a socket that has closed.
        if peer_of(sock) == (keeper.pid, os.geteuid()):
            return sock
    except OSError:  # it has gone, or it is in another network namespace
        pass
    sock.close()
    return None
