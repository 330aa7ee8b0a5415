"""The process table, as /proc shows it. See proc(5).

Any process can end between two reads, so a missing file here is an answer and not an error.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from itertools import chain

from obit.model.process import Process

TICK = 1 / os.sysconf("SC_CLK_TCK")
_CROWD = 256
_ARGUMENTS_READ = 1024
_PAGE = os.sysconf("SC_PAGE_SIZE")


def contents(path: str, dir_fd: int | None = None, limit: int = 1 << 24) -> bytes:
    """Empty if the process has gone, or the file is not ours to read."""
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK, dir_fd=dir_fd)
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return b""
    try:
        data = chunk = os.read(fd, min(limit, 4096))
        # Lists come a page at a time, and a page ends at the last entry that fits.
        while len(chunk) > 2048 and len(data) < limit:
            chunk = os.read(fd, 65536)
            data += chunk
    except OSError:  # it ended after the open
        return b""
    finally:
        os.close(fd)
    return data


def link(path: str) -> str:
    """Empty if the process has gone, the descriptor is closed, or it is not ours to read."""
    try:
        return os.readlink(path)
    except OSError:
        return ""


def field(text: bytes, name: bytes) -> list[bytes]:
    """The words after "Name:" in a file such as `status`."""
    return text.partition(b"\n" + name + b":")[2].partition(b"\n")[0].split()


def _namespace_depth() -> int:
    """How far our pid namespace lies beneath the one that /proc was mounted for.

    It is above zero after `unshare --pid` without a new /proc. Pids are then translated here, so
    that the rest of obit sees only its own.
    """
    try:
        if os.readlink("/proc/self") == str(os.getpid()):
            return 0
    except OSError:  # there is no /proc, which `available` reports
        return 0
    return max(len(field(contents("/proc/self/status"), b"NSpid")) - 1, 0)


_DEPTH = _namespace_depth()
if _DEPTH:  # or else `obit submit` would load ctypes for nothing
    from obit.linux.libc import pidfd_open


def _ours(listed: int, name: bytes = b"NSpid") -> int:
    numbers = field(contents(f"/proc/{listed}/status"), name)
    return int(numbers[_DEPTH]) if len(numbers) > _DEPTH else 0


def folder(pid: int) -> str:
    if not _DEPTH:
        return f"/proc/{pid}"
    try:
        fd = pidfd_open(pid)
    except OSError:  # it has gone
        return "/proc/0"
    listed = field(contents(f"/proc/self/fdinfo/{fd}"), b"Pid")
    os.close(fd)
    return f"/proc/{int(listed[0]) if listed else 0}"


def available() -> bool:
    return os.path.exists("/proc/self/stat")


def read(pid: int) -> Process | None:
    """Masks cover signals 1 to 31 only; `survey.widen_masks` reads the rest."""
    # The command is in parentheses and may hold any byte, ")" included.
    head, _, tail = contents(folder(pid) + "/stat").rpartition(b") ")
    f = tail.split(None, 32)
    if len(f) < 33:
        return None
    listed, _, command = head.partition(b" (")
    ppid, pgid, session = int(f[1]), int(f[2]), int(f[3])
    if _DEPTH:
        ppid, pgid = _ours(ppid), _ours(int(listed), b"NSpgid")
        session = _ours(int(listed), b"NSsid")
    return Process(
        pid,
        ppid,
        command.decode(errors="surrogateescape"),
        int(f[19]),
        pgid,
        f[0].decode(),
        int(f[29]),
        int(f[30]),
        int(f[31]),
        int(f[17]),
        (int(f[11]) + int(f[12]) + int(f[13]) + int(f[14])) * TICK,
        int(f[21]) * _PAGE,
        session,
    )


def arguments(pid: int) -> tuple[str, ...]:
    """The start of its command line, which a zombie no longer has."""
    text = contents(folder(pid) + "/cmdline", limit=_ARGUMENTS_READ).rstrip(b"\0")
    return tuple(os.fsdecode(text).split("\0")) if text else ()


def zombie_status(pid: int) -> int | None:
    """The wait status of a process that has ended and is not yet reaped. 0 if it is hidden."""
    fields = contents(folder(pid) + "/stat").rpartition(b") ")[2].split()
    return int(fields[49]) if len(fields) > 49 and fields[0] in b"ZX" else None


def start_of(dir_fd: int) -> int | None:
    fields = contents("stat", dir_fd).rpartition(b") ")[2].split(None, 20)
    return int(fields[19]) if len(fields) > 20 else None


def is_running(pid: int, start: int) -> bool:
    process = read(pid)
    return process is not None and process.start == start and process.alive


def uptime() -> float:
    """The clock of which a process's `start` counts ticks."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def has_terminal() -> bool:
    """Whether this process has a controlling terminal."""
    return contents("/proc/self/stat").rpartition(b") ")[2].split()[4:5] not in ([], [b"0"])


