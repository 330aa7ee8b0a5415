"""Unix stream sockets: their names, their peers, and a blocking connection."""

import socket
import sys
from collections import deque
from collections.abc import Sequence

from obit.model.errors import ObitError
from obit.model.record import Data
from obit.wire.lines import LineReader


def socket_address(address: str) -> str:
    """An abstract socket's name is written with "@" for its leading NUL."""
    return "\0" + address[1:] if address.startswith("@") else address


def peer_of(sock: socket.socket) -> tuple[int, int]:
    """The pid and uid of the other end."""
    credentials = memoryview(sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    pid, uid, _ = credentials.cast("I")
    return pid, uid


def rights(fds: Sequence[int]) -> list[tuple[int, int, bytes]]:
    """The ancillary data with which `sendmsg` passes descriptors."""
    packed = b"".join(fd.to_bytes(4, sys.byteorder) for fd in fds)
    return [(socket.SOL_SOCKET, socket.SCM_RIGHTS, packed)] if fds else []


class Connection:
    """JSON lines over a socket that blocks. channel.py is the same for a process with a loop."""

    def __init__(self, sock: socket.socket) -> None:
        self.socket = sock
        self._reader = LineReader()
        self._unread: deque[Data | None] = deque()

    def send(self, line: bytes, fds: Sequence[int] = ()) -> None:
        """Raises OSError. The descriptors stay the caller's."""
        sent = self.socket.sendmsg([line], rights(fds), socket.MSG_NOSIGNAL)
        if sent < len(line):
            self.socket.sendall(line[sent:], socket.MSG_NOSIGNAL)

    def receive(self) -> Data | None:
        """None once the peer has gone. Raises TimeoutError if the socket has a timeout."""
        while not self._unread:
            try:
                data = self.socket.recv(1 << 16)
            except ConnectionError:  # it exited with a request unread
                data = b""
            if not data:
                return None
            self._unread.extend(self._reader.feed(data))
        if (message := self._unread.popleft()) is None:
            raise ObitError("the other end of a socket sent a line that is not a JSON object")
        return message
