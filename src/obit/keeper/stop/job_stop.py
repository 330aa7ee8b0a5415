"""The one stop of all the steps that are running, however many causes it has."""

from __future__ import annotations

import signal
from collections.abc import Mapping
from time import monotonic
from typing import Protocol

from obit.keeper.log import Log
from obit.keeper.stop.before_stop import BeforeStop
from obit.keeper.stop.tree import Tree
from obit.keeper.stop.tree_stop import TreeStop
from obit.linux.cgroup import Cgroup
from obit.model.events import StopBegan
from obit.model.signals import signal_name
from obit.model.stop import Rules
from obit.wire.loop import Loop, Timer


class Stoppable(Protocol):
    """A run of a step."""

    tree_stop: TreeStop | None

    @property
    def tree(self) -> Tree: ...

    def stop(self, rules: Rules, began: float) -> TreeStop: ...


class JobStop:
    """Gives each run a TreeStop, all with one deadline.

    The grace runs from the first signals, so `--before-stop` takes none of it.
    """

    def __init__(
        self,
        loop: Loop,
        log: Log,
        rules: Rules,
        runs: Mapping[str, Stoppable],
        cgroup: Cgroup | None,
    ) -> None:
        self._loop, self._log, self._runs, self._cgroup = loop, log, runs, cgroup
        self.rules = rules
        self.outside_signal: int | None = None  # one that the job may have been sent by others
        self._began: float | None = None
        self._timer: Timer | None = None
        self._hook: BeforeStop | None = None

    def start(self, hook: BeforeStop | None, wait: float = 0.0) -> None:
        """`wait` leaves a moment to learn that the job has had `outside_signal`: see `spare`."""
        if wait:
            self._timer = self._loop.call_later(wait, lambda: self.start(hook))
        elif hook and self._runs and self.rules.signal != signal.SIGKILL:
            self._hook = hook
            hook.run(then=self._signal)
        else:
            self._signal()

    def spare(self, number: int, group: int | None) -> None:
        """Someone else has signalled a process group, or everything. They are not told again."""
        self.outside_signal = number
        for run in self._runs.values():
            reached = (p for p in run.tree.processes().values() if group in (None, p.pgid))
            run.tree.enter((process for process in reached if not process.ignores(number)), number)
        if not self._hook:
            self._signal()

    def shorten(self, grace: float) -> None:
        """Kill no later than `grace` from now."""
        if self._began is None:
            self.rules = self.rules.replace(grace=min(grace, self.rules.grace))
            self._signal()
        for run in self._runs.values():
            if run.tree_stop:
                run.tree_stop.kill_at(monotonic() + grace)

    def kill(self) -> None:
        """At once, with no stop signal first."""
        if self._began is None:
            self.rules = self.rules.replace(signal=int(signal.SIGKILL))
            self._signal()
        for run in self._runs.values():
            if run.tree_stop:
                run.tree_stop.kill(escalated=False)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._hook:
            self._hook.abandon()

    def _signal(self) -> None:
        if self._began is not None:
            return
        self.close()
        self._began, rules = monotonic(), self.rules
        runs = list(self._runs.values())
        if runs:
            name = signal_name(rules.signal)
            self._log.write(StopBegan(grace=rules.grace, signal=name, rules=rules))
        for run in runs:
            tree_stop = run.stop(rules, self._began)
            tree_stop.kill_at(self._began + rules.grace)
            if self._cgroup and len(runs) == 1:
                tree_stop.on_kill = self._cgroup.kill
