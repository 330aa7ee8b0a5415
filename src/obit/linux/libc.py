"""The few C calls that `os` lacks."""

import ctypes
import os
import sys
from collections.abc import Iterable
from functools import cache

libc = ctypes.CDLL(None, use_errno=True)
Long = ctypes.c_long

_PR_SET_NAME = 15
_PR_SET_CHILD_SUBREAPER = 36
_SIGSET_BYTES = 128
_MFD_CLOEXEC = 1
_CLONE_VM, _CLONE_VFORK = 0x100, 0x4000
ANY_CHILD = 0x40000000  # __WALL: wait for threads too, and for children that send no SIGCHLD
# On every architecture but Alpha and MIPS.
_SYS_PIDFD_SEND_SIGNAL, _SYS_PIDFD_OPEN = Long(424), Long(434)
_MACHINE = os.uname().machine
_WAITID = {"x86_64": 247, "aarch64": 95, "riscv64": 95, "ppc64le": 272, "s390x": 281}
_KCMP = {"x86_64": 312, "aarch64": 272, "riscv64": 272, "ppc64le": 354, "s390x": 343}


def checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def strings(items: list[bytes]) -> ctypes.Array[ctypes.c_char_p]:
    """A NULL-terminated `char *[]`."""
    array = _string_array((len(items) | 63) + 1)()
    array[: len(items)] = [*items]
    return array


@cache
def _string_array(length: int) -> type[ctypes.Array[ctypes.c_char_p]]:
    """ctypes makes a new type for each length, which is slow, so callers round theirs."""
    return ctypes.c_char_p * length


def mask_of(signals: Iterable[int]) -> int:
    return sum({1 << (number - 1) for number in signals})


def sigset(mask: int) -> bytes:
    return mask.to_bytes(8, sys.byteorder).ljust(_SIGSET_BYTES, b"\0")


def become_subreaper() -> None:
    """Orphans beneath this process become its children, not init's. Forks do not inherit it."""
    checked(libc.prctl(_PR_SET_CHILD_SUBREAPER, Long(1), Long(0), Long(0), Long(0)))


def name_process(name: str) -> None:
    libc.prctl(_PR_SET_NAME, name.encode(), Long(0), Long(0), Long(0))


def ended_child() -> int:
    """The pid of a child that has ended already, or 0 where an emulator refuses to make one.

    It takes a tenth of the time of a fork. The caller reaps it, with ANY_CHILD.
    """
    stack = (ctypes.c_char * 1024)()  # enough for a function that only returns
    top = Long((ctypes.addressof(stack) + len(stack)) & ~15)
    pid: int = libc.clone(libc.getpid, top, _CLONE_VM | _CLONE_VFORK, None)
    return max(pid, 0)


def memory_file(name: str) -> int:
    """A descriptor of a file that exists only in memory. conda's Python lacks `os.memfd_create`."""
    return checked(libc.memfd_create(name.encode(), _MFD_CLOEXEC))


def pidfd_open(pid: int) -> int:
    """conda's Python lacks `os.pidfd_open`, and glibc before 2.36 its wrapper."""
    return checked(libc.syscall(_SYS_PIDFD_OPEN, pid, 0))


def pidfd_send_signal(fd: int, number: int) -> None:
    """conda's Python lacks `signal.pidfd_send_signal`, and glibc before 2.36 its wrapper."""
    checked(libc.syscall(_SYS_PIDFD_SEND_SIGNAL, fd, number, None, 0))


def share_stdin(first: int, second: int) -> bool | None:
    """Whether two processes read the same open file. None where kcmp(2) is refused."""
    number = _KCMP.get(_MACHINE)
    if number is None:
        return None
    order: int = libc.syscall(*map(Long, (number, first, second, 0, 0, 0)))
    return None if order < 0 else order == 0


def usage_of_zombie(pid: int) -> tuple[float, int] | None:
    """The CPU seconds and peak resident bytes of an ended child, with those that it reaped.

    The child stays to be reaped, which only the system call allows: libc's waitid lacks its fifth
    argument. None for a process that is no ended child of this one.
    """
    number, usage = _WAITID.get(_MACHINE), (Long * 18)()  # a struct rusage
    flags = os.WEXITED | os.WNOHANG | os.WNOWAIT
    if number is None or libc.syscall(*map(Long, (number, os.P_PID, pid, 0, flags)), usage) < 0:
        return None
    return (usage[0] + usage[2] + (usage[1] + usage[3]) / 1e6, usage[4] << 10) if usage[4] else None
