"""Signals as data, with their senders. See signalfd(2)."""

from __future__ import annotations

import os
import signal
from collections.abc import Collection

from obit.linux.libc import checked, libc, mask_of, sigset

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
