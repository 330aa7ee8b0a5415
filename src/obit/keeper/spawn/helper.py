"""One of obit's modules, run as a child of the keeper for as long as an attempt lasts."""

from __future__ import annotations

import os
import signal
import socket
from collections.abc import Callable, Mapping

from obit.keeper.log import Log
from obit.keeper.spawn.reaper import OwnReaper
from obit.linux import pidfd, procfs
from obit.linux.inherited import Signals
from obit.linux.spawn import ALL_SIGNALS, SpawnPlan, python_command, spawn
from obit.model.events import HelperStarted
from obit.model.status import Exit


class Helper:
    """It starts with every signal blocked, and with the other end of `socket` as descriptor 3."""

    def __init__(
        self,
        reaper: OwnReaper,
        log: Log,
        module: str,
        plan: SpawnPlan,
        fds: Mapping[int, int],
        on_exit: Callable[[Exit], object],
        outlasts_job: bool = True,
    ) -> None:
        """`plan` has its environment and umask. Raises LaunchError."""
        self._on_exit = on_exit
        self.socket, theirs = socket.socketpair()
        signals = Signals(blocked=ALL_SIGNALS)
        with theirs:
            plan = plan.replace(argv=python_command(module), signals=signals, group="ours")
            pid = spawn(plan, {**fds, 3: theirs.fileno()})
        self.pid, self._process = pid, procfs.read(pid)
        reaper.adopt_helper(pid, self._ended, outlasts_job=outlasts_job)
        log.write(HelperStarted(pid=pid))

    @classmethod
    def quiet(
        cls, reaper: OwnReaper, log: Log, module: str, fds: Mapping[int, int], outlasts_job: bool
    ) -> Helper:
        """One that has none of the job's surroundings. Raises LaunchError or OSError."""
        with open(os.devnull, "r+b", buffering=0) as null:
            streams = dict.fromkeys((0, 1, 2), null.fileno())
            plan = SpawnPlan(env=dict(os.environ))
            return cls(reaper, log, module, plan, {**streams, **fds}, lambda _: None, outlasts_job)

    @property
    def running(self) -> bool:
        return self._process is not None

    def kill(self) -> None:
        if self._process:
            pidfd.send(*self._process.identity, signal.SIGKILL)

    def _ended(self, exit: Exit) -> None:
        self._process = None
        self._on_exit(exit)
