"""The processes of a job that the keeper knows of, with a pidfd for each that is not its child.

The kernel tells only a parent of an end. But from Linux 6.15, a pidfd that was opened in time keeps
the status of a process that another has reaped. Before that, only a zombie's can be read.

Nothing here sends a signal, so a mistaken pid could cost no more than a mistaken cause.
"""

from __future__ import annotations

import os
import resource
import select
import signal
from collections.abc import Callable, Iterator, Mapping
from math import inf
from time import monotonic

from obit.keeper.log import Log
from obit.keeper.stop.census import birth_clock
from obit.linux import pidfd, procfs
from obit.linux.libc import mask_of, pidfd_open
from obit.model.evidence import ProcessEnd
from obit.model.process import Process
from obit.model.status import Exit
from obit.model.text import storable
from obit.wire.loop import Loop

_MOST_PIDFDS = 4096
_REUSED_AFTER = 5.0  # seconds within which a pid is taken to be the same process's
_RANK_VARIABLES = ("RANK", "PMI_RANK", "OMPI_COMM_WORLD_RANK")
_IGNORED_IN_BACKGROUND = mask_of([signal.SIGINT, signal.SIGQUIT])

# For each running step, its subreaper's pid and a function that lists that one's children.
Roots = Mapping[str, tuple[int, Callable[[], list[int]]]]


class Member:
    """A process of the job, as it was when it was last read."""

    command = ""
    argv: tuple[str, ...] = ()
    ppid: int | None = None
    parent: tuple[str, tuple[str, ...]] = ("", ())  # its command and arguments
    born: float | None = None
    background = leader = signalled = has_forked = False
    memory = 0
    due = 0.0  # when it is next to be read, since an exec changes its name without a sign
    fd: int | None = None
    root: Member | None = None  # the leader, task or orphan from which it descends

    def __init__(self, pid: int, step: str | None = None, rank: int | None = None) -> None:
        self.pid, self.step, self.rank = pid, step, rank

    def child(self, pid: int) -> Member:
        self.has_forked, child = True, Member(pid, self.step, self.rank)
        child.root, child.parent = self.root or self, (self.command, self.argv)
        return child

    def rename(self, command: str) -> None:
        if command != self.command:
            self.command, self.argv = command, ()

    def end(self, exit: Exit, at: float) -> ProcessEnd:
        return ProcessEnd(
            pid=self.pid,
            ppid=self.ppid,
            command=storable(self.command),
            at=at,
            exit=exit,
            argv=self.argv,
            born=self.born,
            parent=self.parent[0],
            background=self.background,
            leader=self.leader,
            step=self.step,
            rank=self.rank,
        )


