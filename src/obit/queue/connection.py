"""A client's connection to the daemon: one request, and the lines that come back."""

from __future__ import annotations

import socket
import time
from collections.abc import Callable, Generator, Iterator
from typing import Any, TypeVar

from obit.model.errors import BadInput, ObitError
from obit.model.units import format_size
from obit.queue.protocol import MAX_REQUEST, VERSION
from obit.queue.unresponsive import DAEMON, PATIENCE, Unresponsive, keep_waiting, tell
from obit.wire import codec
from obit.wire.sockets import peer_of

Data = dict[str, Any]
T = TypeVar("T")


class DaemonGone(ObitError):
    """The daemon ended before it answered."""


class Connection:
    def __init__(
        self,
        sock: socket.socket,
        op: str,
        fields: Data,
        on_silence: Callable[[Unresponsive], None] = keep_waiting,
    ) -> None:
        """`on_silence` is told of a daemon that does not answer, and may raise."""
        self._sock, self._on_silence = sock, on_silence
        request = {"v": VERSION, "op": op, "troubles": True, **fields}
        self._line = (codec.dumps(request) + "\n").encode()
        self._heard = False

    def __iter__(self) -> Generator[Data]:
        try:
            if len(self._line) > MAX_REQUEST:
                limit = format_size(MAX_REQUEST)
                raise BadInput(f"the request is larger than the {limit} that the queue takes")
            self._sock.settimeout(PATIENCE)
            unsent = memoryview(self._line)
            while unsent:
                unsent = unsent[self._patiently(self._sock.send, unsent, socket.MSG_NOSIGNAL) :]
            for message in self._messages():
                if "error" in message:
                    raise (BadInput if message.get("bad_input") else ObitError)(message["error"])
                if "troubles" in message:
                    tell(*message["troubles"])
                elif "come_back" in message:
                    self._sock.close()
                    time.sleep(message["come_back"])
                    break
                else:
                    yield message
        except ConnectionError:  # the daemon died with the request unread
            pass
        finally:
            self._sock.close()
        raise DaemonGone("the queue's daemon ended before it answered; see obit ls, and try again")

    def _messages(self) -> Iterator[Data]:
        pending = bytearray()
        while chunk := self._patiently(self._sock.recv, 1 << 16):
            self._heard = True
            pending += chunk
            if b"\n" in chunk:
                *lines, pending = pending.split(b"\n")
                yield from (codec.loads(bytes(line)) for line in lines)

    def _patiently(self, call: Callable[..., T], *arguments: object) -> T:
        """A daemon that has begun to answer may have no news for days, unless it is stuck."""
        told = ""
        while True:
            try:
                return call(*arguments)
            except TimeoutError:
                silence = Unresponsive(DAEMON, peer_of(self._sock)[0])
                if (silence.suspended or not self._heard) and silence.words != told:
                    self._on_silence(silence)
                    told = silence.words

    def interrupt(self) -> None:
        """From another thread: make the iteration end with DaemonGone."""
        try:
            self._sock.shutdown(socket.SHUT_RDWR)
        except OSError:  # it is closed already
            pass
