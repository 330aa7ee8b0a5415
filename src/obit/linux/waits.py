"""What each process of a tree waits for, read from /proc without root and without disturbing it.

A look at a file on a file system that hangs can itself hang. That is seldom needed, but call this
outside a loop that must stay responsive.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import NamedTuple

from obit.linux import pipes, procfs
from obit.linux.blocked_call import BlockedCall, Call
from obit.linux.open_files import LockWait, OpenFile, OpenFiles
from obit.model.process import Identity, Process, Table
from obit.model.text import storable
from obit.model.waits import Peer, Wait
from obit.model.waits import WaitKind as W

MOST_PROCESSES = 1000
_MOST_THREADS = 32  # of one process
_MOST_PEERS = 16
_TERMINALS = ("/dev/pts/", "/dev/tty", "/dev/console")
# What any one thread does stands for its process, the first of these before the rest.
_TELLING = (W.SUSPENDED, W.RUNNING, W.DISK, W.LOCK, W.FIFO, W.FULL_PIPE, W.TERMINAL)
# Among descriptors that are polled together.
_POLLED = (W.FULL_PIPE, W.SOCKET, W.EMPTY_PIPE, W.TERMINAL, W.CONNECTION)
_SIMPLE = {Call.FUTEX: W.FUTEX, Call.SLEEP: W.SLEEP}
_POLLS = (Call.POLL, Call.SELECT, Call.EPOLL)


class Activity(NamedTuple):
    """Counters that stand still while a process does."""

    runs: tuple[bytes, ...]  # each thread's CPU time and context switches
    traffic: tuple[bytes, ...]  # the bytes that it has read and written; empty if hidden


class _Seen(NamedTuple):
    on: W
    target: str = ""
    peers: tuple[int, ...] = ()


def activity(table: Table) -> dict[Identity, Activity]:
    """For a later `read_waits`. A tenth of a second earlier is enough, and a second is better."""
    return {process.identity: _activity(process) for process in _living(table)}


def read_waits(table: Table, earlier: Mapping[Identity, Activity] | None = None) -> list[Wait]:
    """For the first MOST_PROCESSES that live. Without `earlier`, none is still or spinning."""
    reader, waits = _Reader(table), []
    for process in _living(table):
        on, target, pids = reader.of_process(process)
        before = earlier.get(process.identity) if earlier else None
        now = _activity(process) if before else None
        if on is W.RUNNING and before and now and now.traffic and now.traffic == before.traffic:
            on = W.SPINNING
        peers = filter(None, (table.get(pid) or procfs.read(pid) for pid in pids[:_MOST_PEERS]))
        wait = Wait(
            pid=process.pid,
            ppid=process.ppid,
            command=storable(process.command),
            on=on,
            target=storable(target) or None,
            peers=tuple(Peer(pid=peer.pid, command=storable(peer.command)) for peer in peers),
            # One that was born since then has run.
            still=None if earlier is None else bool(before and now and now.runs == before.runs),
        )
        if procfs.is_running(*process.identity):  # so all that was read was its own
            waits.append(wait)
    return waits


def _living(table: Table) -> Iterable[Process]:
    return islice((process for process in table.values() if process.alive), MOST_PROCESSES)


def _threads(process: Process) -> list[str]:
    """Their folders, the main thread's first."""
    base = procfs.folder(process.pid) + "/task/"
    try:
        return [base + tid for tid in os.listdir(base)[:_MOST_THREADS]]
    except OSError:  # it has gone
        return []


def _stat(thread: str) -> list[bytes]:
    """The fields from the state on."""
    return procfs.contents(thread + "/stat").rpartition(b") ")[2].split()


def _activity(process: Process) -> Activity:
    runs: list[bytes] = []
    for thread in _threads(process):
        status = procfs.contents(thread + "/status")
        runs += _stat(thread)[11:13] + procfs.field(status, b"voluntary_ctxt_switches")
        runs += procfs.field(status, b"nonvoluntary_ctxt_switches")
    io = b"\n" + procfs.contents(procfs.folder(process.pid) + "/io")
    return Activity(tuple(runs), (*procfs.field(io, b"rchar"), *procfs.field(io, b"wchar")))


