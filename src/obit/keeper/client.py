"""A blocking client of a keeper's control socket."""

from __future__ import annotations

import os
import socket
from collections import deque
from collections.abc import Sequence
from typing import Self

from obit.keeper.protocol import VERSION, Notice, R, Request, Watch
from obit.model.errors import ObitError
from obit.model.events import Event, decode_event
from obit.model.record import Data
from obit.wire.codec import line
from obit.wire.sockets import Connection, peer_of, socket_address


class KeeperGone(ObitError):
    """No keeper answers at this address."""


def connect(address: str) -> socket.socket:
    """Raises KeeperGone."""
    sock = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
    try:
        sock.connect(socket_address(address))
        # Once a keeper has gone, anyone may bind its name.
        if os.geteuid() not in (0, peer_of(sock)[1]):
            raise PermissionError
    except OSError:
        sock.close()
        raise KeeperGone("the job's keeper does not answer") from None
    return sock


class KeeperClient:
    """For one thread at a time. Lines that answer no request are kept for `receive`."""

    def __init__(self, address: str | socket.socket, timeout: float | None = None) -> None:
        self.socket = connect(address) if isinstance(address, str) else address
        self.socket.settimeout(timeout)
        self._connection = Connection(self.socket)
        self._unasked: deque[Data] = deque()
        self._sequence = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.socket.close()

    def request(self, request: Request[R], fds: Sequence[int] = ()) -> R:
        """Raises KeeperGone, or ObitError with the keeper's refusal."""
        self._sequence += 1
        try:
            sent = request.replace(v=VERSION, seq=self._sequence, fds=len(fds))
            self._connection.send(line(sent), fds)
        except OSError:
            raise KeeperGone("the job's keeper has gone") from None
        while (reply := self._read()).get("seq") != self._sequence:
            self._unasked.append(reply)
        if "error" in reply:
            raise ObitError(reply["error"])
        return request.reply_type().from_data(reply)

    def receive(self) -> Event | Notice:
        """The next event or notice. Raises KeeperGone, or TimeoutError."""
        data = self._unasked.popleft() if self._unasked else self._read()
        return Notice.from_data(data) if "notice" in data else decode_event(data)

    def pending(self) -> list[Event | Notice]:
        """Takes the events and notices that came before the last reply."""
        return [self.receive() for _ in range(len(self._unasked))]

    def events_so_far(self) -> list[Event]:
        """Asks for the journal. Later events then come by `receive`."""
        self.request(Watch())
        return [event for event in self.pending() if isinstance(event, Event)]

    def _read(self) -> Data:
        if (data := self._connection.receive()) is None:
            raise KeeperGone("the job's keeper has gone")
        return data
