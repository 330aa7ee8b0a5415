"""The signal state that this process was started with, before Python changed it."""

import os
import signal

from obit.linux import procfs
from obit.linux.libc import mask_of
from obit.model.record import Record

_IGNORED_BY_PYTHON = mask_of([signal.SIGPIPE, signal.SIGXFSZ])
REQUESTS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
MESSAGES = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGQUIT)
_SHELLS = ("sh", "bash", "dash", "ksh", "zsh")


class Signals(Record):
    """A job's signal state, as masks."""

    blocked: int = 0
    ignored: int = 0

    def ignores(self, number: int) -> bool:
        return bool(self.ignored >> (number - 1) & 1)

    def listened_for(self) -> list[int]:
        """A signal that obit was started with ignored, as under nohup, stays ignored."""
        return [signal.SIGCHLD, *(n for n in REQUESTS + MESSAGES if not self.ignores(n))]


def signals() -> Signals:
    """Call it before changing any. It is for obit's own processes, which set no handlers."""
    status = procfs.contents("/proc/self/status")
    blocked, ignored = (int(procfs.field(status, name)[0], 16) for name in (b"SigBlk", b"SigIgn"))
    return Signals(blocked=blocked, ignored=ignored & ~_IGNORED_BY_PYTHON | _ignored_by_shell())


def _ignored_by_shell() -> int:
    """Python keeps no record of whether SIGPIPE was ignored already, but a parent shell tells."""
    parent = procfs.read(os.getppid())
    if parent is None or not parent.ignored & _IGNORED_BY_PYTHON:
        return 0
    program = procfs.link(procfs.folder(parent.pid) + "/exe").rpartition("/")[2]
    return parent.ignored & _IGNORED_BY_PYTHON if program in _SHELLS else 0
