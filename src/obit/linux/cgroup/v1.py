"""A job's cgroup in the v1 memory hierarchy.

The kernel's account is Documentation/admin-guide/cgroup-v1/memory.rst.
"""

from __future__ import annotations

import os
import select
import time

from obit.linux.cgroup.base import Cgroup, Unavailable, read_counters, write
from obit.linux.cgroup.place import read

_KILL_PATIENCE = 0.1
_LARGEST_FATAL_CHARGE = 8  # pages: a larger allocation fails instead of killing


class CgroupV1(Cgroup):
    version = 1

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._kills: dict[str, int] = {}

    def set_up(self, memory: int | None) -> None:
        parent = os.path.dirname(self.path)
        if self._number("memory.use_hierarchy") == 0:
            # Possible before Linux 5.11. Only the root, which has no limit, has a release_agent.
            if not os.path.exists(f"{parent}/release_agent"):
                raise Unavailable(f"a cgroup beneath {parent} would escape its memory limit")
            write(f"{self.path}/memory.use_hierarchy", 1)
        if memory is not None:
            self._limit(memory)
        self._arm()

    def _limit(self, memory: int) -> None:
        write(f"{self.path}/memory.limit_in_bytes", memory)
        try:
            write(f"{self.path}/memory.memsw.limit_in_bytes", memory)
        except FileNotFoundError:  # swap is not accounted; at 0, the limit never pushes into it
            write(f"{self.path}/memory.swappiness", 0)
        # oom_kill_disable is inherited, and would make the job hang at its limit.
        if b"oom_kill_disable 1" in read(f"{self.path}/memory.oom_control"):
            write(f"{self.path}/memory.oom_control", 0)

    def _arm(self) -> None:
        event = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        self.alarm = (event, select.EPOLLIN)
        control = os.open(f"{self.path}/memory.oom_control", os.O_RDONLY)
        try:
            write(f"{self.path}/cgroup.event_control", f"{event} {control}")
        finally:
            os.close(control)

    def oom_kills(self) -> int:
        known = sum(self._kills.values())
        # The event comes before the kernel has chosen a victim, and no other follows the kill.
        # The wait is bounded because an ancestor's event comes here too, whoever its victim is.
        deadline = time.monotonic() + (_KILL_PATIENCE if self._clear_alarm() else 0)
        while not (kills := self._count_kills()) > known and time.monotonic() < deadline:
            time.sleep(0.001)
        return kills

    def _clear_alarm(self) -> bool:
        try:
            return self.alarm is not None and os.eventfd_read(self.alarm[0]) > 0
        except BlockingIOError:  # it had not fired
            return False

    def _count_kills(self) -> int:
        """A kill is counted in the victim's own cgroup alone, which the job may later remove."""
        for folder in self._folders():
            if kills := read_counters(f"{folder}/memory.oom_control").get("oom_kill"):
                self._kills[folder] = kills
        return sum(self._kills.values())

    def reached_limit(self) -> bool:
        # failcnt will not do: it stays 0 when the limit on memory and swap together refuses first.
        limit = self._number("memory.limit_in_bytes")
        slack = _LARGEST_FATAL_CHARGE * os.sysconf("SC_PAGE_SIZE")
        return limit is not None and (self.peak() or 0) + slack >= limit

    def memory(self) -> int | None:
        stat = read_counters(f"{self.path}/memory.stat")
        # The anonymous lists hold shared memory and tmpfs too, and leave out MADV_FREE pages.
        kinds = ("active_anon", "inactive_anon", "unevictable", "swap")
        return sum(stat.get(f"total_{kind}", 0) for kind in kinds) if stat else None

    def peak(self) -> int | None:
        with_swap = self._number("memory.memsw.max_usage_in_bytes")
        return with_swap or self._number("memory.max_usage_in_bytes")
