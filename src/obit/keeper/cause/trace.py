"""The keeper's end of helpers/tracer.py, the process that follows a job under --trace."""

from __future__ import annotations

import os
import socket

from obit.keeper.cause.deaths import DeathWatch
from obit.keeper.examiner.protocol import Traced
from obit.keeper.log import Log
from obit.keeper.spawn.helper import Helper
from obit.keeper.spawn.reaper import OwnReaper
from obit.linux import pidfd
from obit.linux.spawn import LaunchError
from obit.model.cause import Watching
from obit.model.events import TraceFailed
from obit.model.record import Data
from obit.wire.channel import Channel
from obit.wire.loop import Loop


def usual_watching() -> Watching:
    """Without --trace."""
    return "pidfd" if pidfd.gives_statuses() else "output"


class Trace:
    """A job that cannot be traced runs all the same."""

    def __init__(self, loop: Loop, log: Log, reaper: OwnReaper, deaths: DeathWatch) -> None:
        self._loop, self._log, self._reaper, self._deaths = loop, log, reaper, deaths
        self._helper: Helper | None = None
        self._failed = False

    def start(self) -> tuple[int, str] | None:
        """Returns the `tracer` of the job's SpawnPlan."""
        address = f"obit-trace-{os.urandom(12).hex()}"
        try:
            with socket.socket(socket.AF_UNIX) as listener:
                listener.bind("\0" + address)
                listener.listen(4096)
                fds = {4: listener.fileno()}
                helper = Helper.quiet(self._reaper, self._log, "obit.helpers.tracer", fds, False)
        except (LaunchError, OSError) as error:  # processes, memory or descriptors have run out
            self._fail(str(error))
            return None
        self._helper, self._channel = helper, Channel(self._loop, helper.socket, self._hear)
        self._channel.on_close = lambda: self._fail("its tracer has ended")
        self._deaths.hear_tracer = self._catch_up
        return helper.pid, address

    def close(self) -> None:
        """The kernel lets the job go on untraced, with any signal that was on its way."""
        if self._helper:
            self._channel.on_close = lambda: None
            self._channel.close()
            self._helper.kill()
            self._reaper.base_plan = self._reaper.base_plan.replace(tracer=None)

    def _catch_up(self) -> None:
        while self._channel.receive():
            pass

    def _hear(self, data: Data) -> None:
        told = Traced.from_data(data)
        if told.end:
            self._deaths.traced(told.end, told.ancestors)
        elif told.error:
            self._fail(told.error)

    def _fail(self, why: str) -> None:
        if not self._failed:
            self._failed = True
            self._log.write(TraceFailed(watching=usual_watching()))
            self._log.note(f"--trace cannot follow the job, which goes on without it: {why}")
