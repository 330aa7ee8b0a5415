"""The output helper: a process that copies a job's output, so that the keeper never waits on it.

It is started with obit's own standard output and error, every signal blocked, and a Unix stream
socket on descriptor 3 that carries the messages of protocol.py.

It exits once the keeper has shut down its side or died, every stream has ended, and all is written.
"""

from __future__ import annotations

import os
import resource
import select
import signal
import socket

from obit.keeper.output.protocol import (
    AskExcerpts,
    AskIdle,
    Excerpts,
    Idle,
    Message,
    Route,
    Trouble,
)
from obit.keeper.output.relay import Relay
from obit.linux.streams import reserve_standard_descriptors, say
from obit.model.record import Data
from obit.wire.channel import Channel
from obit.wire.codec import line
from obit.wire.loop import Loop

_KEEPER = 3
_SPARE_DESCRIPTORS = 24


class _Helper:
    def __init__(self) -> None:
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        self._capacity = most - _SPARE_DESCRIPTORS
        self._loop = Loop()
        self._relay = Relay(self._tell)
        self._loop.add_reader(self._relay.fd, self._relay.pump)
        # The channel closes its socket when the keeper stops sending, and notes may come later.
        self._channel = Channel(self._loop, socket.socket(fileno=os.dup(_KEEPER)), self._obey)
        self._resizes, announce = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._loop.add_reader(self._resizes, self._resize)
        signal.signal(signal.SIGWINCH, lambda *_: None)
        signal.set_wakeup_fd(announce, warn_on_full_buffer=False)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGWINCH])

    def run(self) -> None:
        self._loop.run_until(lambda: self._channel.closed and self._relay.is_finished())

    def _obey(self, data: Data) -> None:
        message = Message.from_data(data)
        if isinstance(message, AskIdle):
            self._channel.send(Idle(seq=message.seq, idle=self._relay.idle()))
        elif isinstance(message, AskExcerpts):
            if message.catch_up:
                self._relay.pump()
            self._channel.send(Excerpts(excerpts=tuple(self._relay.tails.excerpts(message.steps))))
        elif isinstance(message, Route):
            for fd in self._channel.take_fds(data):
                self._relay.add(fd, message)
            # The kernel would drop a descriptor that came while there was no room for it.
            while self._relay.descriptors() >= self._capacity:
                select.select([self._relay.fd], [], [])
                self._relay.pump()

    def _resize(self) -> None:
        os.read(self._resizes, 4096)
        self._relay.copy_window_sizes()

    def _tell(self, message: Message) -> None:
        if not self._channel.closed:
            self._channel.send(message)
            return
        try:
            os.write(_KEEPER, line(message))
        except OSError:  # the keeper has died, or no longer listens
            if isinstance(message, Trouble):
                say(message.message)


def main() -> None:
    reserve_standard_descriptors()
    _Helper().run()
    os._exit(0)
