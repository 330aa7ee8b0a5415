"""A subreaper and the processes beneath it.

Every orphan of the tree becomes the subreaper's child, so a subreaper with no children has an
empty tree, whatever its processes did with fork and setsid.
"""

from __future__ import annotations

import os

from obit.linux import procfs
from obit.linux.spawn import Heritage, LaunchError, spawn
from obit.model.report import Exit
from obit.model.signals import signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from resource import struct_rusage
    from typing import Protocol

    from obit.linux.spawn import Launch

    class Child(Protocol):
        """Is told what becomes of one spawned process."""

        def started(self, pid: int) -> None: ...
        def not_started(self, error: LaunchError) -> None: ...
        def ended(self, exit: Exit) -> None: ...


# A job can make zombies as fast as they are reaped, and the loop has a deadline to keep.
_REAPS_PER_TURN = 512


class Nursery:
    """`on_reaped` is called after processes have ended, with whether the tree is now empty."""

    on_reaped: Callable[[bool], object] | None = None

    def spawn(self, launch: Launch, fds: dict[int, int], child: Child) -> None:
        """The descriptors become the nursery's. `child` may be told before this returns."""
        raise NotImplementedError

    def roots(self) -> list[int]:
        raise NotImplementedError


class OwnNursery(Nursery):
    """This process is the subreaper. Call `reap` at each SIGCHLD."""

    def __init__(self) -> None:
        self.heritage = Heritage(env={})
        self.spawned_ahead: int | None = None  # what the next `spawn` is about to ask for
        self.exits: dict[int, Callable[[Exit], object]] = {}
        self.spared: set[int] = set()  # children that are obit's own, and not the job's
        self.uncounted: set[int] = set()  # those of them whose usage is not the job's either
        self.listeners: list[Callable[[bool], object]] = []
        self.on_suspend: Callable[[int, int], object] | None = None  # a pid and its signal
        self.reset_usage()

    def reset_usage(self) -> None:
        self.cpu = 0.0
        self.largest = 0  # the most memory that one reaped process ever had resident
        self.kills = 0  # how many ended as a process does that was sent SIGKILL

    def spawn(self, launch: Launch, fds: dict[int, int], child: Child) -> None:
        try:
            pid = self.spawned_ahead or spawn(launch, fds, self.heritage)
            self.spawned_ahead = None
        except LaunchError as error:
            child.not_started(error)
        else:
            self.exits[pid] = child.ended
            child.started(pid)
        finally:
            for fd in set(fds.values()):
                os.close(fd)

    def adopt_helper(self, pid: int, on_exit: Callable[[Exit], object]) -> None:
        self.spared.add(pid)
        self.uncounted.add(pid)
        self.exits[pid] = on_exit

    def roots(self) -> list[int]:
        return [pid for pid in procfs.children(os.getpid()) if pid not in self.spared]

    def reap(self) -> None:
        childless = self._reap_all()
        if self.on_reaped or self.listeners:
            empty = childless or (bool(self.spared) and not self.roots())
            for listener in (self.on_reaped, *self.listeners):
                if listener:
                    listener(empty)

    def _reap_all(self) -> bool:
        pauses = os.WSTOPPED | os.WCONTINUED if self.on_suspend else 0
        for _ in range(_REAPS_PER_TURN):
            try:
                if not self.exits and not pauses:  # only orphans are left, and one call will do
                    pid, status, usage = os.wait4(-1, os.WNOHANG)
                    if not pid:
                        return False
                    self._count(status, usage)
                    continue
                info = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT | pauses)
            except ChildProcessError:
                return True
            if info is None:
                return False
            pid = info.si_pid
            if info.si_code in (os.CLD_EXITED, os.CLD_KILLED, os.CLD_DUMPED):
                self._bury(pid, info.si_code, info.si_status)
            elif self.on_suspend:
                try:
                    os.waitid(os.P_PID, pid, pauses | os.WNOHANG)
                except ChildProcessError:  # it has ended since
                    continue
                self.on_suspend(pid, info.si_status)
        signal.raise_signal(signal.SIGCHLD)  # which brings the loop back here
        return False

    def _bury(self, pid: int, how: int, status: int) -> None:
        # The status is passed on before the reaping, so that it outlives our own death.
        if on_exit := self.exits.pop(pid, None):
            on_exit(Exit.of_child(how, status))
        _, wait_status, usage = os.wait4(pid, 0)
        if pid not in self.uncounted:
            self._count(wait_status, usage)
        self.spared.discard(pid)
        self.uncounted.discard(pid)

    def _count(self, wait_status: int, usage: struct_rusage) -> None:
        self.cpu += usage.ru_utime + usage.ru_stime
        self.largest = max(self.largest, usage.ru_maxrss * 1024)
        code = os.waitstatus_to_exitcode(wait_status)
        self.kills += code in (-signal.SIGKILL, 128 + signal.SIGKILL)
