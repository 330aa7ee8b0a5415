"""The engine that runs attempts on this machine, each under a resident keeper."""

from __future__ import annotations

import fcntl
import logging
import os
import socket
import subprocess
import time
from collections.abc import Sequence
from functools import partial
from operator import itemgetter
from typing import Any

from obit.keeper.assignment import Assignment
from obit.keeper.channel import Channel
from obit.keeper.loop import Loop, Timer
from obit.linux.machine import boot_id
from obit.linux.spawn import python_command
from obit.model.report import Report
from obit.queue import traces
from obit.queue.engine import Answer, Listener
from obit.queue.home import Home
from obit.queue.tether import Tether, report_from

_IDLE = 0.5  # how long a keeper waits for another attempt
_LONG_JOURNAL = 4 << 20

log = logging.getLogger(__name__)


class LocalEngine:
    def __init__(self, home: Home, loop: Loop, listener: Listener, descriptor_limit: int) -> None:
        """`descriptor_limit` is the soft limit that jobs get."""
        self.loop, self.listener, self.boot = loop, listener, boot_id()
        self._home, self._limit = home, descriptor_limit
        self._busy: dict[str, Tether] = {}
        self._idle: list[Tether] = []
        self._spent: list[Tether] = []  # their journals go once the endings are recorded
        self._idle_timer: Timer | None = None
        self._zygote: Channel | None = None

    def adopt(self) -> None:
        tethers, traced = [], []
        for name in os.listdir(self._home.journals):
            tethers.append(tether := Tether(self, f"{self._home.journals}/{name}"))
            alive = tether.is_locked()  # first, since only then is a free journal's end its last
            for events in traces.attempts(tether.reader.read()):
                accepted = bool(traces.find(events, "accepted"))
                rebooted = not alive and events[0]["boot"] != self.boot
                if (accepted or alive or rebooted) and not traces.find(events, "declined"):
                    traced.append(((accepted, events[0]["order"]), tether, events, rebooted))
        # Of several keepers that were given one attempt, only the last can still accept it.
        traced.sort(key=itemgetter(0))
        latest = {(entry[2][0]["id"], entry[2][0]["attempt"]): entry for entry in traced}
        for (id, attempt), (_, tether, events, rebooted) in latest.items():
            if not self.listener.found(id, attempt, events[0]["time"], tuple(events[0]["gpus"])):
                continue
            if traces.find(events, "end"):
                self.listener.ended(id, report_from(events))
            else:
                self._busy[id] = tether
                tether.adopt(events, rebooted)
        for tether in tethers:
            if tether.id is None:
                self.let_go(tether)

    def start(
        self, assignment: Assignment, gpus: tuple[int, ...], offer: Sequence[Assignment]
    ) -> None:
        id = assignment.id
        trace = {"event": "assigned", "id": id, "attempt": assignment.attempt, "gpus": gpus}
        trace |= {"time": time.time(), "boot": self.boot, "order": time.monotonic()}
        tether = None
        try:
            tether = self._idle.pop() if self._idle else self._new_keeper()
            tether.assign(assignment, trace, offer)
        except OSError as error:  # the disk is full, or descriptors or processes have run out
            if tether:
                self.let_go(tether)
            self.listener.declined([offered.id for offered in offer])
            self.listener.never_started(id, f"no keeper could be started: {error.strerror}")
        else:
            self._busy[id] = tether

    def withdraw_offers(self) -> None:
        for tether in list(self._busy.values()):
            tether.withdraw()

    def rename(self, old: str, new: str) -> None:
        self._busy[new] = self._busy.pop(old)

    def _new_keeper(self) -> Tether:
        tether = Tether(self, f"{self._home.journals}/{os.urandom(8).hex()}")
        fds: list[int] = []
        try:
            fds += tether.sockets()
            fds.append(os.open(tether.path, os.O_RDWR | os.O_APPEND))
            # Locked before it is sent, so that it is never free while a keeper may yet be forked.
            fcntl.flock(fds[-1], fcntl.LOCK_EX)
            self.ask_zygote("keeper", fds)
        except OSError:
            for fd in fds:
                os.close(fd)
            self.let_go(tether)
            raise
        return tether

    def ask_zygote(self, op: str, fds: list[int]) -> None:
        """The descriptors are given away, unless it raises OSError."""
        if self._zygote is None or self._zygote.closed:
            ours, theirs = socket.socketpair()
            with theirs:
                zygote = subprocess.Popen(
                    python_command("obit.queue.zygote", self._home.path, str(self._limit)),
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,
                    start_new_session=True,
                )
            self._zygote = Channel(self.loop, ours, log.info, partial(_bury, zygote))
        self._zygote.send({"op": op}, fds)

    def release(self, tether: Tether, id: str) -> None:
        """Its attempt is over."""
        if self._busy.get(id) is tether:
            del self._busy[id]
        if tether.reusable and tether.reader.offset < _LONG_JOURNAL:
            tether.idle_since = time.monotonic()
            self._idle.append(tether)
            self._idle_timer = self._idle_timer or self.loop.call_later(_IDLE, self._dismiss_idle)
        else:
            self.let_go(tether)

    def _dismiss_idle(self) -> None:
        while self._idle and time.monotonic() - self._idle[0].idle_since > _IDLE / 2:
            self.let_go(self._idle[0])
        self._idle_timer = self.loop.call_later(_IDLE, self._dismiss_idle) if self._idle else None
        self.listener.tidy()

    def let_go(self, tether: Tether) -> None:
        """A keeper ends when its work socket does."""
        if tether in self._idle:
            self._idle.remove(tether)
        if tether.cut():
            self._spent.append(tether)

    def recorded(self) -> None:
        while self._spent:
            try:
                os.unlink(self._spent.pop().path)
            except FileNotFoundError:  # OBIT_HOME is being deleted
                pass

    def stop(self, id: str, request: dict[str, Any]) -> None:
        self._busy[id].request({"op": "stop", **request}, lambda _: None)

    def signal(self, id: str, signal: int, to: str | None, answer: Answer) -> None:
        self._busy[id].request({"op": "signal", "signal": signal, "to": to}, answer)

    def update(self, id: str, time: float, answer: Answer) -> None:
        self._busy[id].request({"op": "update", "time": time}, answer)

    def report(self, id: str) -> Report | None:
        return self._busy[id].report()


def _bury(zygote: subprocess.Popen[bytes]) -> None:
    log.warning("the zygote ended with status %d; another will be started", zygote.wait())
