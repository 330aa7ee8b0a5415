"""Signals as data, with their senders. See signalfd(2)."""

from __future__ import annotations

import os
import select

from obit.linux.libc import checked, libc, mask_of, sigset
from obit.model.signals import signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection

_RECORD = 128
_SI_KERNEL = 0x80
KERNEL = -1
# Blocked and never read: they must neither end nor suspend the process that holds the limits.
SHIELDED = (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU, signal.SIGALRM, signal.SIGXCPU)


class SignalFd:
    def __init__(self, signals: Collection[int]) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signals)
        flags = os.O_CLOEXEC | os.O_NONBLOCK
        self.fd = checked(libc.signalfd(-1, sigset(mask_of(signals)), flags))

    def wait(self, seconds: float) -> None:
        """Until a signal is pending, which it leaves so."""
        pending = select.poll()
        pending.register(self.fd, select.POLLIN)
        pending.poll(seconds * 1000)

    def take(self) -> list[tuple[int, int]]:
        """Each pending signal and its sender: KERNEL, or 0 for one outside our pid namespace."""
        try:
            words = memoryview(os.read(self.fd, 16 * _RECORD)).cast("i")
        except BlockingIOError:  # there is none
            return []
        return [
            (words[at], KERNEL if words[at + 2] == _SI_KERNEL else words[at + 3])
            for at in range(0, len(words), _RECORD // 4)
        ]


def act_by_default(number: int) -> None:
    """Let a signal do to this process what it does to one that has no handler."""
    if number != signal.SIGSTOP:
        signal.signal(number, signal.SIG_DFL)
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [number])
    signal.raise_signal(number)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    signal.pthread_sigmask(signal.SIG_SETMASK, before)
