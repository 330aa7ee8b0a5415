"""This terminal, joined to a queued job's.

Keys go straight to the job's pseudo-terminal. Its output is read from its log, so a slow or absent
viewer never holds the job up, and misses nothing.
"""

import os
import select
import signal
import termios
import tty
from collections.abc import Callable
from contextlib import suppress

from obit.linux.inotify import watch_writes
from obit.wire.loop import Loop

DETACH_KEY, DETACH_KEY_NAME = b"\x1d", "Ctrl-]"

_BLOCK = 1 << 16
_RECENT = 16 << 10
_POLL = 0.01  # without inotify
# Leave the alternate screen, show the cursor, and end colours, mouse reports and bracketed paste.
_RESET = b"\x1b[?1047l\x1b[?25h\x1b[0m\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[?2004l"


def recent_offset(path: str, start: int) -> int:
    """Where the last screens of a log begin, at the start of a line and not before `start`."""
    with open(path, "rb") as file:
        if (offset := file.seek(0, os.SEEK_END) - _RECENT) <= start:
            return start
        file.seek(offset)
        return offset + len(file.readline(_RECENT // 2))


class Attachment:
    """Call `close` to put the terminal back. `on_detach` is None if the key is the job's too."""

    def __init__(
        self, loop: Loop, path: str, offset: int, on_detach: Callable[[], object] | None
    ) -> None:
        self._loop, self._on_detach, self._offset = loop, on_detach, offset
        self._log = os.open(path, os.O_RDONLY | os.O_CREAT, 0o666)
        self._master: int | None = None
        self._modes = termios.tcgetattr(0)
        self._typed = b""
        self._closed = self._mid_line = False
        self._watch: int | None = None
        try:
            self._watch = watch_writes(path)
            loop.add_reader(self._watch, self._written)
            loop.call_later(0, self._show)
        except OSError:  # the user has used up their inotify instances
            self._poll()

    def join(self, master: int) -> None:
        """Take over a descriptor of the master of the job's terminal, and pass it the keys."""
        first, before, self._master = self._master is None, self._master, master
        if before is not None:
            os.close(before)
        self.resize()
        if first:
            tty.setraw(0, termios.TCSANOW)
            self._loop.add_reader(0, self._read_keys)

    def resize(self) -> None:
        """The kernel then sends SIGWINCH to the job's foreground processes."""
        if self._master is not None:
            with suppress(termios.error):  # this terminal has hung up
                termios.tcsetwinsize(self._master, termios.tcgetwinsize(0))

    def close(self, detached: bool = False) -> None:
        self._closed = True
        with suppress(OSError, termios.error):  # this terminal has hung up
            while not detached and self._show():
                pass
            self._write(_RESET * detached + b"\r\n" * self._mid_line)
            termios.tcsetattr(0, termios.TCSADRAIN, self._modes)
        for fd in (0, self._watch):
            if fd is not None:
                self._loop.remove_reader(fd)
        for fd in (self._log, self._watch, self._master):
            if fd is not None:
                os.close(fd)

    def _read_keys(self) -> None:
        try:
            keys = os.read(0, _BLOCK)
        except OSError:  # this terminal has hung up
            keys = b""
        if not keys:
            self._loop.remove_reader(0)
            signal.raise_signal(signal.SIGHUP)
            return
        detaching = self._on_detach and DETACH_KEY in keys
        waiting = bool(self._typed)
        self._typed += keys.partition(DETACH_KEY)[0] if detaching else keys
        if not waiting:
            self._pass_keys()
        if detaching and self._on_detach:
            self._on_detach()

    def _pass_keys(self) -> None:
        if self._closed or self._master is None:
            return
        try:
            self._typed = self._typed[os.write(self._master, self._typed) :]
        except BlockingIOError:  # the job is not reading
            pass
        except OSError:  # it has closed its terminal
            self._typed = b""
        if self._typed:
            self._loop.call_later(_POLL, self._pass_keys)

    def _written(self) -> None:
        os.read(self._watch or -1, _BLOCK)
        self._show()

    def _poll(self) -> None:
        if not self._closed:
            self._show()
            self._loop.call_later(_POLL, self._poll)

    def _show(self) -> bool:
        """Show one block of the log. Returns whether there was any."""
        if (size := os.fstat(self._log).st_size) < self._offset:  # --max-log has cut it
            self._offset = size
        data = os.pread(self._log, _BLOCK, self._offset)
        self._offset += len(data)
        if data:
            self._mid_line = not data.endswith(b"\n")
            with suppress(OSError):  # this terminal has hung up
                self._write(data.replace(b"\n", b"\r\n") if self._adds_returns() else data)
        if len(data) == _BLOCK and not self._closed:  # keys get their turn during a flood
            self._loop.call_later(0.0001, lambda: self._closed or self._show())
        return bool(data)

    def _adds_returns(self) -> bool:
        """True if the job expects a newline to return the cursor, which a log's does not."""
        return self._master is not None and bool(termios.tcgetattr(self._master)[1] & termios.ONLCR)

    def _write(self, data: bytes) -> None:
        while data:
            select.select([], [1], [])
            data = data[os.write(1, data) :]
