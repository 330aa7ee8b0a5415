"""Decides, on evidence, whether the kernel has killed one of the job's processes for memory."""

from __future__ import annotations

from obit.model.reasons import Kind
from obit.model.signals import signal
from obit.model.units import format_size

TYPE_CHECKING = False
if TYPE_CHECKING:
    from obit.keeper.job import Job
    from obit.model.report import Exit


class OomEvidence:
    """The job's own cgroup counts its kills exactly.

    The cgroup that obit is in, a container's, also counts those of its neighbours. A kill there is
    taken for the job's only if one of its processes died of a SIGKILL that obit did not send, or
    was so large that the kernel, which kills the largest, could have chosen no other.
    """

    def __init__(self, job: Job) -> None:
        self._job, self._outer = job, job.keeper.outset.outer_memory
        ahead = job.keeper.outset.head_start
        self._kills_before = ahead.oom_kills if ahead else self._outer.kills()
        self.found = False

    def look(self, exit: Exit | None = None) -> None:
        """`exit` is that of a process which is about to be reaped."""
        job = self._job
        if job.meter:
            job.meter.check_kernel_kills()
        if self.found or job.phase != "ordinary" or self._outer.kills() <= self._kills_before:
            return
        limit = self._outer.limit()
        killed = job.nursery.kills or (exit and exit.status == 128 + signal.SIGKILL)
        by_obit = any(event["event"] == "kill" for event in job.log.journal.events)
        if (killed and not by_obit) or (limit and job.nursery.largest > limit / 2):
            self.confirm()

    def confirm(self) -> None:
        if not self.found:
            limit = self._outer.limit()
            where = f"at an outer limit of {format_size(limit)}" if limit else "on a full machine"
            message = f"the kernel's OOM killer killed one of its processes, {where}"
            self._job.limit_reached(Kind.MEMORY_LIMIT, message, certain=True)
            self.found = True

    def note_doubt(self) -> None:
        if not self.found and self._outer.kills() > self._kills_before:
            self._job.log.write(
                "doubt",
                message="the kernel killed a process of obit's cgroup for memory while the job"
                " ran, and nothing shows that it was one of the job's",
            )
