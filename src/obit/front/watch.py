"""The front's work while its keeper lives: it passes signals on, and waits."""

from __future__ import annotations

import os
import signal
import socket

from obit.front.protocol import Concluded, Heard, Message, Suspend
from obit.linux import pidfd, procfs
from obit.linux.signalfd import SignalFd, act_by_default
from obit.model.record import Data
from obit.model.status import Exit
from obit.wire.channel import Channel
from obit.wire.loop import Loop

# A shell or Slurm that suspends the whole job has reached the front too by then.
_WAKE_AFTER = 0.5


class KeeperWatch:
    def __init__(self, keeper: int, link: socket.socket, signals: SignalFd) -> None:
        self._keeper, self._signals = keeper, signals
        self._exit: Exit | None = None
        self._status = 0
        self._loop = Loop()
        self._link = Channel(self._loop, link, self._hear)
        self._loop.add_reader(signals.fd, self._signalled)

    def wait(self) -> tuple[int, Exit]:
        """Returns the last status that the keeper asked for, and how the keeper itself ended."""
        self._loop.run_until(lambda: self._exit)
        while self._link.receive():
            pass
        return self._status, self._exit or Exit()

    def _signalled(self) -> None:
        for number, sender in self._signals.take():
            if number == signal.SIGCHLD:
                self._reap()
            else:
                self._link.send(Heard(signal=number, sender=sender))

    def _reap(self) -> None:
        """As PID 1 it has others' orphans to reap. The keeper's are left for the rescue."""
        while info := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            if ended := os.waitid(os.P_PID, self._keeper, os.WEXITED | os.WNOHANG):
                self._exit = Exit.of_child(ended.si_code, ended.si_status)
                return
            os.waitpid(info.si_pid, 0)
        if self._suspended_keeper():
            self._loop.call_later(_WAKE_AFTER, self._wake_keeper)

    def _suspended_keeper(self) -> tuple[int, int] | None:
        keeper = None if self._exit else procfs.read(self._keeper)
        return keeper.identity if keeper and keeper.state == "T" else None

    def _wake_keeper(self) -> None:
        """A suspended keeper would hold no limit, and begin no stop."""
        if keeper := self._suspended_keeper():
            pidfd.send(*keeper, signal.SIGCONT)

    def _hear(self, data: Data) -> None:
        match Message.from_data(data):
            case Concluded(status=status):
                self._status = status
            case Suspend(signal=number, pid=pid):
                if (leader := procfs.read(pid)) and leader.state == "T":
                    act_by_default(number)
