"""The daemon's hold on one keeper: one that it has had forked, or one that it has adopted."""

from __future__ import annotations

import os
import socket
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from obit.keeper.assignment import Assignment
from obit.keeper.channel import Channel, peer_of, socket_address
from obit.model.fold import fold
from obit.model.reasons import Kind
from obit.model.report import Report
from obit.queue import traces
from obit.queue.engine import Answer
from obit.queue.register import without_a_run
from obit.queue.resident import stop_reason

if TYPE_CHECKING:
    from obit.queue.local import LocalEngine

Data = dict[str, Any]

_LARGEST_RECORD = 1 << 30
_SOON = 0.02
_LATER = 1.0


class Tether:
    def __init__(self, engine: LocalEngine, path: str) -> None:
        self._engine, self._loop, self._listener = engine, engine.loop, engine.listener
        self.path = path
        self.id: str | None = None  # of the task that it is keeping
        self.idle_since = 0.0
        # Not once it has been sent a request, which if left unread would reach the next attempt.
        self.reusable = False
        self._journal = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
        self.reader = traces.Reader(self._journal)
        self._events: list[Data] = []  # of that attempt, as far as they have been read
        self._offer: set[str] = set()
        self._astray = False  # what is being read is of an attempt whose offer was withdrawn
        self._work: Channel | None = None
        self._control: Channel | None = None
        self._last: Data = {}
        self._requests: dict[int, tuple[Data, Answer]] = {}  # those not yet answered
        self._sequence = 0

    def is_locked(self) -> bool:
        return traces.is_locked(self._journal)

    def report(self) -> Report | None:
        if self._offer:  # by now it may be keeping another
            return None
        events = self._attempt()
        return report_from(events) if traces.find(events, "job") else None

    def sockets(self) -> list[int]:
        """A new keeper's ends of its work socket and its control socket."""
        (work, their_work), (control, their_control) = socket.socketpair(), socket.socketpair()
        self._work = Channel(self._loop, work, self._hear, self._lose_touch, _LARGEST_RECORD)
        self._control = Channel(self._loop, control, self._hear_reply)
        self.reusable = True
        return [their_work.detach(), their_control.detach()]

    def assign(self, assignment: Assignment, trace: Data, offer: Sequence[Assignment]) -> None:
        assert self._work is not None
        traces.write(self._journal, trace)
        self.id, self._offer = assignment.id, {offered.id for offered in offer}
        last, self._last = self._last, vars(assignment)
        others = [{**_changes(self._last, vars(one)), "attempt": one.attempt} for one in offer]
        self._work.send({"fields": _changes(last, self._last), "trace": trace, "offer": others})

    def withdraw(self) -> None:
        """Afterwards, `id` is the last attempt of the offer that the keeper will run."""
        if self._offer and self._work:
            self._work.send({})
            self._catch_up()

    def _hear(self, message: Data) -> None:
        if self.id is not None:
            self._catch_up(message.get("unwritten", ""))
            self.reusable &= not message.get("leaving")
            if message["idle"]:
                self._conclude()

    def _catch_up(self, unwritten: str = "") -> None:
        """Read the journal, now that the keeper can take no more of an offer."""
        for event in self.reader.read(unwritten):
            if event["event"] == "assigned":
                if event["id"] in self._offer:
                    self._move_on(event)
                self._astray = event["id"] != self.id
                if not self._astray:
                    self._events = []
            if not self._astray:
                self._events.append(event)
                self._note(event)
        if self._offer:
            offer, self._offer = self._offer, set()
            self._listener.declined(offer)

    def _move_on(self, assigned: Data) -> None:
        over, self.id = self.id or "", assigned["id"]
        self._offer.remove(assigned["id"])
        self._engine.rename(over, assigned["id"])
        self._listener.followed(assigned["id"], assigned["time"])
        self._listener.ended(over, report_from(self._events))

    def _note(self, event: Data) -> None:
        if self.id and (reason := stop_reason(event)):
            self._listener.stopping(self.id, reason)

    def _release(self) -> str:
        id, self.id = self.id or "", None
        while self._requests:
            self._requests.popitem()[1][1]({"error": "it has ended"})
        self._engine.release(self, id)
        return id

    def cut(self) -> bool:
        """False if it had been cut already."""
        journal, self._journal, self.id, self.reusable = self._journal, -1, None, False
        if journal < 0:
            return False
        os.close(journal)
        for channel in filter(None, (self._work, self._control)):
            channel.close()
        return True

    def request(self, fields: Data, answer: Answer) -> None:
        self.reusable = False
        self._sequence += 1
        given = {key: value for key, value in fields.items() if value is not None}
        message = {"v": 1, "seq": self._sequence, "job": self.id, **given}
        self._requests[self._sequence] = (message, answer)
        if self._control and not self._control.closed:
            self._control.send(message)

    def _hear_reply(self, message: Data) -> None:
        if asked := self._requests.pop(message.get("seq", 0), None):
            asked[1](message)
        elif "event" in message:
            self._note(message)

    def adopt(self, events: list[Data], rebooted: bool) -> None:
        """Nothing is signalled or connected to after a reboot: every pid is somebody else's."""
        self.id, self._events = events[0]["id"], events
        if rebooted:
            self._lose(Kind.NODE_FAILED, "the machine went down while it was running")
        else:
            self._reach()

    def _reach(self) -> None:
        job = traces.find(self._attempt(), "job")
        if job is None and self.is_locked():  # it is about to begin
            self._loop.call_later(_SOON, self._reach)
        elif job and (sock := _connect(job["keeper"])):
            self._control = Channel(self._loop, sock, self._hear_reply, self._lose_touch)
            for message, _ in self._requests.values():
                self._control.send(message)
            self.request({"op": "watch"}, lambda _: None)
        else:
            self._lose_touch()

    def _lose_touch(self) -> None:
        """The keeper has ended, has been killed, or cannot be reached from here."""
        self.reusable = False
        if self.id is None:
            self._engine.let_go(self)
            return
        if traces.find(self._attempt(), "end"):
            self._conclude()
            return
        rescued: list[Data] = []

        def afterwards() -> None:
            if rescued:
                self._conclude()
            elif not self.is_locked() and not traces.find(self._attempt(), "job"):
                self._conclude()  # nothing can be running, so no rescuer is needed
            else:
                self._loop.call_later(_LATER, self._lose_touch)

        fds: list[int] = []
        try:
            ours, theirs = socket.socketpair()
            fds = [theirs.detach()]
            Channel(self._loop, ours, rescued.append, afterwards)
            fds.insert(0, os.open(self.path, os.O_RDWR | os.O_APPEND))
            self._engine.ask_zygote("rescue", fds)
        except OSError:  # descriptors or processes have run out
            for fd in fds:
                os.close(fd)
            if not fds:
                afterwards()

    def _attempt(self) -> list[Data]:
        self._catch_up()
        return self._events

    def _conclude(self) -> None:
        """By what the journal says, now that nobody will add to the attempt."""
        events = self._attempt()
        if traces.find(events, "end"):
            self._listener.ended(self._release(), report_from(events))
        elif traces.find(events, "accepted"):
            self._lose(Kind.SUPERVISOR_LOST, "its keeper died")
        else:
            self._listener.never_started(self._release(), "its keeper did not take it")

    def _lose(self, kind: Kind, message: str) -> None:
        events = self._events
        if traces.find(events, "job"):
            at = events[-1].get("at")
            events.append({"event": "reason", "at": at, "kind": kind, "message": message})
            report = report_from([*events, {"event": "end", "at": at, "time": time.time()}])
        else:
            report = without_a_run(kind, message)
        self._listener.ended(self._release(), report)


def report_from(events: list[Data]) -> Report:
    try:
        return fold(events)
    except (LookupError, TypeError, ValueError):  # a power cut has left holes among them
        return without_a_run(Kind.NODE_FAILED, "its journal is damaged, so its ending is unknown")


def _changes(old: Data, new: Data) -> Data:
    """By identity, so that an array's spec and environment are neither compared nor sent again."""
    return {key: value for key, value in new.items() if key not in old or old[key] is not value}


def _connect(keeper: Data) -> socket.socket | None:
    sock = socket.socket(socket.AF_UNIX)
    sock.setblocking(False)
    try:
        sock.connect(socket_address(keeper["address"]))
        # Anyone can take the abstract name of a socket that has closed.
        if peer_of(sock) == (keeper["pid"], os.geteuid()):
            return sock
    except OSError:  # it has gone, or it is in another network namespace
        pass
    sock.close()
    return None
