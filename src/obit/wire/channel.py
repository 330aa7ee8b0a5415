"""JSON lines over a Unix stream socket, with descriptors. A slow peer never blocks the loop."""

import os
import socket
from collections.abc import Callable, Sequence

from obit.model.record import Data, Record
from obit.wire.codec import line
from obit.wire.lines import LineReader
from obit.wire.loop import Loop
from obit.wire.sockets import rights

MAX_MESSAGE = 8 << 20
MAX_BACKLOG = 64 << 20
MAX_DESCRIPTORS = 32


class Refusal(Record):
    """A channel's last message to a peer that does not keep to JSON lines."""

    error: str


class Channel:
    """A message that comes with descriptors counts them in "fds"; `take_fds` hands them over.

    The channel closes, and calls `on_close` once, when the peer does, or sends what is not a JSON
    object or is too long, or falls too far behind in reading.
    """

    def __init__(
        self,
        loop: Loop,
        sock: socket.socket,
        on_message: Callable[[Data], object],
        on_close: Callable[[], object] = lambda: None,
        max_message: int = MAX_MESSAGE,
    ) -> None:
        self.socket, self.on_message, self.on_close = sock, on_message, on_close
        self.closed = False
        self._loop, self._max_message = loop, max_message
        self._reader = LineReader()
        self._fds: list[int] = []
        self._outgoing: list[tuple[bytes | memoryview, Sequence[int]]] = []
        self._held: list[bytes] = []
        self._held_fds: list[int] = []
        self._backlog = 0
        self._finishing = False
        sock.setblocking(False)
        loop.add_reader(sock.fileno(), self.receive)

    def send(self, message: Record, fds: Sequence[int] = ()) -> None:
        """The descriptors become the channel's, which closes them once they are sent."""
        self._hold(message, fds)
        self._send_held()

    def send_line(self, encoded: bytes) -> None:
        """For a message that is JSON already."""
        self._held.append(encoded)
        self._send_held()

    def send_soon(self, message: Record, fds: Sequence[int] = ()) -> None:
        """Send with the next message, or at the end of the loop's turn, so the peer wakes once."""
        if not self._held:
            self._loop.call_at(0, self._send_held)
        self._hold(message, fds)

    def _hold(self, message: Record, fds: Sequence[int]) -> None:
        if fds:
            if len(self._held_fds) + len(fds) > MAX_DESCRIPTORS:
                self._send_held()
            self._held_fds += fds
        self._held.append(line({**vars(message), "fds": len(fds)} if fds else vars(message)))

    def _send_held(self) -> None:
        if not self._held:
            return
        data, fds = b"".join(self._held), self._held_fds
        self._held, self._held_fds = [], []
        self._outgoing.append((data, fds))
        self._backlog += len(data)
        if self.closed or self._backlog > MAX_BACKLOG + len(data):
            self._drop_outgoing()
            self.close()
        elif len(self._outgoing) == 1:
            self._flush()

    @property
    def is_flushed(self) -> bool:
        """True if all that was sent is in the kernel's hands, and so outlives this process."""
        return not (self.closed or self._outgoing or self._held)

    def take_fds(self, message: Data) -> list[int]:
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
                sent = self.socket.sendmsg([data], rights(fds), socket.MSG_NOSIGNAL)
                self._backlog -= sent
                self._outgoing[:1] = [(memoryview(data)[sent:], ())] if sent < len(data) else []
                for fd in fds:
                    os.close(fd)
            if self._finishing:
                self.socket.shutdown(socket.SHUT_WR)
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
                65536, socket.CMSG_SPACE(4 * MAX_DESCRIPTORS), socket.MSG_CMSG_CLOEXEC
            )
        except BlockingIOError:  # another caller took it first
            return False
        except OSError:  # the peer died with some of ours unread
            data, extras = b"", []
        for _, _, packed in extras:
            self._fds.extend(memoryview(packed).cast("i"))
        for message in self._reader.feed(data):
            self._deliver(message)
        if too_long := self._reader.unfinished > self._max_message:
            self.send(Refusal(error=f"a line is longer than {self._max_message} bytes"))
        if not data or too_long or len(self._fds) > MAX_DESCRIPTORS:
            self.close()
        return bool(data)

    def _deliver(self, message: Data | None) -> None:
        if self.closed:
            return
        if message is None:
            self.send(Refusal(error="each line must be one JSON object"))
            self.close()
        else:
            self.on_message(message)
