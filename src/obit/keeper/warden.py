"""A subreaper for one step, so that an orphan can be traced to its step.

Only a job whose steps run side by side has wardens. Each is a fork of the keeper that spawns and
reaps and decides nothing, and it takes another run when its tree is empty.
"""

from __future__ import annotations

import _socket
import os
import resource

from obit.keeper.channel import Channel
from obit.keeper.loop import Loop
from obit.keeper.nursery import Nursery, OwnNursery
from obit.linux import procfs
from obit.linux.libc import become_subreaper, name_process
from obit.linux.signalfd import SignalFd
from obit.linux.spawn import Launch, LaunchError, close_private_descriptors, fork
from obit.model.report import Exit
from obit.model.signals import signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from obit.keeper.channel import Message
    from obit.keeper.nursery import Child
    from obit.linux.spawn import Heritage


class Wardens:
    """The wardens of one attempt."""

    def __init__(self, loop: Loop, own: OwnNursery) -> None:
        self._loop, self._own = loop, own
        self._all: list[Warden] = []
        self._idle: list[Warden] = []
        # The keeper has a socket for each. The job keeps the limit that it was given.
        self._limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (self._limit[1], self._limit[1]))

    @property
    def pids(self) -> list[int]:
        return [warden.pid for warden in self._all if not warden.dead]

    def take(self) -> Warden:
        """Raises LaunchError."""
        while self._idle:
            if not (warden := self._idle.pop()).dead:
                return warden
        try:
            self._all.append(Warden(self._loop, self._own, self._limit))
        except OSError as error:  # a limit on processes or descriptors
            raise LaunchError(f"cannot start another step: {error.strerror}") from None
        return self._all[-1]

    def give_back(self, nursery: Nursery) -> None:
        if isinstance(nursery, Warden):
            self._idle.append(nursery)

    def dismiss(self) -> None:
        for warden in self._all:
            warden.channel.close()
        resource.setrlimit(resource.RLIMIT_NOFILE, self._limit)


class Warden(Nursery):
    """The keeper's end. If the warden is killed, the keeper inherits its tree and carries on."""

    def __init__(self, loop: Loop, own: OwnNursery, limit: tuple[int, int]) -> None:
        ours, theirs = _socket.socketpair()
        if (pid := fork()) == 0:
            try:
                close_private_descriptors(keep=theirs.fileno())
                _Service(theirs, own.heritage, limit).run()
            finally:
                os._exit(0)
        theirs.close()
        self.pid, self.dead, self._own = pid, False, own
        self.channel = Channel(loop, ours, self._hear)
        self._asked: list[Child] = []
        self._children: dict[int, Child] = {}
        own.spared.add(pid)
        own.exits[pid] = self._died

    def spawn(self, launch: Launch, fds: dict[int, int], child: Child) -> None:
        if self.dead:
            self._own.spawn(launch, fds, child)
            return
        self._asked.append(child)
        sent = list(set(fds.values()))
        places = [(target, sent.index(fd)) for target, fd in fds.items()]
        self.channel.send({"launch": launch, "places": places}, sent)

    def roots(self) -> list[int]:
        return self._own.roots() if self.dead else procfs.children(self.pid)

    def _hear(self, message: Message) -> None:
        if "started" in message:
            child = self._children[message["started"]] = self._asked.pop(0)
            child.started(message["started"])
        elif "error" in message:
            self._asked.pop(0).not_started(LaunchError(message["error"], message["status"]))
        elif "ended" in message:
            self._children.pop(message["ended"]).ended(Exit(**message["exit"]))
        elif self.on_reaped:
            self._own.largest = max(self._own.largest, message["largest"])
            self.on_reaped(message["empty"] and not self._asked)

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
            self._asked.pop().not_started(LaunchError("its warden was killed as it started"))
        self._own.listeners.append(lambda empty: self.on_reaped and self.on_reaped(empty))


class _Service:
    """The warden's end. It exits when the keeper does, so that its tree goes to the rescuer."""

    def __init__(self, sock: _socket.socket, heritage: Heritage, limit: tuple[int, int]) -> None:
        become_subreaper()
        name_process("obit-warden")
        self._loop = Loop()
        self._signals = SignalFd([signal.SIGCHLD])
        self._channel = Channel(self._loop, sock, self._spawn)
        self._nursery = OwnNursery()
        self._nursery.heritage = heritage
        self._nursery.on_reaped = self._reaped
        resource.setrlimit(resource.RLIMIT_NOFILE, limit)

    def run(self) -> None:
        self._loop.add_reader(self._signals.fd, self._reap)
        self._loop.run_until(lambda: self._channel.closed)

    def _reap(self) -> None:
        self._signals.take()
        self._nursery.reap()

    def _reaped(self, empty: bool) -> None:
        self._channel.send({"empty": empty, "largest": self._nursery.largest})

    def _spawn(self, message: Message) -> None:
        received = self._channel.take_fds(message)
        fds = {target: received[at] for target, at in message["places"]}
        self._nursery.spawn(Launch(**message["launch"]), fds, _Reporter(self._channel))
        if not self._nursery.exits:  # a task that could not start may leave the tree empty
            self._nursery.reap()


class _Reporter:
    def __init__(self, channel: Channel) -> None:
        self._send = channel.send

    def started(self, pid: int) -> None:
        self._pid = pid
        self._send({"started": pid})

    def not_started(self, error: LaunchError) -> None:
        self._send({"error": str(error), "status": error.status})

    def ended(self, exit: Exit) -> None:
        self._send({"ended": self._pid, "exit": exit})
