"""The keeper's end of a job's companion: a helper that follows one attempt and has the last word.

The companion is the `main` of the module that the spec names. Its descriptor 3 is a client of the
control socket. No stop touches it, and the attempt does not end until it has exited.
"""

from __future__ import annotations

import _socket
import os

from obit.linux import pidfd, procfs
from obit.linux.inherited import Signals
from obit.linux.spawn import ALL_SIGNALS, Heritage, Launch, python_command, spawn
from obit.model.signals import signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from obit.keeper.job import Job
    from obit.keeper.loop import Timer
    from obit.model.report import Exit

_PATIENCE = 30.0  # once the job is over


class Companion:
    def __init__(self, job: Job, module: str) -> None:
        """Raises LaunchError."""
        self._job = job
        self._then: Callable[[], object] | None = None
        self._timer: Timer | None = None
        home = {name: value for name, value in job.spec.env.items() if name == "OBIT_HOME"}
        heritage = Heritage(
            env=job.assignment.environ | home,
            signals=Signals(blocked=ALL_SIGNALS),
            umask=job.assignment.umask,
            group="ours",
        )
        ours, theirs = _socket.socketpair()
        null = os.open(os.devnull, os.O_RDWR)
        try:
            fds = {0: null, 1: null, 3: theirs.fileno()}
            pid = spawn(Launch(argv=python_command(module)), fds, heritage)
        finally:
            theirs.close()
            os.close(null)
        self._process = procfs.read(pid)
        job.keeper.serve(ours)
        job.nursery.adopt_helper(pid, self._ended)
        job.log.write("helper", pid=pid)

    @property
    def running(self) -> bool:
        return self._process is not None

    def finish(self, then: Callable[[], object]) -> None:
        """Tell it that no process is left, and go on when it has exited."""
        self._then = then
        self._timer = self._job.loop.call_later(_PATIENCE, self._kill)
        nursery = self._job.nursery
        self._job.log.write("over", cpu=nursery.cpu, memory=nursery.largest)

    def _kill(self) -> None:
        if self._process:
            pidfd.send(self._process.pid, self._process.start, signal.SIGKILL)

    def _ended(self, exit: Exit) -> None:
        self._process = None
        if exit.code != 0:
            self._job.log.note(f"the helper for its policies and event log {exit.describe()}")
        if self._timer and self._then:
            self._timer.cancel()
            self._job.loop.call_later(0, self._then)
