"""The end of an attempt, once its steps are over: nothing is left, and its output is written."""

from __future__ import annotations

import time

from obit.keeper.context import remove_private_folder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from obit.keeper.job import Job
    from obit.keeper.loop import Timer

_OUTPUT_PATIENCE = 2.0  # a slow reader keeps the ending from the journal for no longer


class Ending:
    """Takes a job through its phases "sweeping" and "draining" to "ended"."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._timer: Timer | None = None
        self._recorded = False

    def begin(self) -> None:
        job = self._job
        job.phase = "sweeping"
        if job.wardens:
            job.wardens.dismiss()
        job.nursery.listeners.append(self._swept)
        job.nursery.reap()

    def abandon_output(self, patience: float = _OUTPUT_PATIENCE) -> None:
        job = self._job

        def abandon() -> None:
            if job.phase == "draining" and job.output.relay:
                job.log.note("the last of its output was dropped, since nothing was reading it")
                job.output.relay.kill()

        job.loop.call_later(patience, abandon)

    def _swept(self, empty: bool) -> None:
        job = self._job
        helpers = [helper for helper in (job.output.relay, job.companion) if helper]
        if not empty:  # only --before-stop can have left a process that belongs to no run
            job.tree_of(job.nursery.roots).kill()
        elif len(job.nursery.spared) <= sum(helper.running for helper in helpers):
            job.nursery.listeners.clear()
            if job.companion and job.companion.running:
                job.companion.finish(self._drain)
            else:
                self._drain()

    def _drain(self) -> None:
        job = self._job
        job.phase = "draining"
        job.output.close()
        relay = job.output.relay
        if relay is None or not relay.running:
            self._end()
            return
        relay.on_exit = self._end
        relay.finish()
        self._timer = job.loop.call_later(_OUTPUT_PATIENCE, self._wait_for_reader)

    def _wait_for_reader(self) -> None:
        self._record()
        if self._job.was_stopped or self._job.interrupted:
            self.abandon_output(self._job.spec.grace)

    def _end(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._record()
        self._job.phase = "ended"

    def _record(self) -> None:
        if self._recorded:
            return
        self._recorded = True
        job = self._job
        job.log.closed = True
        cpu, peak = job.nursery.cpu, job.nursery.largest
        if job.meter:
            cpu, peak = job.meter.usage(cpu, peak)
            job.meter.close()
        remove_private_folder(job.context.private_folder)
        usage = {"wall": job.log.at(), "cpu": round(cpu, 3), "peak_memory": peak}
        if job.stage is None:
            job.log.write("verdict", exit=job.verdict.exit.__dict__, step=None)
        job.log.write("end", time=time.time(), usage=usage if job.stage else {})
