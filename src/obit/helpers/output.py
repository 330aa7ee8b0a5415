"""The output helper: a process that copies a job's output, so that the keeper never waits on it.

It is started with obit's own standard output and error, every signal blocked, and a Unix stream
socket on descriptor 3 that carries JSON lines:

    {"op": "relay", "fds": 1, "console": 1, "prefix": "train | ", "file": null, ...}
        comes with a descriptor to copy from; see `Relay.add`
    {"op": "idle", "seq": 7}   is answered   {"seq": 7, "idle": 1.5}
    {"op": "note", "message": "..."}   goes to the keeper, about output that was lost

It exits once the keeper has shut down its side or died, every stream has ended, and all is written.
"""

from __future__ import annotations

import _socket
import os
import resource
import select

from obit.helpers.relay import Relay
from obit.linux.streams import reserve_standard_descriptors
from obit.model import codec
from obit.model.signals import signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_KEEPER = 3
_SPARE_DESCRIPTORS = 24
_OPTIONS = ("console", "prefix", "file", "append", "rotate_size", "rotate_backups")


class _Helper:
    def __init__(self) -> None:
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        self._capacity = most - _SPARE_DESCRIPTORS
        self._socket = _socket.socket(fileno=_KEEPER)
        self._socket.setblocking(False)
        self._listening = True
        self._incoming = b""
        self._outgoing = b""
        self._fds: list[int] = []
        self._relay = Relay(lambda message: self._send({"op": "note", "message": message}))
        self._resized, announce = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.signal(signal.SIGWINCH, lambda *_: None)
        signal.set_wakeup_fd(announce, warn_on_full_buffer=False)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGWINCH])

    def run(self) -> None:
        while self._listening or not self._relay.is_finished():
            accepting = self._listening and self._relay.descriptors() < self._capacity
            readable, writable, _ = select.select(
                [self._relay.fd, self._resized, *[_KEEPER] * accepting],
                [_KEEPER] * bool(self._outgoing),
                [],
            )
            if self._relay.fd in readable:
                self._relay.pump()
            if self._resized in readable:
                os.read(self._resized, 4096)
                self._relay.copy_window_sizes()
            if _KEEPER in readable:
                self._receive()
            if writable:
                self._flush()

    def _receive(self) -> None:
        try:
            data, controls, _, _ = self._socket.recvmsg(65536, _socket.CMSG_SPACE(64))
        except ConnectionResetError:  # the keeper died with a reply unread
            data, controls = b"", []
        for _, _, numbers in controls:
            self._fds.extend(memoryview(numbers).cast("i"))
        self._listening = bool(data)
        *lines, self._incoming = (self._incoming + data).split(b"\n")
        for line in lines:
            self._obey(codec.loads(line))

    def _obey(self, message: dict[str, Any]) -> None:
        if message["op"] == "relay":
            options = {name: message[name] for name in _OPTIONS if name in message}
            self._relay.add(self._fds.pop(0), **options)
        elif message["op"] == "idle":
            self._send({"seq": message["seq"], "idle": self._relay.idle()})

    def _send(self, message: dict[str, Any]) -> None:
        self._outgoing += codec.dumps(message).encode() + b"\n"
        self._flush()

    def _flush(self) -> None:
        try:
            self._outgoing = self._outgoing[self._socket.send(self._outgoing) :]
        except BlockingIOError:
            pass
        except OSError:  # the keeper has died
            self._outgoing = b""


def main() -> None:
    reserve_standard_descriptors()
    _Helper().run()
    os._exit(0)


if __name__ == "__main__":
    main()
