"""The keeper's end of a job's companion: a helper that follows one attempt and has the last word.

The companion is the `main` of the module that the spec names. Its descriptor 3 is a client of the
control socket. No stop touches it, and the attempt does not end until it has exited.
"""

from __future__ import annotations

import os
import socket
from collections.abc import Callable

from obit.decide.triggers import CompanionDone, Emit, StopAsked
from obit.keeper.log import Log
from obit.keeper.spawn.helper import Helper
from obit.keeper.spawn.reaper import OwnReaper
from obit.linux.spawn import LaunchError, SpawnPlan
from obit.model import events
from obit.model.assignment import Assignment
from obit.model.reasons import Kind
from obit.model.status import Exit
from obit.model.stop import StopRequest
from obit.wire.loop import Loop, Timer

_PATIENCE = 30.0  # once the job is over


class Companion:
    def __init__(self, loop: Loop, log: Log, emit: Emit, reaper: OwnReaper) -> None:
        self._loop, self._log, self._emit, self._reaper = loop, log, emit, reaper
        self._helper: Helper | None = None
        self._timer: Timer | None = None

    def start(self, assignment: Assignment, serve: Callable[[socket.socket], object]) -> None:
        """Does nothing for a job that has no companion."""
        if not (module := assignment.spec.companion):
            return
        home = {name: value for name, value in assignment.spec.env.items() if name == "OBIT_HOME"}
        plan = SpawnPlan(env=assignment.environ | home, umask=assignment.umask)
        null = os.open(os.devnull, os.O_RDWR)
        try:
            fds = {0: null, 1: null}
            self._helper = Helper(self._reaper, self._log, module, plan, fds, self._ended)
        except LaunchError as error:
            message = f"the helper for its policies did not start: {error}"
            self._emit(StopAsked(request=StopRequest(reason=Kind.LIMITS_FAILED, message=message)))
        else:
            serve(self._helper.socket)
        finally:
            os.close(null)

    def finish(self) -> None:
        """Tell it that no process is left, and emit CompanionDone when it has exited."""
        if self._helper and self._helper.running:
            self._timer = self._loop.call_later(_PATIENCE, self._helper.kill)
            self._log.write(events.Over(cpu=self._reaper.cpu, memory=self._reaper.largest))
        else:
            self._emit(CompanionDone())

    def _ended(self, exit: Exit) -> None:
        if exit.code != 0:
            self._log.note(f"the helper for its policies and event log {exit.describe()}")
        if self._timer:
            self._timer.cancel()
            # Its last requests may still be unread.
            self._loop.call_later(0, lambda: self._emit(CompanionDone()))
