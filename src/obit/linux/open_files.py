"""What a tree's processes have open, and who is at the other end of a pipe, lock or socket."""

from __future__ import annotations

import os
import socket
import stat
import sys
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from obit.linux import procfs

_MOST_EACH = 1024  # descriptors of one process
_MOST_IN_ALL = 50_000  # of the tree's, and again of other processes'
_SOCKET_TABLE = 1 << 20  # bytes
_LISTENING = {"tcp": b"0A", "udp": b"07"}  # a UDP socket without a peer counts as closed


class OpenFile(NamedTuple):
    pid: int
    fd: int
    link: str  # a path, or such as "pipe:[123]"

    @property
    def path(self) -> str:
        return f"{procfs.folder(self.pid)}/fd/{self.fd}"

    def allows(self, writing: bool) -> bool:
        """The permissions of a link in /proc/PID/fd are the mode in which the file was opened."""
        try:
            return bool(os.lstat(self.path).st_mode & (stat.S_IWUSR if writing else stat.S_IRUSR))
        except OSError:  # it has been closed
            return False

    def info(self) -> bytes:
        return b"\n" + procfs.contents(f"{procfs.folder(self.pid)}/fdinfo/{self.fd}", limit=8192)

    def holds_lock(self, flock: bool) -> bool:
        """flock(2)'s locks and fcntl(2)'s do not keep each other waiting."""
        locks = [line for line in self.info().splitlines() if line.startswith(b"lock:")]
        return any((b"FLOCK" in line) == flock for line in locks)


class LockWait(NamedTuple):
    """A waiting request in /proc/locks. An open file description's lock has no pid."""

    pid: int | None
    flock: bool
    inode: int
    holder: int | None  # who took the lock, which a child may have inherited


class OpenFiles:
    """Each part is read when it is first needed, and once."""

    def __init__(self, pids: Iterable[int]) -> None:
        self._pids = list(pids)
        self._of: dict[int, dict[int, OpenFile]] = {}
        self._sockets: dict[str, dict[bytes, tuple[str, bool]]] = {}

    def of(self, pid: int) -> dict[int, OpenFile]:
        if pid not in self._of:
            base = procfs.folder(pid) + "/fd/"
            try:
                names = os.listdir(base)[:_MOST_EACH]
            except OSError:  # it has gone, or it is not ours to read
                names = []
            files = (OpenFile(pid, int(name), procfs.link(base + name)) for name in names)
            self._of[pid] = {file.fd: file for file in files if file.link}
        return self._of[pid]

    def _by_link(self, pids: Iterable[int]) -> dict[str, list[OpenFile]]:
        found: dict[str, list[OpenFile]] = {}
        budget = _MOST_IN_ALL
        for pid in pids:
            for file in self.of(pid).values():
                found.setdefault(file.link, []).append(file)
            if (budget := budget - len(self.of(pid))) <= 0:
                break
        return found

    @cached_property
    def inside(self) -> dict[str, list[OpenFile]]:
        return self._by_link(self._pids)

    @cached_property
    def outside(self) -> dict[str, list[OpenFile]]:
        """Those of the processes beyond the tree that we may read."""
        return self._by_link(sorted(set(procfs.all_pids()).difference(self._pids), reverse=True))

    @cached_property
    def lock_waits(self) -> list[LockWait]:
        rows = [line.split() for line in procfs.contents("/proc/locks").splitlines()]
        if not any(b"->" in row for row in rows):
            return []
        ours = {procfs.folder(pid)[6:].encode(): pid for pid in procfs.all_pids()}
        # A row ends in a pid, a device and inode, and a range. A waiter's has its holder's number.
        holders = {row[0]: ours.get(row[-4]) for row in rows if len(row) > 6 and row[1] != b"->"}
        return [
            LockWait(ours.get(row[-4]), b"FLOCK" in row, int(inode), holders.get(row[0]))
            for row in rows
            if row[1:2] == [b"->"] and (inode := row[-3].rpartition(b":")[2]).isdigit()
        ]

    def address(self, file: OpenFile) -> tuple[str, bool]:
        """A socket's own address and True if it listens, and otherwise its peer's, if any."""
        base = procfs.folder(file.pid)
        namespace = procfs.link(base + "/ns/net")
        if namespace not in self._sockets:
            self._sockets[namespace] = _sockets(base + "/net/")
        return self._sockets[namespace].get(file.link[8:-1].encode(), ("", False))


def _sockets(folder: str) -> dict[bytes, tuple[str, bool]]:
    def rows(name: str) -> list[list[bytes]]:
        return [r.split() for r in procfs.contents(folder + name, limit=_SOCKET_TABLE).splitlines()]

    found = {}
    for name in ("tcp", "tcp6", "udp", "udp6"):
        for row in rows(name)[1:]:
            if len(row) > 9:
                listens = row[3] == _LISTENING[name[:3]]
                found[row[9]] = _internet_address(row[1 if listens else 2]), listens
    for row in rows("unix")[1:]:
        if len(row) > 7 and row[3] == b"00010000":  # the flag __SO_ACCEPTCON
            found[row[6]] = os.fsdecode(row[7]), True
    return found


def _internet_address(text: bytes) -> str:
    """The kernel prints an address as 32-bit words in the machine's own byte order."""
    host, _, port = text.partition(b":")
    words = (int(host[at : at + 8], 16) for at in range(0, len(host), 8))
    packed = b"".join(word.to_bytes(4, sys.byteorder) for word in words)
    if len(packed) == 4:
        return f"{socket.inet_ntoa(packed)}:{int(port, 16)}"
    return f"[{socket.inet_ntop(socket.AF_INET6, packed)}]:{int(port, 16)}"
