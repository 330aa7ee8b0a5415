"""The slow way to start a program, for what posix_spawn cannot do, such as to join a cgroup."""

from __future__ import annotations

import errno
import fcntl
import os

from obit.linux.libc import libc, sigset
from obit.linux.spawn import NOT_FOUND, fork
from obit.model.signals import signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

    from obit.linux.spawn import Exec, Heritage


def fork_and_exec(plan: Exec, heritage: Heritage) -> int:
    """Raises OSError with the errno of the child."""
    errors, low = os.pipe()
    highest = max((fd or 0 for move in plan.moves for fd in move), default=0)
    tell = fcntl.fcntl(low, fcntl.F_DUPFD_CLOEXEC, highest + 1)
    os.close(low)
    with open(errors, "rb") as answer:
        try:
            if (pid := fork()) == 0:
                _become(plan, heritage, tell)
        finally:
            os.close(tell)
        if error := int(answer.read() or 0):
            os.waitpid(pid, 0)
            raise OSError(error, os.strerror(error))
    return pid


def _become(plan: Exec, heritage: Heritage, tell: int) -> NoReturn:
    try:
        if heritage.cgroup:
            os.write(os.open(heritage.cgroup, os.O_WRONLY), b"0")
        if plan.group is not None:
            os.setpgid(0, plan.group)
        elif heritage.group == "session":
            os.setsid()
        for source, target in plan.moves:
            os.close(source) if target is None else os.dup2(source, target)
        for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
            ignored = heritage.signals.ignores(number)
            signal.signal(number, signal.SIG_IGN if ignored else signal.SIG_DFL)
        _adjust(heritage)
        libc.sigprocmask(signal.SIG_SETMASK, sigset(heritage.signals.blocked), None)
        env = dict(entry.split(b"=", 1) for entry in plan.env if entry[:1] != b"=")
        os.execve(plan.path, plan.argv, env)
    except OSError as error:
        os.write(tell, b"%d" % (error.errno or errno.EINVAL))
    finally:
        os._exit(NOT_FOUND)


def _adjust(heritage: Heritage) -> None:
    if heritage.cpus:
        os.sched_setaffinity(0, heritage.cpus)
    if heritage.nice is not None:
        os.setpriority(os.PRIO_PROCESS, 0, heritage.nice)
    if heritage.limits:
        import resource

        for which, (soft, hard) in heritage.limits:
            resource.setrlimit(which, (soft, hard))
