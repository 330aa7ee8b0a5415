"""What a keeper's process has once, however many attempts it keeps."""

from __future__ import annotations

import os
import signal
import socket
from contextlib import suppress

from obit.keeper.examiner.link import Examiners
from obit.keeper.origin import Origins
from obit.keeper.spawn.reaper import OwnReaper
from obit.linux import procfs, rlimits
from obit.linux.cgroup.base import Unavailable
from obit.linux.inherited import Signals
from obit.linux.libc import become_subreaper, name_process
from obit.linux.oom import OomWatch
from obit.linux.signalfd import SHIELDED, SignalFd
from obit.linux.spawn.plan import Group
from obit.linux.systemd import scope
from obit.model.events import KeeperIdentity
from obit.wire.loop import Loop
from obit.wire.sockets import socket_address


def new_address() -> str:
    """A name for a control socket. It is random, since it also marks the job's processes."""
    return f"@obit-{os.urandom(12).hex()}"


class KeeperProcess:
    """Takes over this process's children and signals, so a process has one at most.

    `job_signals` is the signal state that jobs start with. With `on_terminal`, they stay in the
    keeper's process group, which is what makes the terminal treat them as it would without obit.
    `front` is the pid of the parent that watches the keeper, if it has one. With `scoped`, the
    keeper asks systemd for a scope of its own.
    """

    def __init__(
        self,
        job_signals: Signals | None = None,
        address: str | None = None,
        on_terminal: bool = False,
        front: int | None = None,
        scoped: bool = False,
    ) -> None:
        become_subreaper()
        name_process("obit-keeper")
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if ignored, statuses would be thrown away
        signal.pthread_sigmask(signal.SIG_BLOCK, SHIELDED)
        self.job_signals, self.address = job_signals or Signals(), address or new_address()
        self.on_terminal, self.front = on_terminal, front
        self.signals = SignalFd([*self.job_signals.listened_for(), signal.SIGCONT])
        self.scope: str | None = None  # its folder
        self.dismissed = False  # systemd is stopping the keeper, which must start no other job
        if scoped:
            with suppress(Unavailable):  # `obit doctor` says why
                self.scope = scope.enter()
        self.loop = Loop()
        self.reaper = OwnReaper()
        self.origins = Origins()
        self._fit = rlimits.Fit({})
        self.examiners = Examiners(self.loop, self.reaper)
        self.outer_memory = OomWatch()
        self.listener = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
        self.listener.setblocking(False)
        self.listener.bind(socket_address(self.address))
        self.listener.listen(4096)
        me = procfs.read(os.getpid())
        start = me.start if me else None
        self.identity = KeeperIdentity(pid=os.getpid(), start=start, address=self.address)

    @property
    def own_pids(self) -> list[int]:
        """obit's own processes: this one, its front and its helpers."""
        return [os.getpid(), *filter(None, [self.front]), *self.reaper.helpers]

    def fit(self, limits: rlimits.Limits) -> rlimits.Fit:
        """Kept for the next attempt, which most often has the same submitter."""
        if limits != self._fit.wanted:
            self._fit = rlimits.Fit(limits)
        return self._fit

    def group_for(self, several_steps: bool, tty: bool) -> Group:
        """The process group that a step's leader is started in."""
        if self.on_terminal or tty:
            return "ours"
        return "joins" if self.front and not several_steps else "leads"
