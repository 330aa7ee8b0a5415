"""The keeper's end of one connection to its control socket."""

from __future__ import annotations

import socket
from collections.abc import Callable

from obit.model.record import Data
from obit.wire.channel import Channel
from obit.wire.loop import Loop
from obit.wire.sockets import peer_of


class Peer:
    def __init__(
        self, loop: Loop, sock: socket.socket, on_request: Callable[[Peer, Data], object]
    ) -> None:
        self.pid = peer_of(sock)[0]
        self.on_close: list[Callable[[], object]] = []
        self.channel = Channel(loop, sock, lambda data: on_request(self, data), self._closed)

    def _closed(self) -> None:
        for callback in self.on_close:
            callback()
