"""Copies streams to consoles and files, in order and in bounded memory.

A stream that has something to give is read at once if its outlets have room. If not, it waits its
turn, its pipe fills, and its writer blocks, as it would on the console itself.

A stream that has ended has no writer left to block, and holds a descriptor. So it goes ahead of
the live ones, and may fill a larger reserve. That is also what puts all of a step's output before
any of the step that started after it.
"""

from __future__ import annotations

import os
import select
import termios
import time
from collections.abc import Callable

from obit.keeper.output.console import Console, open_consoles
from obit.keeper.output.logfile import LogFile
from obit.keeper.output.outlet import Outlet
from obit.keeper.output.protocol import Message, Route, Shortened, Trouble
from obit.keeper.output.tails import Tail, Tails
from obit.model.text import printable

_READ = 65536  # all that a pipe holds, unless its writer has enlarged it
_LIVE_BACKLOG = 256 << 10
_ENDED_BACKLOG = 8 << 20
_MOST_COMPLAINTS = 10


class _Stream:
    def __init__(
        self,
        fd: int,
        number: int,
        console: Console | None,
        prefix: str | None,
        file: LogFile | None,
    ) -> None:
        self.fd = fd
        self.number = number
        self.console = console
        self.labeller = console.labeller(prefix) if console and prefix is not None else None
        self.file = file
        self.outlets = [place.outlet for place in (console, file) if place and place.outlet]
        self.tail: Tail | None = None
        self.ended = False
        self.waiting = False

    def is_unheard(self) -> bool:
        """Whether it goes only to a console whose reader has gone."""
        return self.file is None and self.console is not None and self.console.outlet.gone

    def has_room(self) -> bool:
        limit = _ENDED_BACKLOG if self.ended else _LIVE_BACKLOG
        return all(outlet.has_room(limit) for outlet in self.outlets)


class _Line:
    """The streams that wait for one outlet, by descriptor, in the order in which they came."""

    def __init__(self) -> None:
        self.ended: dict[int, _Stream] = {}
        self.live: dict[int, _Stream] = {}

    def first(self) -> _Stream | None:
        return next(iter((self.ended or self.live).values()), None)


