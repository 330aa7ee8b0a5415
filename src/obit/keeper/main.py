"""The keeper: one process, one loop, and one attempt at a time."""

from __future__ import annotations

import signal
import socket

from obit.decide.lifecycle import Phase
from obit.decide.triggers import Emit
from obit.keeper.attempt import Attempt
from obit.keeper.control import ControlSocket
from obit.keeper.peer import Peer
from obit.keeper.process import KeeperProcess
from obit.keeper.stop.outside_signals import OutsideSignals
from obit.linux.spawn import Call
from obit.model.assignment import Assignment
from obit.wire.journal import Journal


class Keeper:
    def __init__(self, process: KeeperProcess) -> None:
        self.process, self.loop = process, process.loop
        self.between_attempts: Emit = lambda _: None  # is told of a signal that no attempt gets
        self._control = ControlSocket(process)
        self._outside_signals = OutsideSignals(process)
        self.loop.add_reader(process.signals.fd, self._signalled)

    @property
    def attempt(self) -> Attempt | None:
        """The one that is being kept."""
        return self._control.attempt

    def serve(self, sock: socket.socket) -> Peer:
        """Treat a socket that is connected already as a client of the control socket."""
        return self._control.serve(sock)

    def keep(self, assignment: Assignment, journal: Journal, leader: Call | None = None) -> Attempt:
        """Run one attempt, and return when its tree is empty and its ending is in the journal.

        `leader` is run in a fork of the keeper, in place of the command of the job's one step.
        """
        attempt = Attempt(self.process, assignment, journal, leader)
        self._control.attempt = attempt
        attempt.begin(self.serve)
        self.loop.run_until(lambda: attempt.life.phase is Phase.ENDED)
        self._control.attempt = None
        return attempt

    def heard(self, number: int, sender: int, direct: bool) -> None:
        """A signal has come to this process, or if not `direct` to its front."""
        emit = self.attempt.emit if self.attempt else self.between_attempts
        grace = self.attempt.assignment.spec.grace if self.attempt else 0.0
        self._outside_signals.heard(number, sender, direct, emit, grace)

    def _signalled(self) -> None:
        # Requests come first: Ctrl-C may have ended the leader too, and is then the cause.
        pending = self.process.signals.take()
        for number, sender in pending:
            if number != signal.SIGCHLD:
                self.heard(number, sender, direct=True)
        if any(number == signal.SIGCHLD for number, _ in pending):
            self.process.reaper.reap()
