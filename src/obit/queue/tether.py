"""The daemon's hold on one keeper: one that it has had forked, or one that it has adopted."""

from __future__ import annotations

import os
import socket
import time
from typing import TYPE_CHECKING, Any

from obit.keeper.assignment import Assignment
from obit.keeper.channel import Channel, peer_of, socket_address
from obit.keeper.journal import read_events
from obit.model import codec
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
        self.offset = 0  # in the journal, of that attempt
        self.idle_since = 0.0
        # Not once it has been sent a request, which if left unread would reach the next attempt.
        self.reusable = False
        self._journal = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
        self._work: Channel | None = None
        self._control: Channel | None = None
        self._last: Data = {}
        self._requests: dict[int, tuple[Data, Answer]] = {}  # those not yet answered
        self._sequence = 0

    def is_locked(self) -> bool:
        return traces.is_locked(self._journal)

    def events(self) -> list[Data]:
        return read_events(self._journal)

    def report(self) -> Report | None:
        events = self._attempt()
        return fold(events) if traces.find(events, "job") else None

    def sockets(self) -> list[int]:
        """A new keeper's ends of its work socket and its control socket."""
        (work, their_work), (control, their_control) = socket.socketpair(), socket.socketpair()
        self._work = Channel(self._loop, work, self._hear, self._lose_touch, _LARGEST_RECORD)
        self._control = Channel(self._loop, control, self._hear_reply)
        self.reusable = True
        return [their_work.detach(), their_control.detach()]

    def assign(self, assignment: Assignment, trace: Data) -> None:
        assert self._work is not None
        line = (codec.dumps(trace) + "\n").encode()
        while line:
            line = line[os.write(self._journal, line) :]
        self.offset = os.lseek(self._journal, 0, os.SEEK_CUR)
        self.id, last, self._last = assignment.id, self._last, vars(assignment)
        self._work.send({k: v for k, v in self._last.items() if k not in last or last[k] is not v})

    def _hear(self, message: Data) -> None:
        if self.id is None:
            return
        if "stopping" in message:
            self._listener.stopping(self.id, message["stopping"])
        elif "ended" in message:
            self._listener.ended(self._release(), fold(message["ended"]))
        else:
            self.reusable = False
            self._listener.never_started(self._release(), message["refused"])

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
        elif self.id and "event" in message and (reason := stop_reason(message)):
            self._listener.stopping(self.id, reason)

    def adopt(self, id: str, rebooted: bool) -> None:
        """Nothing is signalled or connected to after a reboot: every pid is somebody else's."""
        self.id = id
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
        return traces.last_attempt(self.events())

    def _conclude(self) -> None:
        """By what the journal says, now that nobody will add to it."""
        events = self._attempt()
        if traces.find(events, "end"):
            self._listener.ended(self._release(), fold(events))
        elif traces.find(events, "accepted"):
            self._lose(Kind.SUPERVISOR_LOST, "its keeper died")
        else:
            self._listener.never_started(self._release(), "its keeper ended before taking it")

    def _lose(self, kind: Kind, message: str) -> None:
        events = self._attempt()
        if traces.find(events, "job"):
            at = events[-1].get("at")
            events.append({"event": "reason", "at": at, "kind": kind, "message": message})
            report = fold([*events, {"event": "end", "at": at, "time": time.time()}])
        else:
            report = without_a_run(kind, message)
        self._listener.ended(self._release(), report)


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