class Members:
    """`on_ends` is called when `ended` has something to give."""

    def __init__(self, loop: Loop, log: Log, on_ends: Callable[[], object]) -> None:
        self._loop, self._log, self._on_ends = loop, log, on_ends
        self.by_pid: dict[int, Member] = {}
        self._gone: dict[int, float] = {}  # the last to have ended, and when
        self.changed_at = 0.0  # when one last began or ended
        self._by_fd: dict[int, Member] = {}
        self._epoll: select.epoll | None = None
        self._last_pid = b""

    def add(self, member: Member) -> None:
        if known := self.by_pid.get(member.pid):  # a look came before a StepReaper's word
            self._release(known)
        self.by_pid[member.pid], self.changed_at = member, monotonic()

    def remove(self, member: Member) -> None:
        self._release(member)
        self._gone[member.pid] = self.changed_at = monotonic()
        if len(self._gone) > _MOST_PIDFDS:
            del self._gone[next(iter(self._gone))]
        if parent := self.by_pid.get(member.ppid or 0):
            parent.due = 0.0  # a shell may exec its next command

    def has_just_ended(self, pid: int) -> bool:
        """A pidfd, a subreaper and the tracer may each tell of one end."""
        return pid not in self.by_pid and monotonic() < self._gone.get(pid, -inf) + _REUSED_AFTER

    def ended(self) -> list[Member]:
        """Those whose pidfds say that they have ended."""
        ready = self._epoll.poll(0, _MOST_PIDFDS) if self._epoll else ()
        return [self._by_fd[fd] for fd, _ in ready]

    def exit_of(self, member: Member) -> Exit:
        """Of one that `ended` gave. Unknown if it has been reaped, and the kernel kept nothing."""
        assert member.fd is not None
        if (status := pidfd.reaped_status(member.fd)) is None:
            try:
                zombie, status = procfs.read(member.pid), procfs.zombie_status(member.pid)
            except OSError:  # descriptors have run out
                zombie = None
            if zombie:
                member.rename(zombie.command)
        if status is None:  # it was reaped just now
            status = pidfd.reaped_status(member.fd)
        return Exit() if status is None else Exit.of_status(status)

    def pause(self) -> None:
        if self._epoll:
            self._loop.remove_reader(self._epoll.fileno())

    def close(self) -> None:
        self.pause()
        while self._by_fd:
            os.close(self._by_fd.popitem()[0])
        if self._epoll:
            self._epoll.close()
        self._epoll = None

    def look(self, roots: Roots, measure: bool) -> Iterator[None]:
        """Find new processes, pausing after each piece of work. Raises OSError.

        With `measure`, the memory of each is read.
        """
        last_pid, queue, now = procfs.last_pid(), list(self.by_pid.values()), monotonic()
        list_children = procfs.child_lister() if last_pid != self._last_pid else None
        for step, (reaper, list_roots) in roots.items() if list_children else ():
            yield from self._adopt(Member(reaper, step), list_roots(), queue, orphans=True)
        for member in queue:
            if self.by_pid.get(member.pid) is member:
                if (measure or member.due <= now) and (process := procfs.read(member.pid)):
                    self._update(member, process)
                if list_children:
                    yield from self._adopt(member, list_children(member.pid, 0), queue)
                yield
        self._last_pid = last_pid

    def _adopt(
        self, parent: Member, pids: list[int], queue: list[Member], orphans: bool = False
    ) -> Iterator[None]:
        for pid in pids:
            if pid in self.by_pid or (fd := self._open(pid)) is None:
                continue
            member = Member(pid, parent.step) if orphans else parent.child(pid)
            member.fd, self._by_fd[fd], self.by_pid[pid] = fd, member, member
            process = procfs.read(pid)
            # A zombie that its parent is slow to reap is found again and again.
            if process and process.ppid == parent.pid and (process.alive or pid not in self._gone):
                member.born, self.changed_at = birth_clock(self._log)(process), monotonic()
                self._update(member, process)
                queue.append(member)
            else:
                self._release(member)
            yield

    def _open(self, pid: int) -> int | None:
        """A quarter of the keeper's descriptors may be pidfds."""
        soft_limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        if len(self._by_fd) >= min(soft_limit // 4, _MOST_PIDFDS):
            return None
        if self._epoll is None:
            self._epoll = select.epoll()
            self._loop.add_reader(self._epoll.fileno(), self._on_ends)
        try:
            fd = pidfd_open(pid)
        except OSError:  # it has been reaped, or a sandbox has no pidfds
            return None
        self._epoll.register(fd, select.EPOLLIN)
        return fd

    def _release(self, member: Member) -> None:
        self.by_pid.pop(member.pid, None)
        if (fd := member.fd) is not None and self._epoll:
            self._epoll.unregister(fd)
            os.close(fd)
            del self._by_fd[fd]
            member.fd = None

    def _update(self, member: Member, process: Process) -> None:
        member.ppid, member.memory = process.ppid, process.rss or member.memory
        member.background = is_background(process)
        now = monotonic()
        if process.command != member.command or member.due <= now:
            member.rename(process.command)
            if (argv := procfs.arguments(member.pid)) and argv != member.argv:
                member.argv = argv
                if member.rank is None and not member.leader:
                    member.rank = rank_of(member.pid, process.ppid)
            member.due = now + ((self._log.at() or 0) - (member.born or 0)) / 2


def is_background(process: Process) -> bool:
    """True if it was started as a script starts a command that ends in `&`."""
    return process.ignored & _IGNORED_IN_BACKGROUND == _IGNORED_IN_BACKGROUND


def rank_of(pid: int, ppid: int) -> int | None:
    """The rank that another launcher, such as torchrun, has given a child of its own."""
    rank = _rank_in_environment(pid)
    return None if rank is None or rank == _rank_in_environment(ppid) else rank


def _rank_in_environment(pid: int) -> int | None:
    environment = b"\0" + procfs.contents(procfs.folder(pid) + "/environ", limit=1 << 18)
    for name in _RANK_VARIABLES:
        value = environment.partition(f"\0{name}=".encode())[2][:8].partition(b"\0")[0]
        if value.isdigit():
            return int(value)
    return None
