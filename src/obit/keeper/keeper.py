"""The keeper: one process, one loop, and one job at a time."""

from __future__ import annotations

import os

from obit.keeper.control import ControlSocket
from obit.keeper.job import Job
from obit.keeper.loop import Loop
from obit.keeper.nursery import OwnNursery
from obit.keeper.outset import Outset, new_address
from obit.linux import procfs
from obit.linux.inherited import Signals
from obit.model.signals import signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    import _socket

    from obit.keeper.assignment import Assignment
    from obit.keeper.control import Client
    from obit.keeper.journal import Journal
    from obit.keeper.requests import Requests


class Keeper:
    """A process has one at most. With no `outset`, its jobs start with default signals."""

    def __init__(self, outset: Outset | None = None) -> None:
        self.outset = outset = outset or Outset(Signals(), new_address())
        self.address, self.on_terminal = outset.address, outset.on_terminal
        self.own_pids = [pid for pid in (os.getpid(), outset.front) if pid]
        self.loop = Loop()
        self.nursery = OwnNursery()
        self.job: Job | None = None
        self._control = ControlSocket(self, outset.listener)
        me = procfs.read(os.getpid())
        self.identity = {"pid": os.getpid(), "start": me and me.start, "address": self.address}
        self._requests: Requests | None = None
        self._signals = outset.signals
        self.loop.add_reader(self._signals.fd, self._signalled)

    def serve(self, sock: _socket.socket) -> Client:
        """Treat a socket that is connected already as a client of the control socket."""
        return self._control.serve(sock)

    def keep(self, assignment: Assignment, journal: Journal) -> Job:
        """Run one attempt, and return when its tree is empty and its ending is in the journal."""
        job = self.job = Job(self, assignment, journal)
        job.begin()
        self.loop.run_until(lambda: job.phase == "ended")
        self.job = None
        return job

    def heard(self, number: int, sender: int, direct: bool) -> None:
        """A signal has come to this process, or to the front process."""
        if self.job is not None:
            from obit.keeper.requests import Requests

            self._requests = self._requests or Requests(self)
            self._requests.heard(self.job, number, sender, direct)

    def _signalled(self) -> None:
        # Requests come first: Ctrl-C may have ended the leader too, and is then the cause.
        pending = self._signals.take()
        for number, sender in pending:
            if number != signal.SIGCHLD:
                self.heard(number, sender, direct=True)
        if any(number == signal.SIGCHLD for number, _ in pending):
            self.nursery.reap()
