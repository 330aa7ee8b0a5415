"""The keeper: one process, one loop, and one job at a time."""

from __future__ import annotations

import os

from obit.keeper.control import ControlSocket
from obit.keeper.job import Job
from obit.keeper.loop import Loop
from obit.keeper.nursery import OwnNursery
from obit.linux import procfs
from obit.linux.inherited import Signals
from obit.linux.libc import become_subreaper, name_process
from obit.linux.oom import OomWatch
from obit.linux.signalfd import SignalFd
from obit.model.signals import signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    import _socket

    from obit.keeper.assignment import Assignment
    from obit.keeper.control import Client
    from obit.keeper.journal import Journal
    from obit.keeper.requests import Requests
    from obit.linux.spawn import Group

REQUESTS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
MESSAGES = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGQUIT)
# Blocked and never read: they must neither end nor suspend the process that holds the limits.
SHIELDED = (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU, signal.SIGALRM, signal.SIGXCPU)
_DEFAULT_SIGNALS = Signals()


def listened_for(inherited: Signals) -> list[int]:
    """A signal that obit was started with ignored, as under nohup, stays ignored."""
    return [signal.SIGCHLD, *(n for n in REQUESTS + MESSAGES if not inherited.ignores(n))]


class Keeper:
    """Takes over the process's children and signals, so a process has one at most.

    `job_signals` is the signal state that jobs start with. With `on_terminal`, they stay in the
    keeper's process group, which is what makes the terminal treat them as it would without obit.
    """

    def __init__(
        self, job_signals: Signals = _DEFAULT_SIGNALS, on_terminal: bool = False, front: int = 0
    ) -> None:
        become_subreaper()
        name_process("obit-keeper")
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if ignored, statuses would be thrown away
        signal.pthread_sigmask(signal.SIG_BLOCK, SHIELDED)
        self.job_signals, self.on_terminal = job_signals, on_terminal
        self.step_group: Group = "ours" if on_terminal else "leads"
        self.job_group: Group = "joins" if front and not on_terminal else self.step_group
        self.own_pids = [pid for pid in (os.getpid(), front) if pid]
        self.loop = Loop()
        self.nursery = OwnNursery()
        self.outer_memory = OomWatch()
        self.job: Job | None = None
        self._control = ControlSocket(self)
        self.address = self._control.address
        me = procfs.read(os.getpid())
        self.identity = {"pid": os.getpid(), "start": me and me.start, "address": self.address}
        self._requests: Requests | None = None
        self._signals = SignalFd(listened_for(job_signals))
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
