"""JSON lines over a Unix stream socket, with descriptors. A slow peer never blocks the loop."""

from __future__ import annotations

import _socket
import os
import sys

from obit.model.codec import dumps, loads

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from obit.keeper.loop import Loop

    Message = dict[str, Any]

MAX_MESSAGE = 8 << 20
MAX_BACKLOG = 64 << 20
MAX_DESCRIPTORS = 32


def rights(fds: Sequence[int]) -> list[tuple[int, int, bytes]]:
    """The ancillary data with which `sendmsg` passes descriptors."""
    packed = b"".join(fd.to_bytes(4, sys.byteorder) for fd in fds)
    return [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, packed)] if fds else []


def socket_address(address: str) -> str:
    """An abstract socket's name is written with "@" for its leading NUL."""
    return "\0" + address[1:] if address.startswith("@") else address


def peer_of(sock: _socket.socket) -> tuple[int, int]:
    """The pid and uid of the other end."""
    credentials = memoryview(sock.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12))
    pid, uid, _ = credentials.cast("I")
    return pid, uid


class Channel:
    """A message that comes with descriptors counts them in "fds"; `take_fds` hands them over.

    The channel closes, and calls `on_close` once, when the peer does, or sends what is not a JSON
    object or is too long, or falls too far behind in reading.
    """

    def __init__(
        self,
        loop: Loop,
        sock: _socket.socket,
        on_message: Callable[[Message], object],
        on_close: Callable[[], object] = lambda: None,
        max_message: int = MAX_MESSAGE,
    ) -> None:
        self.socket, self.on_message, self.on_close = sock, on_message, on_close
        self.closed = False
        self._loop, self._max_message = loop, max_message
        self._partial = bytearray()
        self._fds: list[int] = []
        self._outgoing: list[tuple[bytes, Sequence[int]]] = []
        self._held: list[str] = []
        self._held_fds: list[int] = []
        self._backlog = 0
        self._finishing = False
        sock.setblocking(False)
        loop.add_reader(sock.fileno(), self.receive)

    def send(self, message: Message, fds: Sequence[int] = ()) -> None:
        """The descriptors become the channel's, which closes them once they are sent."""
        self._hold(message, fds)
        self._send_held()

    def send_soon(self, message: Message, fds: Sequence[int] = ()) -> None:
        """With the next message, or at the end of this turn: many then wake the peer once."""
        if not self._held:
            self._loop.call_at(0, self._send_held)
        self._hold(message, fds)

    def _hold(self, message: Message, fds: Sequence[int]) -> None:
        if fds:
            if len(self._held_fds) + len(fds) > MAX_DESCRIPTORS:
                self._send_held()
            self._held_fds += fds
        self._held.append(dumps({**message, "fds": len(fds)} if fds else message))

    def _send_held(self) -> None:
        if not self._held:
            return
        data, fds = ("\n".join(self._held) + "\n").encode(), self._held_fds
        self._held, self._held_fds = [], []
        self._outgoing.append((data, fds))
        self._backlog += len(data)
        if self.closed or self._backlog > MAX_BACKLOG + len(data):
            self._drop_outgoing()
            self.close()
        elif len(self._outgoing) == 1:
            self._flush()

    def take_fds(self, message: Message) -> list[int]:
        count = message.get("fds")
        count = max(count, 0) if isinstance(count, int) else 0
        taken, self._fds = self._fds[:count], self._fds[count:]
        return taken

    def finish(self) -> None:
        """Let the peer read the end of the stream, once all that is queued has gone."""
        self._send_held()
        self._finishing = True
        self._flush()

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._loop.remove_reader(self.socket.fileno())
            self.socket.close()
            self._drop_outgoing()
            while self._fds:
                os.close(self._fds.pop())
            self.on_close()

    def _drop_outgoing(self) -> None:
        for _, fds in self._outgoing:
            for fd in fds:
                os.close(fd)
        self._outgoing, self._backlog = [], 0

    def _flush(self) -> None:
        if self.closed:
            return
        try:
            while self._outgoing:
                data, fds = self._outgoing[0]
                sent = self.socket.sendmsg([data], rights(fds), _socket.MSG_NOSIGNAL)
                self._backlog -= sent
                self._outgoing[:1] = [(data[sent:], ())] if sent < len(data) else []
                for fd in fds:
                    os.close(fd)
            if self._finishing:
                self.socket.shutdown(_socket.SHUT_WR)
        except BlockingIOError:  # the peer is behind
            pass
        except (BrokenPipeError, ConnectionError):  # it has gone, but its last words may be unread
            self._drop_outgoing()
        except OSError:  # too many descriptors are in flight, until the peer takes some
            self._loop.set_writer(self.socket.fileno(), None)
            self._loop.call_later(0.01, self._flush)
            return
        self._loop.set_writer(self.socket.fileno(), self._flush if self._outgoing else None)

    def receive(self) -> bool:
        """Handle what has arrived. Returns whether there was anything."""
        if self.closed:
            return False
        try:
            data, extras, _, _ = self.socket.recvmsg(
                65536, _socket.CMSG_SPACE(4 * MAX_DESCRIPTORS), _socket.MSG_CMSG_CLOEXEC
            )
        except BlockingIOError:  # another caller took it first
            return False
        except OSError:  # the peer died with some of ours unread
            data, extras = b"", []
        for _, _, packed in extras:
            self._fds.extend(memoryview(packed).cast("i"))
        whole, newline, rest = data.rpartition(b"\n")
        lines = (bytes(self._partial) + whole).split(b"\n") if newline else []
        if newline:
            self._partial.clear()
        self._partial += rest
        for line in lines:
            self._deliver(line)
        if too_long := len(self._partial) > self._max_message:
            self.send({"error": f"a line is longer than {self._max_message} bytes"})
        if not data or too_long or len(self._fds) > MAX_DESCRIPTORS:
            self.close()
        return bool(data)

    def _deliver(self, line: bytes) -> None:
        if self.closed or not line.strip():
            return
        try:
            message = loads(line)
        except ValueError:
            message = None
        if isinstance(message, dict):
            self.on_message(message)
        else:
            self.send({"error": "each line must be one JSON object"})
            self.close()
