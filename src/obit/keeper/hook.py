"""`--before-stop`: a command that looks at the job before it is disturbed."""

from __future__ import annotations

import os

from obit.keeper.tree import Tree
from obit.linux.spawn import Launch, LaunchError, spawn
from obit.model.units import format_duration

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from obit.keeper.job import Job
    from obit.model.report import Exit


class Hook:
    """It runs outside the job's cgroup, and its output joins the job's standard error."""

    def __init__(self, job: Job, command: str, then: Callable[[], object]) -> None:
        self._job, self._then = job, then
        self._pid: int | None = None
        pids = [pid for run in job.runs.values() for pid in run.tree.processes()]
        leaders = [run.pid for run in job.runs.values() if run.pid in pids]
        env = {
            "OBIT_PIDS": " ".join(map(str, pids)),
            "OBIT_PID": "".join(map(str, (leaders or pids)[:1])),
            "OBIT_REASON": str(job.log.reasons[0].kind),
        }
        launch = Launch(argv=["/bin/sh", "-c", command], env=env, folder=job.context.folder)
        self._timer = job.loop.call_later(job.spec.before_stop_timeout, self._overran)
        errors = job.output.console(2)
        null = os.open(os.devnull, os.O_RDWR)
        fds = {0: null, 1: errors if errors != 2 or os.get_inheritable(2) else null}
        try:
            heritage = job.nursery.heritage.replace(cgroup=None, group="ours")
            self._pid = spawn(launch, fds | {2: fds[1]}, heritage)
        except LaunchError as error:
            job.log.note(f"--before-stop could not be run: {error}")
            job.loop.call_later(0, self._finish)
        else:
            job.nursery.adopt_helper(self._pid, self._ended)
            job.log.write("before-stop", pid=self._pid)
        finally:
            os.close(null)

    def abandon(self) -> None:
        """Kill it. What it leaves is taken for the job's, and ends with the job."""
        self._timer.cancel()
        if (pid := self._pid) is not None:
            self._pid = None
            Tree(lambda: [pid], self._job.log, {}, "").kill()

    def _overran(self) -> None:
        limit = format_duration(self._job.spec.before_stop_timeout)
        self._job.log.note(f"--before-stop was killed after {limit}; try --before-stop-timeout")
        self.abandon()
        self._then()

    def _ended(self, exit: Exit) -> None:
        if self._pid is not None:
            self._pid = None
            if exit.code != 0:
                self._job.log.note(f"--before-stop failed: {exit.describe()}")
            self._job.loop.call_later(0, self._finish)

    def _finish(self) -> None:
        self._timer.cancel()
        self._then()
