"""A job's cgroup in the unified hierarchy.

The kernel's account is Documentation/admin-guide/cgroup-v2.rst.
"""

from __future__ import annotations

import os
import select

from obit.linux.cgroup.base import (
    Cgroup,
    Unavailable,
    occupants,
    read_counters,
    remove_folder,
    write,
)
from obit.linux.cgroup.place import counters, read

# The anonymous lists hold shared memory and tmpfs too, and leave out MADV_FREE pages.
_UNRECLAIMABLE = (
    *("active_anon", "inactive_anon", "unevictable"),
    *("kernel_stack", "pagetables", "slab_unreclaimable", "sock"),
)


class CgroupV2(Cgroup):
    version = 2

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._parent, name = os.path.split(path)
        # Where obit's own processes wait, if they had to leave the parent. A rescuer finds it by
        # this name.
        self._leaf = f"{self._parent}/keeper-of-{name}"

    def set_up(self, memory: int | None, needs_memory: bool, own_pids: list[int]) -> None:
        # To move a process takes write access to the common ancestor of both its cgroups.
        if not os.access(f"{self._parent}/cgroup.procs", os.W_OK):
            raise Unavailable(f"{self._parent} is not delegated to this user")
        if read(f"{self.path}/cgroup.type").strip() != b"domain":
            raise Unavailable(f"{self._parent} is a threaded cgroup")
        if needs_memory and not has_memory(self.path):
            self._enable_memory(own_pids)
        if memory is not None:
            self._limit(memory)
        if has_memory(self.path):
            self.alarm = (os.open(f"{self.path}/memory.events", os.O_RDONLY), select.EPOLLPRI)
            self.oom_kills()  # the file polls as changed until it is first read

    def _enable_memory(self, own_pids: list[int]) -> None:
        """A cgroup that holds processes can give no controller to its children."""
        present = occupants(self._parent)
        if not set(present) <= set(own_pids):
            raise Unavailable(f"{self._parent} is shared with other processes")
        os.mkdir(self._leaf)
        _move(present, self._leaf)
        write(f"{self._parent}/cgroup.subtree_control", "+memory")

    def _limit(self, memory: int) -> None:
        write(f"{self.path}/memory.max", memory)
        write(f"{self.path}/memory.oom.group", 1)
        try:
            write(f"{self.path}/memory.swap.max", 0)
        except FileNotFoundError:  # swap is not accounted, which matters only if there is some
            if os.path.exists("/proc/swaps") and read("/proc/swaps").count(b"\n") > 1:
                raise Unavailable("this kernel does not account for swap") from None

    def oom_kills(self) -> int:
        if self.alarm is None:
            return read_counters(f"{self.path}/memory.events").get("oom_kill", 0)
        try:
            return counters(os.pread(self.alarm[0], 4096, 0)).get("oom_kill", 0)
        except OSError:  # someone has removed the cgroup
            return 0

    def reached_limit(self) -> bool:
        return read_counters(f"{self.path}/memory.events.local").get("oom", 0) > 0

    def memory(self) -> int | None:
        stat = read_counters(f"{self.path}/memory.stat")
        if not stat:
            return None
        swap = (self._number("memory.swap.current") or 0) - stat.get("swapcached", 0)
        return sum(stat.get(kind, 0) for kind in _UNRECLAIMABLE) + max(swap, 0)

    def peak(self) -> int | None:
        return self._number("memory.peak")  # since Linux 5.19

    def cpu(self) -> float | None:
        # cpu.stat is there even without the cpu controller.
        used = read_counters(f"{self.path}/cpu.stat").get("usage_usec")
        return None if used is None else used / 1e6

    def kill(self) -> bool:
        try:
            write(f"{self.path}/cgroup.kill", 1)
        except OSError:  # before Linux 5.14
            return False
        return True

    def remove(self) -> None:
        super().remove()
        # To take the controller away would lift the limit from a process that could not be killed.
        if not os.path.isdir(self._leaf) or self.pids():
            return
        try:
            write(f"{self._parent}/cgroup.subtree_control", "-memory")
            _move(occupants(self._leaf), self._parent)
        except OSError:  # a child has passed the controller on, so obit has to stay where it is
            return
        remove_folder(self._leaf)


def has_memory(folder: str) -> bool:
    """Whether the cgroup has the memory controller."""
    return b"memory" in read(f"{folder}/cgroup.controllers").split()


def _move(pids: list[int], folder: str) -> None:
    for pid in filter(None, pids):  # 0 would mean the writer
        try:
            write(f"{folder}/cgroup.procs", pid)
        except ProcessLookupError:  # it exited after it was listed
            pass