def last_pid() -> bytes:
    """Changes whenever anything in our pid namespace forks."""
    return contents("/proc/loadavg").rpartition(b" ")[2]


def all_pids() -> list[int]:
    listed = [int(name) for name in os.listdir("/proc") if name.isdigit()]
    if not _DEPTH:
        return listed
    return [pid for entry in listed if (pid := _ours(entry)) and folder(pid) == f"/proc/{entry}"]


def _children_listed(pid: int, threads: int) -> list[int]:
    base = folder(pid)
    if threads == 1:
        text = contents(f"{base}/task/{base[6:]}/children")
    else:  # a child is listed under the thread that forked it
        try:
            tids = os.listdir(base + "/task")
        except OSError:  # it has gone
            return []
        text = b" ".join(contents(f"{base}/task/{tid}/children") for tid in tids)
    pids = list(map(int, text.split()))
    return [ours for listed in pids if (ours := _ours(listed))] if _DEPTH else pids


def _children_by_scan() -> Callable[[int, int], list[int]]:
    by_parent: dict[int, list[int]] = {}
    for process in filter(None, map(read, all_pids())):
        by_parent.setdefault(process.ppid, []).append(process.pid)
    return lambda pid, _threads: by_parent.get(pid, [])


def lists_children() -> bool:
    """Whether the kernel was built with CONFIG_PROC_CHILDREN."""
    return os.path.exists("/proc/thread-self/children")


def child_lister() -> Callable[[int, int], list[int]]:
    """For one look at a tree. It takes a pid and its count of threads, or 0 if that is unknown."""
    return _children_listed if lists_children() else _children_by_scan()


def children(pid: int) -> list[int]:
    """Zombies too. Exact for the caller's own children, since only a reaping hides an entry."""
    return child_lister()(pid, 0)


def walk(roots: Callable[[], list[int]]) -> Iterator[Process]:
    """The processes that `roots` gives and all beneath them, zombies too, parents first.

    A process's children are listed only after it has been yielded, so one that the caller kills
    at once cannot fork out of sight; in a crowd, a later walk finds such a child. The roots are
    asked for again, since a process whose parent ends during the walk moves there.
    """
    list_children = child_lister()
    seen: set[int] = set()
    childless: set[int] = set()
    for _ in range(3):
        fresh = [pid for pid in roots() if pid not in seen]
        if not fresh:
            return
        queue: list[Process] = []
        # Each root is read only when its turn comes, so that what the caller acts on is recent.
        for process in chain(filter(None, map(read, fresh)), queue):
            if process.pid not in seen:
                seen.add(process.pid)
                yield process
                if process.pid in childless or not process.alive:
                    continue
                if listed := list_children(process.pid, process.threads):
                    queue.extend(_proven_children(process, listed, list_children))
                    childless |= _childless_among(listed) if len(listed) >= _CROWD else set()


def _childless_among(crowd: list[int]) -> set[int]:
    """Asking the few other processes for their parents is cheaper than asking a crowd for children.

    The crowd are siblings, so none is another's parent.
    """
    others = set(all_pids()).difference(crowd)
    if len(others) > len(crowd) // 2:
        return set()
    return set(crowd).difference(other.ppid for other in map(read, others) if other)


def _proven_children(
    parent: Process, listed: list[int], list_children: Callable[[int, int], list[int]]
) -> list[Process]:
    found = {pid: read(pid) for pid in listed}
    if None in found.values() or parent.state == "R":
        # The kernel may skip a live child when another is reaped during the listing.
        again = list_children(parent.pid, parent.threads)
        found |= {pid: read(pid) for pid in again if pid not in found}
    # A pid proves nothing by itself. These named the parent's pid while it still held it.
    still = read(parent.pid)
    if still is None or still.start != parent.start:
        return []
    return [child for child in found.values() if child and child.ppid == parent.pid]


def ancestors(pid: int) -> list[int]:
    line: list[int] = []
    while (process := read(pid)) and process.ppid and process.ppid not in line:
        pid = process.ppid
        line.append(pid)
    return line


def marked(name: str, value: str) -> list[int]:
    """The processes that were started with this variable in their environment."""
    entry = b"\0" + os.fsencode(f"{name}={value}") + b"\0"
    return [pid for pid in all_pids() if entry in b"\0" + contents(folder(pid) + "/environ")]


def proportional_memory(process: Process) -> int:
    """Its share of the memory that the kernel cannot drop, swap included; not mapped files.

    Takes about 11 ms for each GiB.
    """
    text = contents(folder(process.pid) + "/smaps_rollup")
    if not text:  # it has gone, or it is not dumpable
        fresh = read(process.pid)
        return fresh.rss if fresh and fresh.start == process.start else 0
    names = (b"Pss_Anon", b"Pss_Shmem") if b"Pss_Anon" in text else (b"Pss",)
    return 1024 * sum(int(words[0]) for n in (*names, b"SwapPss") if (words := field(text, n)))
