"""A subreaper for one step, so that an orphan can be traced to its step.

Only a job whose steps run side by side has these, or one with a terminal of its own. Each is a fork
of the keeper, named obit-warden, that spawns and reaps and decides nothing. It takes another run
when its tree is empty.

With a terminal, it leads that terminal's session. If the job's leader did, its end would be a
SIGHUP for the processes that are still saving.
"""

import os
import resource
import signal
import socket

from obit.keeper.spawn.reaper import BadEnd, Child, OwnReaper, Reaper
from obit.linux import procfs, sessions
from obit.linux.libc import become_subreaper, name_process
from obit.linux.signalfd import SignalFd
from obit.linux.spawn import Call, LaunchError, SpawnPlan, close_private_descriptors, fork
from obit.model.record import Data, Record, Tagged
from obit.model.status import Exit
from obit.wire.channel import Channel
from obit.wire.loop import Loop


class _Order(Record):
    """From the keeper: start a process."""

    plan: SpawnPlan
    targets: tuple[int, ...]  # the process's descriptors,
    sources: tuple[int, ...]  # and for each, its place among those that come with the order


class _News(Tagged, key="news"):
    """To the keeper."""


class _Started(_News, tag="started"):
    pid: int


class _NotStarted(_News, tag="not-started"):
    error: str
    status: int


class _Ended(_News, tag="ended"):
    pid: int
    exit: Exit


class _EndedBadly(_News, tag="ended-badly"):
    end: BadEnd


class _Reaped(_News, tag="reaped"):
    empty: bool
    largest: int


class StepReaper(Reaper):
    """The keeper's end. If the other is killed, the keeper inherits its tree and carries on."""

    def __init__(
        self, loop: Loop, own: OwnReaper, limit: tuple[int, int], terminal: int | None
    ) -> None:
        ours, theirs = socket.socketpair()
        if (pid := fork()) == 0:
            try:
                if terminal is not None:
                    sessions.lead(terminal)
                close_private_descriptors(keep=theirs.fileno())
                _Service(theirs, own.base_plan, limit).run()
                if terminal is not None:
                    sessions.spare_foreground()
            finally:
                os._exit(0)
        theirs.close()
        self.pid, self.dead, self._own = pid, False, own
        self.has_terminal = terminal is not None
        self.channel = Channel(loop, ours, self._hear)
        self._asked: list[Child] = []
        self._children: dict[int, Child] = {}
        own.adopt_helper(pid, self._died, reaps_job=True)

    def spawn(
        self, plan: SpawnPlan, fds: dict[int, int], child: Child, call: Call | None = None
    ) -> None:
        if self.dead:
            self._own.spawn(plan, fds, child)
            return
        self._asked.append(child)
        sent = list(set(fds.values()))
        sources = tuple(map(sent.index, fds.values()))
        self.channel.send(_Order(plan=plan, targets=tuple(fds), sources=sources), sent)

    def roots(self) -> list[int]:
        return self._own.roots() if self.dead else procfs.children(self.pid)

    def _hear(self, data: Data) -> None:
        match _News.from_data(data):
            case _Started(pid=pid):
                child = self._children[pid] = self._asked.pop(0)
                child.started(pid)
            case _NotStarted(error=error, status=status):
                self._asked.pop(0).not_started(LaunchError(error, status))
            case _Ended(pid=pid, exit=exit):
                self._children.pop(pid).ended(exit)
            case _EndedBadly(end=end) if self._own.on_bad_end:
                self._own.on_bad_end(end)
            case _Reaped(empty=empty, largest=largest) if self.on_reaped:
                self._own.largest = max(self._own.largest, largest)
                self.on_reaped(empty and not self._asked)

    def _died(self, _: Exit) -> None:
        while self.channel.receive():
            pass
        self.dead = True
        if self.on_reaped is None:
            return
        ours = self._own.roots()
        for pid, child in self._children.items():
            if pid in ours:
                self._own.exits[pid] = child.ended
            else:
                child.ended(Exit())
        while self._asked:
            self._asked.pop().not_started(LaunchError("its reaper was killed as it started"))
        self._own.listeners.append(lambda empty: self.on_reaped and self.on_reaped(empty))


class StepReapers:
    """Those of one attempt."""

    def __init__(self, loop: Loop, own: OwnReaper) -> None:
        self._loop, self._own = loop, own
        self._all: list[StepReaper] = []
        self._idle: list[StepReaper] = []
        # The keeper has a socket for each. The job keeps the limit that it was given.
        self._limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (self._limit[1], self._limit[1]))

    def take(self, terminal: int | None) -> StepReaper:
        """`terminal` is to be the run's controlling terminal. Raises LaunchError."""
        while self._idle and terminal is None:
            if not (reaper := self._idle.pop()).dead:
                return reaper
        try:
            self._all.append(StepReaper(self._loop, self._own, self._limit, terminal))
        except OSError as error:  # a limit on processes or descriptors
            raise LaunchError(f"cannot start another step: {error.strerror}") from None
        return self._all[-1]

    def give_back(self, reaper: Reaper) -> None:
        if isinstance(reaper, StepReaper) and reaper.has_terminal:
            reaper.channel.close()
        elif isinstance(reaper, StepReaper):
            self._idle.append(reaper)

    def dismiss(self) -> None:
        for reaper in self._all:
            reaper.channel.close()
        resource.setrlimit(resource.RLIMIT_NOFILE, self._limit)


class _Service:
    """The fork's end. It exits when the keeper does, so that its tree goes to the rescuer."""

    def __init__(self, sock: socket.socket, base_plan: SpawnPlan, limit: tuple[int, int]) -> None:
        become_subreaper()
        name_process("obit-warden")
        self._loop = Loop()
        self._signals = SignalFd([signal.SIGCHLD])
        self._channel = Channel(self._loop, sock, self._spawn)
        self._reaper = OwnReaper()
        self._reaper.base_plan = base_plan
        self._reaper.on_reaped = self._reaped
        self._reaper.on_bad_end = lambda end: self._channel.send(_EndedBadly(end=end))
        resource.setrlimit(resource.RLIMIT_NOFILE, limit)

    def run(self) -> None:
        self._loop.add_reader(self._signals.fd, self._reap)
        self._loop.run_until(lambda: self._channel.closed)

    def _reap(self) -> None:
        self._signals.take()
        self._reaper.reap()

    def _reaped(self, empty: bool) -> None:
        self._channel.send(_Reaped(empty=empty, largest=self._reaper.largest))

    def _spawn(self, data: Data) -> None:
        order, received = _Order.from_data(data), self._channel.take_fds(data)
        fds = dict(zip(order.targets, map(received.__getitem__, order.sources), strict=True))
        self._reaper.spawn(order.plan, fds, _Reporter(self._channel))
        if not self._reaper.exits:  # a task that could not start may leave the tree empty
            self._reaper.reap()


class _Reporter:
    """Tells the keeper what becomes of one process."""

    def __init__(self, channel: Channel) -> None:
        self._send = channel.send

    def started(self, pid: int) -> None:
        self._pid = pid
        self._send(_Started(pid=pid))

    def not_started(self, error: LaunchError) -> None:
        self._send(_NotStarted(error=str(error), status=error.status))

    def ended(self, exit: Exit) -> None:
        self._send(_Ended(pid=self._pid, exit=exit))
