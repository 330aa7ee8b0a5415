"""A client's connection to the daemon: one request, and the lines that come back."""

from __future__ import annotations

import socket
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from typing import Any, TypeVar

from obit.model.errors import BadInput, ObitError
from obit.model.record import Data
from obit.model.units import format_size
from obit.queue.protocol import MAX_REQUEST, TABBED_ROWS, VERSION
from obit.queue.replies import ComeBack, Refusal, Troubles
from obit.queue.unresponsive import DAEMON, PATIENCE, Unresponsive, keep_waiting, tell
from obit.wire.codec import line
from obit.wire.lines import LineReader
from obit.wire.sockets import peer_of

T = TypeVar("T")


class DaemonGone(ObitError):
    """The daemon ended before it answered."""


class _Reader(LineReader):
    """It leaves tabbed rows as they are, in "text", each on a line."""

    def decoded(self, lines: list[bytes]) -> list[Data | None]:
        if not lines or not lines[-1].startswith(TABBED_ROWS):
            return super().decoded(lines)
        end = lines[-1].rindex(b"\t")
        *before, page = super().decoded([*lines[:-1], TABBED_ROWS + lines[-1][end:]])
        text = lines[-1][len(TABBED_ROWS) : end].replace(b"\t", b"\n")
        return [*before, page and {**page, "text": text}]


class Connection:
    def __init__(
        self,
        sock: socket.socket,
        op: str,
        fields: Mapping[str, object],
        on_silence: Callable[[Unresponsive], None] = keep_waiting,
        on_answer: Callable[[socket.socket], None] | None = None,
    ) -> None:
        """`on_silence` is told of a daemon that does not answer, and may raise.

        With `on_answer` the socket is not closed after the answer, but given to it for another use.
        """
        self._sock, self._on_silence, self._on_answer = sock, on_silence, on_answer
        request = {"v": VERSION, "op": op, "troubles": True, **fields}
        self._line = line(request)
        self._heard = False

    def __iter__(self) -> Generator[dict[str, Any]]:
        given_away = False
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
                    refusal = Refusal.from_data(message)
                    raise (BadInput if refusal.bad_input else ObitError)(refusal.error)
                if "troubles" in message:
                    tell(*Troubles.from_data(message).troubles)
                elif "come_back" in message:
                    self._sock.close()
                    time.sleep(ComeBack.from_data(message).come_back)
                    break
                elif self._on_answer and "ok" in message:
                    given_away = True
                    self._on_answer(self._sock)
                    yield dict(message)
                    return
                else:
                    yield dict(message)
        except ConnectionError:  # the daemon died with the request unread
            pass
        finally:
            if not given_away:
                self._sock.close()
        raise DaemonGone("the queue's daemon ended before it answered; see obit ls, and try again")

    def _messages(self) -> Iterator[Data]:
        reader = _Reader()
        while chunk := self._patiently(self._sock.recv, 1 << 18):
            self._heard = True
            for message in reader.feed(chunk):
                if message is None:
                    raise ObitError("the queue's daemon sent a line that is not a JSON object")
                yield message

    def _patiently(self, call: Callable[..., T], *arguments: object) -> T:
        """Repeat a call that times out. A long `wait` is no trouble, but a stuck daemon is told."""
        told = ""
        while True:
            try:
                return call(*arguments)
            except TimeoutError:
                daemon = Unresponsive(DAEMON, peer_of(self._sock)[0])
                if (daemon.suspended or not self._heard) and daemon.words != told:
                    self._on_silence(daemon)
                    told = daemon.words

    def interrupt(self) -> None:
        """From another thread: make the iteration end with DaemonGone."""
        try:
            self._sock.shutdown(socket.SHUT_RDWR)
        except OSError:  # it is closed already
            pass
