"""The system call in which a thread sleeps, from its `syscall` and `wchan` files. See proc(5).

`syscall` is exact, but needs the right to trace the thread. `wchan` names a function of the
kernel's, which differs among releases, and on some it is always "0". Either is enough for most
calls. Reading them, or the thread's memory, neither stops nor wakes it.
"""

from __future__ import annotations

import os
import select
import struct
import sys
from enum import Enum, auto
from functools import cache

from obit.linux import procfs

_MOST_POLLED = 64


class Call(Enum):
    READ = auto()
    WRITE = auto()
    OPEN = auto()
    FLOCK = auto()
    FCNTL = auto()
    ACCEPT = auto()
    SOCKET = auto()
    POLL = auto()
    SELECT = auto()
    EPOLL = auto()
    WAIT = auto()
    FUTEX = auto()
    SLEEP = auto()
    SIGNAL = auto()
    OTHER = auto()


_ON_DESCRIPTOR = (Call.READ, Call.WRITE, Call.FLOCK, Call.FCNTL, Call.ACCEPT, Call.SOCKET)
# The numbers on x86-64, and in the table that arm64 and all later architectures share.
_NUMBERS = {
    Call.READ: ((0, 17, 19), (63, 65, 67)),
    Call.WRITE: ((1, 18, 20, 40, 74, 75), (64, 66, 68, 71, 82, 83)),
    Call.OPEN: ((2, 257, 437), (56, 437)),
    Call.FLOCK: ((73,), (32,)),
    Call.FCNTL: ((72,), (25,)),
    Call.ACCEPT: ((43, 288), (202, 242)),
    Call.SOCKET: ((42, 44, 45, 46, 47), (203, 206, 207, 211, 212)),
    Call.POLL: ((7, 271), (73,)),
    Call.SELECT: ((23, 270), (72,)),
    Call.EPOLL: ((232, 281, 441), (22, 441)),
    Call.WAIT: ((61, 247), (95, 260)),
    Call.FUTEX: ((202, 449), (98, 449)),
    Call.SLEEP: ((35, 230), (101, 115)),
    Call.SIGNAL: ((34, 128, 130), (133, 137)),
}
_COLUMNS = {"x86_64": 0, "aarch64": 1, "riscv64": 1, "loongarch64": 1}
_PLAIN_OPEN = 2  # the one that takes no folder before the path
# Parts of the names of the kernel's functions. The first that fits is taken.
_CHANNELS = (
    ("pipe_read", Call.READ),
    ("pipe_write", Call.WRITE),
    ("wait_for_partner", Call.OPEN),
    ("fifo_open", Call.OPEN),
    ("lock_inode_wait", Call.FLOCK),
    ("sys_flock", Call.FLOCK),
    ("fcntl_setlk", Call.FCNTL),
    ("lock_file_wait", Call.FCNTL),
    ("tty_read", Call.READ),
    ("accept", Call.ACCEPT),
    ("unix_stream", Call.SOCKET),
    ("sk_", Call.SOCKET),
    ("skb_wait", Call.SOCKET),
    ("sock_alloc", Call.SOCKET),
    ("ep_poll", Call.EPOLL),
    ("epoll", Call.EPOLL),
    ("poll", Call.POLL),
    ("select", Call.SELECT),
    ("futex", Call.FUTEX),  # such as futex_do_wait
    ("do_wait_intr", Call.OTHER),
    ("do_wait", Call.WAIT),
    ("nanosleep", Call.SLEEP),
    ("sigsuspend", Call.SIGNAL),
    ("sigtimedwait", Call.SIGNAL),
    ("pause", Call.SIGNAL),
)


@cache
def _calls_by_number() -> dict[int, Call]:
    column = _COLUMNS.get(os.uname().machine)
    if column is None:
        return {}
    return {number: call for call, numbers in _NUMBERS.items() for number in numbers[column]}


class BlockedCall:
    """`folder` is the thread's in /proc."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self.channel = procfs.contents(folder + "/wchan").decode(errors="replace").strip("0")
        words = procfs.contents(folder + "/syscall").split()
        self._number = int(words[0]) if len(words) > 6 else -1
        self._arguments = [int(word, 16) for word in words[1:7]] if self._number >= 0 else []
        by_channel = (call for part, call in _CHANNELS if part in self.channel)
        self.call = _calls_by_number().get(self._number) or next(by_channel, Call.OTHER)
        if _calls_by_number() and self._number not in _calls_by_number():
            self._arguments = []  # as of splice(2), whose first is not the one that it waits for

    @property
    def descriptor(self) -> int | None:
        known = self._arguments and self.call in (*_ON_DESCRIPTOR, Call.EPOLL)
        return self._arguments[0] & 0xFFFFFFFF if known else None

    def path(self) -> str:
        """The one that it is opening."""
        if not self._arguments or self.call is not Call.OPEN:
            return ""
        address = self._arguments[self._number != _PLAIN_OPEN]
        return os.fsdecode(self._memory(address, 4096).partition(b"\0")[0])

    def polled(self) -> list[tuple[int, bool]] | None:
        """Each descriptor that it polls, and whether for writing. None if that is hidden."""
        if not self._arguments:
            return None
        first, second, third = self._arguments[:3]
        if self.call is Call.POLL:
            data = self._memory(first, 8 * min(second, _MOST_POLLED))
            entries = struct.iter_unpack("ihh", data[: len(data) // 8 * 8])
            return [(fd, bool(events & select.POLLOUT)) for fd, events, _ in entries if fd >= 0]
        if self.call is Call.SELECT:
            count = min(first & 0xFFFFFFFF, 1024)
            sets = (self._memory(address, (count + 63) // 64 * 8) for address in (second, third))
            masks = [int.from_bytes(data, sys.byteorder) for data in sets]
            return [(fd, bool(w)) for w in (0, 1) for fd in range(count) if masks[w] >> fd & 1]
        text = procfs.contents(f"{self._folder}/fdinfo/{self.descriptor}", limit=8192)
        rows = (line.split() for line in text.splitlines() if line.startswith(b"tfd:"))
        return [(int(r[1]), bool(int(r[3], 16) & select.EPOLLOUT)) for r in rows if len(r) > 4]

    def _memory(self, address: int, size: int) -> bytes:
        try:
            with open(self._folder + "/mem", "rb", buffering=0) as memory:
                return os.pread(memory.fileno(), size, address)
        except (OSError, OverflowError):  # it has gone, it is not ours, or that was no address
            return b""
