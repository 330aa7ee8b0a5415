"""The tracer: follows a job under --trace, and tells its keeper how its processes end.

Descriptor 3 leads to the keeper. Descriptor 4 listens: each process that obit starts for the job
connects to it before its exec, and waits until the connection is closed.
"""

import os
import select
import socket
import threading
from collections import Counter
from time import monotonic

from obit.keeper.cause.members import is_background, rank_of
from obit.keeper.examiner.protocol import Traced
from obit.linux import procfs, ptrace
from obit.linux.libc import name_process
from obit.model.evidence import ProcessEnd
from obit.model.status import Exit
from obit.wire.codec import line
from obit.wire.sockets import peer_of

_ALIKE = 20  # ends of one program with one status, after which only a sample is told of
_SAMPLED_EVERY = 0.1  # seconds
_MOST_SORTS = 10_000


class _Tree:
    """One process that obit has started, and its descendants. It has a thread of its own."""

    def __init__(self, keeper: socket.socket, root: int) -> None:
        self._keeper, self._root = keeper, root
        self._exiting: dict[int, Traced | None] = {}
        self._failed: set[bytes] = set()  # the names of programs
        self._counts: Counter[tuple[bytes, int]] = Counter()
        self._sampled_at = 0.0

    def follow(self, waiting: socket.socket) -> None:
        with waiting:
            try:
                ptrace.seize(self._root)
            except OSError as error:  # Yama, seccomp, or another tracer
                self._tell(Traced(error=f"ptrace: {error.strerror}"))
        ptrace.follow(self._note, self._ended)

    def _note(self, pid: int, status: int) -> None:
        self._exiting[pid] = self._describe(pid) if self._matters(pid, status) else None

    def _ended(self, info: os.waitid_result) -> None:
        if info.si_pid not in self._exiting:
            self._note(info.si_pid, info.si_status)
        if (traced := self._exiting.pop(info.si_pid)) and traced.end:
            exit = Exit.of_child(info.si_code, info.si_status)
            self._tell(traced.replace(end=traced.end.replace(exit=exit)))

    def _matters(self, pid: int, status: int) -> bool:
        """A success does only if the same program has failed before: it may be a retry."""
        if not (status or self._failed):
            return False
        name = procfs.contents(procfs.folder(pid) + "/comm")
        if not (status or name in self._failed) or not _is_process(pid):
            return False
        if len(self._counts) > _MOST_SORTS:
            self._counts.clear()
            self._failed.clear()
        self._failed.add(name)
        self._counts[name, status] += 1
        if self._counts[name, status] > _ALIKE:
            if monotonic() < self._sampled_at + _SAMPLED_EVERY:
                return False
            self._sampled_at = monotonic()
        return True

    def _describe(self, pid: int) -> Traced | None:
        if (process := procfs.read(pid)) is None:
            return None
        parent = procfs.read(process.ppid)
        end = ProcessEnd(
            pid=pid,
            ppid=process.ppid,
            command=process.command,
            argv=procfs.arguments(pid),
            born=monotonic() - procfs.uptime() + process.start * procfs.TICK,
            parent=parent.command if parent else "",
            background=is_background(process),
            leader=pid == self._root,
            rank=rank_of(pid, process.ppid),
        )
        return Traced(end=end, ancestors=(*procfs.ancestors(pid), self._root))

    def _tell(self, traced: Traced) -> None:
        try:
            self._keeper.send(line(traced), socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)
        except OSError:  # the keeper is suspended or has gone, and the job must not wait for it
            pass


def _is_process(pid: int) -> bool:
    """As opposed to another thread of one."""
    status = procfs.contents(procfs.folder(pid) + "/status")
    return procfs.field(status, b"Tgid") == procfs.field(status, b"Pid")


def main() -> None:
    name_process("obit-tracer")
    # Any exit lets the job go on, whereas a thread that had died would leave it stopped.
    threading.excepthook = lambda _: os._exit(1)
    keeper, listener = socket.socket(fileno=3), socket.socket(fileno=4)
    try:
        while keeper not in select.select([keeper, listener], [], [])[0]:
            waiting, _ = listener.accept()
            pid, uid = peer_of(waiting)
            if uid == os.geteuid():
                threading.Thread(target=_Tree(keeper, pid).follow, args=(waiting,)).start()
            else:
                waiting.close()
    finally:
        os._exit(0)
