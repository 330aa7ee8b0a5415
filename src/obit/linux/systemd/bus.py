"""Method calls on a D-Bus bus, all within one deadline.

jeepney's own blocking connection waits for ever if a bus hangs after the authentication.
"""

import socket
from time import monotonic
from typing import Any, Self

from jeepney import DBusAddress, HeaderFields, Message, MessageType, Parser, Properties, message_bus
from jeepney.auth import BEGIN, Authenticator

SYSTEM_BUS = "/run/dbus/system_bus_socket"
PATIENCE = 1.0


class BusError(Exception):
    """The bus cannot be reached, or a call was refused. The message says which."""


class BusSilent(BusError):
    """No answer came in time."""


class Bus:
    """A context manager. Each failure within it is raised as a BusError."""

    def __init__(self, path: str, patience: float = PATIENCE) -> None:
        self._path, self._patience, self._deadline = path, patience, monotonic() + patience
        self._socket = socket.socket(socket.AF_UNIX)
        self._parser, self._serial = Parser(), 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._socket.close()
        if isinstance(error, TimeoutError | BlockingIOError):
            raise BusSilent(f"{self._path} gave no answer within {self._patience:g} s") from None
        if isinstance(error, OSError | ValueError):  # ValueError is a refused authentication
            why = error.strerror if isinstance(error, OSError) else error
            raise BusError(f"cannot use the bus at {self._path}: {why}") from None

    def time_left(self) -> float:
        """Seconds until the deadline. Raises TimeoutError once it has passed."""
        if (left := self._deadline - monotonic()) <= 0:
            raise TimeoutError
        return left

    def call(self, message: Message) -> tuple[Any, ...]:
        """The body of the reply."""
        if not self._serial:
            self._connect()
        self._send(message)
        while True:
            for reply in self._parser.feed(self._receive()):
                header = reply.header
                if header.fields.get(HeaderFields.reply_serial) != self._serial:
                    continue
                if header.message_type is MessageType.error:
                    raise BusError(": ".join([header.fields[HeaderFields.error_name], *reply.body]))
                return tuple(reply.body)

    def get(self, address: DBusAddress, name: str) -> Any:
        """The value of a property."""
        ((_, value),) = self.call(Properties(address).get(name))
        return value

    def _connect(self) -> None:
        self._socket.settimeout(self.time_left())
        self._socket.connect(self._path)
        authenticator = Authenticator()
        for data in authenticator:
            self._socket.sendall(data)
            authenticator.feed(self._receive())
        self._socket.sendall(BEGIN)
        self._send(message_bus.Hello())

    def _send(self, message: Message) -> None:
        self._serial += 1
        self._socket.sendall(message.serialise(serial=self._serial))

    def _receive(self) -> bytes:
        self._socket.settimeout(self.time_left())
        if not (data := self._socket.recv(1 << 16)):
            raise ConnectionResetError(0, "it closed the connection")
        return data
