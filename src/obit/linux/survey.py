"""The facts about a tree that are too dear to read for every process."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Callable, Container

from obit.linux import pipes, procfs
from obit.linux.libc import mask_of, share_stdin
from obit.model.process import Process, Stdin

_SCRIPT_READ = 1 << 18


def stdin_of(pid: int) -> str:
    return procfs.link(procfs.folder(pid) + "/fd/0")


def survey(
    table: dict[int, Process],
    number: int,
    outside: Container[str],
    is_shell: Callable[[Process], bool],
) -> None:
    """Fill in what a stop by signal `number` asks about parents, shells' children and readers.

    `outside` has the pipes that the job was given, as opposed to those that it made.
    """
    inputs = {pid: stdin_of(pid) for pid in table}
    fifos = {link for link in set(inputs.values()) if link not in outside and pipes.is_pipe(link)}
    readers = [process for process in table.values() if inputs[process.pid] in fifos]
    parents = {table[p.ppid] for p in table.values() if p.ppid in table}
    for process in parents.union(readers):
        identify(process)
        if is_shell(process):
            process.waiting_at = waiting_at(process.pid)
            process.blocked = 0  # a shell blocks a signal only to put it off, never to handle it
    asked = mask_of([number, signal.SIGTERM])
    for process in table.values():
        parent = table.get(process.ppid)
        if parent is not None and parent.caught & asked and is_shell(parent):
            identify(process)
            process.stdin = _compare_stdin(process, inputs[process.pid], inputs[parent.pid])
    if readers:
        writers = pipes.writers(table, fifos, readers)
        for reader in readers:
            reader.reads_pipe = True
            reader.writers = tuple(writers.get(inputs[reader.pid], set()) - {reader.pid})


def identify(process: Process) -> None:
    if not process.program:
        base = procfs.folder(process.pid)
        process.program = procfs.link(base + "/exe").removesuffix(" (deleted)").rpartition("/")[2]
        words = procfs.contents(base + "/cmdline", limit=_SCRIPT_READ)
        process.argv = tuple(os.fsdecode(words).removesuffix("\0").split("\0"))
        process.blocked |= awaited(process.pid)
        process.wait_options = _wait_options(base)


def _wait_options(base: str) -> int | None:
    """Only the lowest two bits, WNOHANG and WUNTRACED.

    They are in the third argument of wait4 and the fourth of waitid. The other of the two is an
    aligned pointer, so the call need not be known by its number, which differs among machines.
    """
    if procfs.contents(base + "/wchan") != b"do_wait":
        return None
    third, fourth, *_ = *procfs.contents(base + "/syscall").split()[3:5], b"0", b"0"
    return (int(third, 16) | int(fourth, 16)) & 3


def _compare_stdin(child: Process, link: str, parents: str) -> Stdin:
    shared = link == parents and share_stdin(child.pid, child.ppid)
    if shared is None:  # tell two openings of /dev/null apart by their flags, if they differ
        pair = (procfs.folder(pid) + "/fdinfo/0" for pid in (child.pid, child.ppid))
        first, second = (procfs.field(procfs.contents(path), b"flags") for path in pair)
        if first == second:
            return "other" if link == os.devnull else "shared"
    return "shared" if shared else "null" if link == os.devnull else "other"


def waiting_at(pid: int) -> str:
    """The system call and stack pointer of a sleeping process; empty if it runs or is hidden."""
    words = procfs.contents(procfs.folder(pid) + "/syscall").split()
    return (words[0] + b" " + words[-2]).decode() if len(words) > 3 else ""


def awaited(pid: int) -> int:
    """The signals for which a process sleeps in sigwait(3), during which no mask shows them."""
    base = procfs.folder(pid)
    if b"sigtimedwait" not in procfs.contents(base + "/wchan"):
        return 0
    try:
        address = int(procfs.contents(base + "/syscall").split()[1], 16)
        with open(base + "/mem", "rb", buffering=0) as memory:
            return int.from_bytes(os.pread(memory.fileno(), 8, address), sys.byteorder)
    except (OSError, IndexError, OverflowError):  # it has woken, or it is not ours to read
        return 0


def widen_masks(process: Process) -> None:
    """Add the real-time signals, which `stat` leaves out."""
    text = procfs.contents(procfs.folder(process.pid) + "/status")
    masks = [procfs.field(text, name) for name in (b"SigBlk", b"SigIgn", b"SigCgt")]
    if all(masks):
        process.blocked, process.ignored, process.caught = (int(mask[0], 16) for mask in masks)


def pending(pid: int) -> int:
    """The mask of the signals that have been sent to a process, and that it has yet to take."""
    text = procfs.contents(procfs.folder(pid) + "/status")
    shared, own = (int(b"".join(procfs.field(text, n)) or b"0", 16) for n in (b"ShdPnd", b"SigPnd"))
    return shared | own


def read_script(shell: Process) -> None:
    """bash keeps its script open as descriptor 255; with -c, it is among the arguments."""
    path = procfs.folder(shell.pid) + "/fd/255"
    text = procfs.contents(path, limit=_SCRIPT_READ) if os.path.isfile(path) else b""
    shell.script = "\n".join((*shell.argv, text.decode(errors="replace")))


def listening_at(pid: int) -> list[str]:
    """The names of the Unix sockets on which a process listens. An abstract one begins with @."""
    base, held = procfs.folder(pid), pipes.held_by(pid)
    rows = (line.split() for line in os.fsdecode(procfs.contents(base + "/net/unix")).splitlines())
    # The fourth column has the flag __SO_ACCEPTCON, the seventh the inode, and the last the name.
    return [r[7] for r in rows if len(r) == 8 and r[3] == "00010000" and f"socket:[{r[6]}]" in held]
