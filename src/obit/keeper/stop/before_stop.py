"""`--before-stop`: a command that looks at the job before it is disturbed."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection

from obit.keeper.context import Context
from obit.keeper.log import Log
from obit.keeper.spawn.reaper import OwnReaper
from obit.keeper.stop.tree import Tree, Trees
from obit.linux.spawn import LaunchError, SpawnPlan, spawn
from obit.model.events import BeforeStopStarted
from obit.model.status import Exit
from obit.model.units import format_duration
from obit.wire.loop import Loop, Timer


class BeforeStop:
    """It runs outside the job's cgroup, and its output goes to the descriptor `errors`.

    `subjects` gives the trees that it is to look at.
    """

    def __init__(
        self,
        loop: Loop,
        log: Log,
        context: Context,
        reaper: OwnReaper,
        trees: Trees,
        subjects: Callable[[], Collection[Tree]],
        errors: int,
    ) -> None:
        self._loop, self._log, self._context, self._reaper = loop, log, context, reaper
        self._trees, self._subjects, self._errors = trees, subjects, errors
        self._pid: int | None = None
        self._timer: Timer | None = None

    def run(self, then: Callable[[], object]) -> None:
        """`then` is called when it has ended or its time is up, and is to call `abandon`."""
        self._then = then
        self._timer = self._loop.call_later(self._context.spec.before_stop_timeout, self._overran)
        null = os.open(os.devnull, os.O_RDWR)
        errors = self._errors if self._errors != 2 or os.get_inheritable(2) else null
        try:
            self._pid = spawn(self._plan(), {0: null, 1: errors, 2: errors})
        except LaunchError as error:
            self._log.note(f"--before-stop could not be run: {error}")
            self._loop.call_later(0, then)
        else:
            self._reaper.adopt_helper(self._pid, self._ended)
            self._log.write(BeforeStopStarted(pid=self._pid))
        finally:
            os.close(null)

    def abandon(self) -> None:
        """Kill it. What it leaves is taken for the job's, and ends with the job."""
        if self._timer:
            self._timer.cancel()
        if (pid := self._pid) is not None:
            self._pid = None
            self._trees.under(lambda: [pid]).kill()

    def _plan(self) -> SpawnPlan:
        trees = self._subjects()
        pids = [pid for tree in trees for pid in tree.processes()]
        leaders = [tree.leader for tree in trees if tree.leader in pids]
        return self._reaper.base_plan.replace(
            argv=("/bin/sh", "-c", self._context.spec.before_stop),
            env_changes={
                "OBIT_PIDS": " ".join(map(str, pids)),
                "OBIT_PID": "".join(map(str, (leaders or pids)[:1])),
                "OBIT_REASON": self._log.reasons[0].value,
            },
            folder=self._context.folder,
            cgroup=None,
            tracer=None,
            group="ours",
        )

    def _overran(self) -> None:
        limit = format_duration(self._context.spec.before_stop_timeout)
        self._log.note(f"--before-stop was killed after {limit}; try --before-stop-timeout")
        self._then()

    def _ended(self, exit: Exit) -> None:
        if self._pid is not None:
            self._pid = None
            if exit.code != 0:
                self._log.note(f"--before-stop failed: {exit.describe()}")
            self._loop.call_later(0, self._then)
