"""The socket on which a job announces that it is ready. See sd_notify(3)."""

from __future__ import annotations

import os
import socket
from collections.abc import Callable

from obit.wire.loop import Loop
from obit.wire.sockets import socket_address


class NotifySocket:
    """Descriptors that come with a message are dropped, which answers systemd-notify's barrier."""

    def __init__(self, loop: Loop, on_assignment: Callable[[str, str], object]) -> None:
        self._loop, self._on_assignment = loop, on_assignment
        self.address = f"@obit-notify-{os.urandom(8).hex()}"
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        self._socket.bind(socket_address(self.address))
        loop.add_reader(self._socket.fileno(), self._receive)

    def close(self) -> None:
        self._loop.remove_reader(self._socket.fileno())
        self._socket.close()

    def _receive(self) -> None:
        data, extras, _, _ = self._socket.recvmsg(4096, socket.CMSG_LEN(12))
        # Anyone can write to an abstract socket. Only root's jobs can become another user.
        if os.getuid() in (0, memoryview(extras[0][2]).cast("I")[1]):
            for line in data.decode(errors="replace").splitlines():
                name, _, value = line.partition("=")
                self._on_assignment(name, value)