def _stat_of(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except (OSError, ValueError):  # it is no file, or no longer
        return None


def _is_fifo(path: str) -> bool:
    found = _stat_of(path)
    return found is not None and stat.S_ISFIFO(found.st_mode)


class _Reader:
    def __init__(self, table: Table) -> None:
        self._files = OpenFiles(process.pid for process in _living(table))
        self._children: dict[int, list[int]] = {}
        for process in _living(table):
            self._children.setdefault(process.ppid, []).append(process.pid)
        self._ends: dict[tuple[str, bool], tuple[int, ...]] = {}
        self._holders: dict[tuple[str, bool], tuple[int, ...]] = {}

    def of_process(self, process: Process) -> _Seen:
        threads = [pair for t in _threads(process) if (pair := self._of_thread(process.pid, t))]
        if telling := [seen for seen, _ in threads if seen.on in _TELLING]:
            return min(telling, key=lambda seen: _TELLING.index(seen.on))
        if not threads:
            return _Seen(W.UNKNOWN)
        if threads[0][0].on is W.FUTEX:
            # The main threads of Java and Go wait for another that does the work. A thread that
            # polls is more likely to be a library's, and idle.
            for seen, call in threads:
                if call not in _POLLS and seen.on in (W.SOCKET, W.CHILD, W.EMPTY_PIPE):
                    return seen
        return threads[0][0]

    def _of_thread(self, pid: int, thread: str) -> tuple[_Seen, Call] | None:
        state = b"".join(_stat(thread)[:1])
        if state in (b"", b"Z", b"X"):
            return None
        if state in (b"R", b"T", b"t"):
            return _Seen(W.RUNNING if state == b"R" else W.SUSPENDED), Call.OTHER
        blocked = BlockedCall(thread)
        if "freezer" in blocked.channel or "refrigerator" in blocked.channel:
            return _Seen(W.SUSPENDED), Call.OTHER
        if state == b"D":
            return self._uninterruptible(pid, blocked), blocked.call
        return self._asleep(pid, blocked), blocked.call

    def _for_children(self, pid: int, otherwise: W) -> _Seen:
        children = tuple(self._children.get(pid, ()))
        return _Seen(W.CHILD if children else otherwise, peers=children)

    def _file(self, pid: int, fd: int | None) -> OpenFile | None:
        link = procfs.link(f"{procfs.folder(pid)}/fd/{fd}") if fd is not None else ""
        return OpenFile(pid, fd, link) if link and fd is not None else None

    def _uninterruptible(self, pid: int, blocked: BlockedCall) -> _Seen:
        if any(word in blocked.channel for word in ("clone", "fork")):  # as vfork(2) waits
            return self._for_children(pid, W.DISK)
        file = self._file(pid, blocked.descriptor)
        return _Seen(W.DISK, file.link if file else "")

    def _asleep(self, pid: int, blocked: BlockedCall) -> _Seen:
        call, file = blocked.call, self._file(pid, blocked.descriptor)
        if call in _SIMPLE:
            return _Seen(_SIMPLE[call])
        if call in (Call.WAIT, Call.SIGNAL):  # dash and zsh wait for SIGCHLD
            return self._for_children(pid, W.CHILD if call is Call.WAIT else W.EVENT)
        if call in (Call.FLOCK, Call.FCNTL):
            return self._on_lock(pid, file, flock=call is Call.FLOCK)
        if call is Call.OPEN:
            return self._on_open(pid, blocked)
        if call in _POLLS:
            return self._on_poll(pid, blocked)
        if file:
            return self._on_file(file, call is Call.WRITE, blocked.channel) or _Seen(W.UNKNOWN)
        return self._guess(pid, blocked)

    def _on_file(self, file: OpenFile, writing: bool, channel: str = "") -> _Seen | None:
        link = file.link
        if link.startswith("socket:"):
            address, listens = self._files.address(file)
            return _Seen(W.CONNECTION if listens else W.SOCKET, address)
        if link.startswith(_TERMINALS):
            return _Seen(W.TERMINAL, link)
        if not link.startswith(("pipe:", "/")):
            return _Seen(W.EVENT)
        if link.startswith("pipe:") or "pipe" in channel or _is_fifo(file.path):
            name = link if link.startswith("/") else ""
            return _Seen(W.FULL_PIPE if writing else W.EMPTY_PIPE, name, self._other(file, writing))
        return None

    def _other(self, file: OpenFile, writing: bool) -> tuple[int, ...]:
        """Those that hold a pipe's other end: the process itself, only if no other does."""
        key = file.link, writing
        if key not in self._ends:

            def among(files: Mapping[str, list[OpenFile]]) -> tuple[int, ...]:
                ends = (end.pid for end in files.get(file.link, ()) if end.allows(not writing))
                return tuple(dict.fromkeys(islice(ends, 4 * _MOST_PEERS)))

            self._ends[key] = among(self._files.inside) or among(self._files.outside)
        return tuple(pid for pid in self._ends[key] if pid != file.pid) or self._ends[key]

    def _on_poll(self, pid: int, blocked: BlockedCall) -> _Seen:
        polled = blocked.polled()
        if polled == [] and blocked.call is not Call.EPOLL:
            return _Seen(W.SLEEP)
        found = []
        for fd, writing in (polled or [])[:64]:
            seen = self._on_file(file, writing) if (file := self._file(pid, fd)) else None
            # An event loop keeps a pipe or a pair of sockets with which to wake itself.
            is_its_own = seen and (seen.peers == (pid,) or seen == _Seen(W.SOCKET))
            if seen and seen.on in _POLLED and not is_its_own:
                found.append(seen)
        if found:
            return min(found, key=lambda seen: _POLLED.index(seen.on))
        return self._for_children(pid, W.EVENT)

    def _on_open(self, pid: int, blocked: BlockedCall) -> _Seen:
        base = procfs.folder(pid)
        path = blocked.path()
        if path and blocked.channel.startswith(("wait_for_partner", "fifo", "pipe")):
            return _Seen(W.FIFO, path)
        words = [path] if path else os.fsdecode(procfs.contents(base + "/cmdline")).split("\0")[:32]
        fifo = next((w for w in words if _is_fifo(os.path.join(base + "/cwd", w))), "")
        return _Seen(W.FIFO, fifo) if fifo or not path else _Seen(W.DISK, path)

    def _on_lock(self, pid: int, file: OpenFile | None, flock: bool) -> _Seen:
        requests = [r for r in self._files.lock_waits if r.pid == pid]
        if file is None:
            requests = requests or [r for r in self._files.lock_waits if r.pid is None]
            file = self._locked_file(pid, requests)
        taker = tuple(r.holder for r in requests[:1] if r.holder and r.pid)
        if file is None or (taker and not flock):  # a POSIX lock stays with the one that took it
            return _Seen(W.LOCK, file.link if file else "", taker)
        key = file.link, flock
        if key not in self._holders:

            def among(files: Mapping[str, list[OpenFile]]) -> tuple[int, ...]:
                holders = (f.pid for f in files.get(key[0], ()) if f.holds_lock(flock))
                return tuple(dict.fromkeys(holders))

            self._holders[key] = among(self._files.inside) or among(self._files.outside)
        holders = tuple(holder for holder in self._holders[key] if holder != pid)
        return _Seen(W.LOCK, file.link, holders or self._holders[key] or taker)

    def _locked_file(self, pid: int, requests: list[LockWait]) -> OpenFile | None:
        inodes = {request.inode for request in requests}
        files = (file for file in self._files.of(pid).values() if file.link.startswith("/"))
        found = (f for f in files if inodes and (s := _stat_of(f.path)) and s.st_ino in inodes)
        return next(found, None)

    def _guess(self, pid: int, blocked: BlockedCall) -> _Seen:
        """For a call whose descriptor is hidden, or of which nothing is known."""
        call, files = blocked.call, self._files.of(pid)
        if request := next((r for r in self._files.lock_waits if r.pid == pid), None):
            return self._on_lock(pid, None, request.flock)
        if "pipe" in blocked.channel and call is not Call.OTHER:
            writing = call is Call.WRITE
            ends = (f for f in files.values() if f.allows(writing) and pipes.is_pipe(f.link))
            seen = self._on_file(end, writing) if (end := next(ends, None)) else None
            return seen or _Seen(W.FULL_PIPE if writing else W.EMPTY_PIPE)
        if call in (Call.SOCKET, Call.ACCEPT):
            on = W.SOCKET if call is Call.SOCKET else W.CONNECTION
            sockets = (self._on_file(f, False) for f in files.values() if "socket:" in f.link)
            return next((seen for seen in sockets if seen and seen.on is on), _Seen(on))
        for file in filter(None, map(files.get, (1, 2))):
            if _is_full(file):
                return _Seen(W.FULL_PIPE, peers=self._other(file, True))
        # Terminals and TCP sockets share this channel.
        if blocked.channel == "wait_woken" or call is Call.READ:
            either = (f for f in files.values() if f.link.startswith(("socket:", *_TERMINALS)))
            if chosen := max(either, key=lambda f: f.link.startswith("socket:"), default=None):
                return self._on_file(chosen, False) or _Seen(W.UNKNOWN)
        return self._for_children(pid, W.UNKNOWN)


def _is_full(file: OpenFile) -> bool:
    """Only for a pipe without a name, since to open a FIFO would wake one that waits to open it."""
    fd = pipes.reopen(file.path, file.link) if file.link.startswith("pipe:") else None
    if fd is None:
        return False
    try:
        return pipes.is_filling(fd)
    finally:
        os.close(fd)
