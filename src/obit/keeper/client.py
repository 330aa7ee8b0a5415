"""A blocking client of a keeper's control socket."""

from __future__ import annotations

import _socket
import os

from obit.keeper.channel import peer_of, rights, socket_address
from obit.keeper.control import VERSION
from obit.model.codec import dumps, loads
from obit.model.errors import ObitError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any, Self

    from obit.keeper.channel import Message


class KeeperGone(ObitError):
    """No keeper answers at this address."""


def connect(address: str) -> _socket.socket:
    """Raises KeeperGone."""
    sock = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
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

    def __init__(self, address: str | _socket.socket, timeout: float | None = None) -> None:
        self.socket = connect(address) if isinstance(address, str) else address
        self.socket.settimeout(timeout)
        self._lines: list[bytes] = []
        self._partial = b""
        self._unasked: list[Message] = []
        self._sequence = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.socket.close()

    def request(self, op: str, fds: Sequence[int] = (), **fields: Any) -> Message:
        """Raises KeeperGone, or ObitError with the keeper's refusal."""
        self._sequence += 1
        message = {"v": VERSION, "op": op, "seq": self._sequence, "fds": len(fds), **fields}
        data = (dumps(message) + "\n").encode()
        try:
            sent = self.socket.sendmsg([data], rights(fds), _socket.MSG_NOSIGNAL)
            if sent < len(data):
                self.socket.sendall(data[sent:], _socket.MSG_NOSIGNAL)
        except OSError:
            raise KeeperGone("the job's keeper has gone") from None
        while (reply := self._read()).get("seq") != self._sequence:
            self._unasked.append(reply)
        if "error" in reply:
            raise ObitError(reply["error"])
        return reply

    def receive(self) -> Message:
        """The next event or notice. Raises KeeperGone, or TimeoutError."""
        return self._unasked.pop(0) if self._unasked else self._read()

    def pending(self) -> list[Message]:
        """Takes the events that came before the last reply."""
        events, self._unasked = self._unasked, []
        return events

    def _read(self) -> Message:
        while not self._lines:
            try:
                data = self.socket.recv(65536)
            except ConnectionError:  # it exited with a request unread
                data = b""
            if not data:
                raise KeeperGone("the job's keeper has gone")
            *lines, self._partial = (self._partial + data).split(b"\n")
            self._lines = lines[::-1]
        message: Message = loads(self._lines.pop())
        return message
