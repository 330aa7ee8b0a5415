"""Decides, on evidence, whether the kernel has killed one of the job's processes for memory."""

from __future__ import annotations

import signal

from obit.decide.triggers import Emit, LimitReached
from obit.keeper.log import Log
from obit.keeper.spawn.reaper import OwnReaper
from obit.linux.oom import OomWatch
from obit.model import events
from obit.model.reasons import Kind
from obit.model.status import Exit
from obit.model.stop import MACHINE_LIMIT, OUTER_LIMIT, StopRequest
from obit.model.units import format_size


class OomEvidence:
    """The job's own cgroup counts its kills exactly.

    The cgroup that obit is in, a container's, also counts those of its neighbours. A kill there is
    taken for the job's only if one of its processes died of a SIGKILL that obit did not send, or
    was so large that the kernel, which kills the largest, could have chosen no other.
    """

    def __init__(self, log: Log, emit: Emit, outer: OomWatch, reaper: OwnReaper) -> None:
        self._log, self._emit, self._outer, self._reaper = log, emit, outer, reaper
        self._kills_before = outer.kills()
        self._closed = False
        self.found = False  # the kernel or obit has killed for memory

    @property
    def counted(self) -> bool:
        return self._outer.kills() > self._kills_before

    def look(self, exit: Exit | None) -> bool:
        """Returns `found`. `exit` is that of a process which is about to be reaped."""
        if self._closed:
            return False
        if not self.found and self.counted:
            limit = self._outer.limit()
            killed = self._reaper.kills or (exit and exit.status == 128 + signal.SIGKILL)
            by_obit = events.last(events.Killed, self._log.events)
            if (killed and not by_obit) or (limit and self._reaper.largest > limit / 2):
                self.confirm()
        return self.found

    def confirm(self) -> None:
        """One of the job's processes was killed at a limit that is not the job's own."""
        if not self.found:
            self.found = True
            limit = self._outer.limit()
            where = f"at an outer limit of {format_size(limit)}" if limit else "on a full machine"
            message = f"the kernel's OOM killer killed one of its processes, {where}"
            request = StopRequest(
                reason=Kind.MEMORY_LIMIT,
                message=message,
                limit=OUTER_LIMIT if limit else MACHINE_LIMIT,
            )
            self._emit(LimitReached(request=request, has_killed=True))

    def close(self) -> None:
        self._closed = True
        if not self.found and self.counted:
            message = (
                "the kernel killed a process of obit's cgroup for memory while the job ran, and"
                " nothing shows that it was one of the job's"
            )
            self._log.write(events.Doubt(message=message))
