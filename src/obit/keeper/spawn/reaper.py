"""A subreaper and the processes beneath it.

Every orphan of the tree becomes the subreaper's child, so a subreaper with no children has an
empty tree, whatever its processes did with fork and setsid.
"""

import os
import signal
from collections.abc import Callable
from resource import struct_rusage
from typing import NamedTuple, Protocol

from obit.linux import pidfd, procfs
from obit.linux.spawn import Call, LaunchError, SpawnPlan, spawn
from obit.model.record import Record
from obit.model.status import Exit

# A job can make zombies as fast as they are reaped, and the loop has a deadline to keep.
_REAPS_PER_TURN = 512
_MOST_BAD_ENDS = 256  # of one attempt that are told of, since each costs a read of /proc


class BadEnd(Record):
    """A child that a subreaper has reaped, and that did not exit 0."""

    reaper: int
    pid: int
    command: str
    exit: Exit
    peak: int  # the most memory that it, or any child that it reaped, had resident
    orphan: bool  # no `Child` has been told of it


class Child(Protocol):
    """Is told what becomes of one spawned process."""

    def started(self, pid: int) -> None: ...
    def not_started(self, error: LaunchError) -> None: ...
    def ended(self, exit: Exit) -> None: ...


class Reaper:
    """`on_reaped` is called after processes have ended, with whether the tree is now empty."""

    pid: int  # of the subreaper
    on_reaped: Callable[[bool], object] | None = None

    def spawn(
        self, plan: SpawnPlan, fds: dict[int, int], child: Child, call: Call | None = None
    ) -> None:
        """Start `plan`, laid over the job's. `child` may be told before this returns.

        The descriptors become the reaper's. Only the keeper's own reaper can take a `call`.
        """
        raise NotImplementedError

    def roots(self) -> list[int]:
        """The subreaper's children that are the job's."""
        raise NotImplementedError


class HelperRole(NamedTuple):
    outlasts_job: bool  # it is still needed when the job's last process has gone
    reaps_job: bool  # the job's processes are beneath it, so their usage comes with its own


class OwnReaper(Reaper):
    """This process is the subreaper. Call `reap` at each SIGCHLD."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self.base_plan = SpawnPlan()  # what every process of the job is started with
        self.exits: dict[int, Callable[[Exit], object]] = {}
        self.helpers: dict[int, HelperRole] = {}  # children that are obit's own, and not the job's
        self.listeners: list[Callable[[bool], object]] = []
        self.on_suspend: Callable[[int, int], object] | None = None  # a pid and its signal
        self.on_bad_end: Callable[[BadEnd], object] | None = None
        self.reset_usage()

    def reset_usage(self) -> None:
        self.cpu = 0.0
        self.largest = 0  # the most memory that one reaped process ever had resident
        self.kills = 0  # how many ended as a process does that was sent SIGKILL
        self._bad_ends = 0

    def spawn(
        self, plan: SpawnPlan, fds: dict[int, int], child: Child, call: Call | None = None
    ) -> None:
        try:
            pid = spawn(plan.over(self.base_plan), fds, call)
        except LaunchError as error:
            child.not_started(error)
        else:
            self.exits[pid] = child.ended
            child.started(pid)
        finally:
            for fd in set(fds.values()):
                os.close(fd)

    def adopt_helper(
        self,
        pid: int,
        on_exit: Callable[[Exit], object],
        *,
        outlasts_job: bool = False,
        reaps_job: bool = False,
    ) -> None:
        self.helpers[pid] = HelperRole(outlasts_job, reaps_job)
        self.exits[pid] = on_exit

    def roots(self) -> list[int]:
        return [pid for pid in procfs.children(self.pid) if pid not in self.helpers]

    def reap(self) -> None:
        childless = self._reap_all()
        if self.on_reaped or self.listeners:
            empty = childless or (bool(self.helpers) and not self.roots())
            for listener in (self.on_reaped, *self.listeners):
                if listener:
                    listener(empty)

    def _reap_all(self) -> bool:
        """Returns whether this process has no child left."""
        pauses = os.WSTOPPED | os.WCONTINUED if self.on_suspend or self.helpers else 0
        for _ in range(_REAPS_PER_TURN):
            try:
                if not (self.exits or pauses or self._tells_of_bad_ends):  # one call will do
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
            if info.si_code in (os.CLD_EXITED, os.CLD_KILLED, os.CLD_DUMPED):
                self._reap_one(info.si_pid, info.si_code, info.si_status)
            else:
                self._paused(info.si_pid, info.si_status, pauses)
        signal.raise_signal(signal.SIGCHLD)  # which brings the loop back here
        return False

    @property
    def _tells_of_bad_ends(self) -> bool:
        return self.on_bad_end is not None and self._bad_ends < _MOST_BAD_ENDS

    def _paused(self, pid: int, number: int, pauses: int) -> None:
        """A child has been suspended or continued."""
        try:
            os.waitid(os.P_PID, pid, pauses | os.WNOHANG)
        except ChildProcessError:  # it has ended since
            return
        if pid in self.helpers:
            # A suspended helper would hold up the job's output, its statuses or its end.
            if number == signal.SIGSTOP and (helper := procfs.read(pid)):
                pidfd.send(*helper.identity, signal.SIGCONT)
        elif self.on_suspend:
            self.on_suspend(pid, number)

    def _reap_one(self, pid: int, how: int, status: int) -> None:
        # The status is passed on before the reaping, so that it outlives our own death.
        if on_exit := self.exits.pop(pid, None):
            on_exit(Exit.of_child(how, status))
        role = self.helpers.get(pid)
        command = _command_of(pid) if status and not role and self._tells_of_bad_ends else None
        _, wait_status, usage = os.wait4(pid, 0)
        self.helpers.pop(pid, None)
        if command and self.on_bad_end:
            self._bad_ends += 1
            end = BadEnd(
                reaper=self.pid,
                pid=pid,
                command=command,
                exit=Exit.of_child(how, status),
                peak=usage.ru_maxrss * 1024,
                orphan=on_exit is None,
            )
            self.on_bad_end(end)
        if role is None or role.reaps_job:
            self._count(wait_status, usage)

    def _count(self, wait_status: int, usage: struct_rusage) -> None:
        self.cpu += usage.ru_utime + usage.ru_stime
        self.largest = max(self.largest, usage.ru_maxrss * 1024)
        code = os.waitstatus_to_exitcode(wait_status)
        self.kills += code in (-signal.SIGKILL, 128 + signal.SIGKILL)


def _command_of(zombie: int) -> str | None:
    try:
        process = procfs.read(zombie)
    except OSError:  # descriptors have run out, and the reaping must go on
        return None
    return process.command if process else None