class Relay:
    """Call `pump` whenever `fd` is readable. `tell` hears of output that was not kept."""

    def __init__(self, tell: Callable[[Message], None]) -> None:
        self._tell = tell
        self._epoll = select.epoll()
        self.fd = self._epoll.fileno()
        self._bell = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        self._epoll.register(self._bell, select.EPOLLIN)
        self._consoles = open_consoles(self._ring)
        self._outlets: dict[Outlet, str] = {}  # with the name that a note gives each
        for console in set(self._consoles.values()):
            outlet = console.outlet
            self._outlets[outlet] = "standard output" if outlet.fd == 1 else "standard error"
            if outlet.is_pipe:  # it polls as an error once its reader has gone
                self._epoll.register(outlet.fd, select.EPOLLONESHOT)
        self._streams: dict[int, _Stream] = {}
        self._lines: dict[Outlet, _Line] = {}
        self._files: dict[str, LogFile] = {}
        self._writers: dict[str, int] = {}  # the open streams of each file that was ever opened
        self._complaints: set[str] = set()
        self._count = 0
        self.tails = Tails()
        self._last_byte = time.monotonic()

    def add(self, fd: int, route: Route) -> None:
        """Take over the read end of a pipe, or a pty's master."""
        self._count += 1
        log = None if route.file is None else self._open(route.file, route)
        console = self._consoles[route.console] if route.console else None
        stream = _Stream(fd, self._count, console, route.prefix, log)
        if route.tail:
            step, name, size = route.tail
            stream.tail = Tail(size)
            self.tails.put(step, name, stream.tail)
        self._streams[fd] = stream
        os.set_blocking(fd, False)
        self._epoll.register(fd, select.EPOLLIN)
        _copy_window_size(stream)
        if stream.is_unheard():
            self._close(stream)

    def pump(self) -> None:
        ready = []
        for fd, mask in self._epoll.poll(0, len(self._streams) + 3):
            if fd in self._streams:
                ready.append((self._streams[fd].number, fd, mask))
            elif fd == self._bell:
                os.eventfd_read(fd)
            else:
                self._consoles[fd].outlet.gone = True
        for _, fd, mask in sorted(ready):
            self._attend(self._streams[fd], mask)
        for outlet, line in list(self._lines.items()):
            while (stream := line.first()) and stream.has_room():
                self._leave_line(stream)
                self._epoll.modify(stream.fd, select.EPOLLIN)
                self._copy(stream)
            if stream is None:
                del self._lines[outlet]
        self._check_outlets()

    def idle(self) -> float:
        """Seconds since a stream gave a byte, or 0 while one is being kept waiting."""
        if any(line.live for line in self._lines.values()):
            return 0.0
        return time.monotonic() - self._last_byte

    def descriptors(self) -> int:
        """How many it holds for streams and files."""
        return len(self._streams) + len(self._files)

    def is_finished(self) -> bool:
        """Whether every stream has ended and all is written."""
        if self._streams or not all(outlet.is_flushed() for outlet in self._outlets):
            return False
        self._check_outlets()
        return True

    def copy_window_sizes(self) -> None:
        for stream in self._streams.values():
            _copy_window_size(stream)

    def _ring(self) -> None:
        os.eventfd_write(self._bell, 1)

    def _attend(self, stream: _Stream, mask: int) -> None:
        if stream.waiting and stream.ended:
            return
        stream.ended = bool(mask & select.EPOLLHUP)
        is_empty = not mask & select.EPOLLIN
        if stream.waiting:  # it was polled for its end alone
            self._leave_line(stream)
        elif is_empty or self._need_not_wait(stream):
            self._copy(stream)
            return
        else:
            # EPOLLHUP cannot be masked, so this hears of its end, once, and of nothing else.
            self._epoll.modify(stream.fd, select.EPOLLONESHOT)
        line = self._lines.setdefault(stream.outlets[0], _Line())
        (line.ended if stream.ended else line.live)[stream.fd] = stream
        stream.waiting = True

    def _need_not_wait(self, stream: _Stream) -> bool:
        return not stream.outlets or (stream.outlets[0] not in self._lines and stream.has_room())

    def _leave_line(self, stream: _Stream) -> None:
        if stream.waiting:
            line = self._lines[stream.outlets[0]]
            line.live.pop(stream.fd, None)
            line.ended.pop(stream.fd, None)
            stream.waiting = False

    def _copy(self, stream: _Stream) -> None:
        """Copy a pipeful, or all that is left of a stream that has ended."""
        copied = 0
        while stream.ended or copied < _READ:
            try:
                data = os.read(stream.fd, _READ)
            except BlockingIOError:
                return
            except OSError:  # EIO is how a pty's master ends
                data = b""
            if not data:
                self._close(stream)
                return
            copied += len(data)
            self._last_byte = time.monotonic()
            if stream.tail is not None:
                stream.tail.add(data)
            if stream.file is not None:
                try:
                    stream.file.write(data)
                except OSError as error:  # a full disk, a quota, or a folder that has gone
                    self._complain(stream.file.path, error)
            if stream.labeller is not None:
                stream.labeller.feed(data)
            elif stream.console is not None:
                stream.console.write(data)

    def _close(self, stream: _Stream) -> None:
        self._leave_line(stream)
        del self._streams[stream.fd]
        self._epoll.unregister(stream.fd)
        os.close(stream.fd)
        if stream.labeller is not None:
            stream.labeller.finish()
        if stream.file is not None:
            path = stream.file.path
            self._writers[path] -= 1
            if not self._writers[path]:
                if dropped := stream.file.dropped:
                    self._tell(Shortened(path=path, dropped=dropped))
                try:
                    self._files.pop(path).close()
                except OSError as error:  # NFS reports a failed write only now
                    self._complain(path, error)

    def _open(self, path: str, route: Route) -> LogFile | None:
        if path not in self._files:
            try:
                file = LogFile(
                    path,
                    append=route.append or path in self._writers,
                    rotate_size=route.rotate_size,
                    backups=route.rotate_backups,
                    wake=self._ring,
                    max_size=route.max_size,
                )
            except (OSError, ValueError) as error:  # ValueError is a null byte in the path
                self._complain(path, error)
                return None
            self._files[path] = file
            if file.outlet is not None:
                self._outlets[file.outlet] = path
        self._writers[path] = self._writers.get(path, 0) + 1
        return self._files[path]

    def _check_outlets(self) -> None:
        if any(console.outlet.gone for console in self._consoles.values()):
            # Their writers get SIGPIPE, as they would from the console itself.
            for stream in [stream for stream in self._streams.values() if stream.is_unheard()]:
                self._close(stream)
        for outlet, name in list(self._outlets.items()):
            if outlet.closed:
                del self._outlets[outlet]
            if outlet.error is not None:
                self._complain(name, outlet.error)
            elif outlet.gone and outlet.fd not in self._consoles:
                self._complain(name, "its reader has gone")

    def _complain(self, place: str, cause: Exception | str) -> None:
        if place in self._complaints or len(self._complaints) > _MOST_COMPLAINTS:
            return
        self._complaints.add(place)
        if len(self._complaints) > _MOST_COMPLAINTS:
            self._tell(Trouble(message="more files cannot be written, and are not named"))
            return
        why = cause.strerror if isinstance(cause, OSError) else str(cause)
        message = f"cannot write to {printable(place)}: {why}; the job goes on without it"
        path = place if place in self._files else None
        self._tell(Trouble(message=message, path=path, error=why))


def _copy_window_size(stream: _Stream) -> None:
    """The kernel then sends SIGWINCH to the pty's foreground processes."""
    if stream.console is not None and stream.console.is_terminal and os.isatty(stream.fd):
        try:
            termios.tcsetwinsize(stream.fd, termios.tcgetwinsize(stream.console.outlet.fd))
        except termios.error:  # the terminal has hung up
            pass
