"""The one stop of all the runs of a stage, however many causes it has."""

from __future__ import annotations

from time import monotonic

from obit.model.signals import signal, signal_name

TYPE_CHECKING = False
if TYPE_CHECKING:
    from obit.decide.stop import Rules
    from obit.keeper.hook import Hook
    from obit.keeper.loop import Timer
    from obit.keeper.stage import Stage


class Halt:
    """The grace runs from the first signals, so `--before-stop` takes none of it."""

    def __init__(self, stage: Stage, rules: Rules) -> None:
        self._stage, self._job, self.rules = stage, stage.job, rules
        self.outside_signal: int | None = None  # one that the job may have been sent by others
        self._began: float | None = None
        self._timer: Timer | None = None
        self._hook: Hook | None = None

    def start(self, hook: bool) -> None:
        command = self._job.spec.before_stop
        if self._began is not None or self._hook:
            return
        if hook and command and self._stage.runs and self.rules.signal != signal.SIGKILL:
            from obit.keeper.hook import Hook

            self._hook = Hook(self._job, command, self._signal)
        else:
            self._signal()

    def start_later(self, delay: float, outside_signal: int) -> None:
        """Leave a moment to learn that the job has had the signal too: see `enter`."""
        self.outside_signal = outside_signal
        self._timer = self._job.loop.call_later(delay, lambda: self.start(hook=True))

    def enter(self, number: int, group: int | None) -> None:
        """Someone else has signalled a process group, or everything. They are not told again."""
        self.outside_signal = number
        for run in self._stage.runs.values():
            reached = (p for p in run.tree.processes().values() if group in (None, p.pgid))
            run.tree.enter((process for process in reached if not process.ignores(number)), number)
        self.start(hook=False)

    def shorten(self, grace: float) -> None:
        if self._began is None:
            self.rules = self.rules.replace(grace=min(grace, self.rules.grace))
            self._signal()
        for run in self._stage.runs.values():
            if run.stopper:
                run.stopper.kill_at(monotonic() + grace)

    def kill(self) -> None:
        """At once, with no stop signal first."""
        if self._began is None:
            self.rules = self.rules.replace(signal=signal.SIGKILL)
            self._signal()
        for run in self._stage.runs.values():
            if run.stopper:
                run.stopper.kill(escalated=False)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._hook:
            self._hook.abandon()

    def _signal(self) -> None:
        if self._began is not None:
            return
        self.close()
        self._began = monotonic()
        runs = list(self._stage.runs.values())
        if runs:
            name = signal_name(self.rules.signal)
            self._job.log.write(
                "stop", grace=self.rules.grace, signal=name, rules=self.rules.__dict__
            )
        cgroup = self._job.meter and self._job.meter.cgroup
        for run in runs:
            stopper = run.stop(self.rules, self._began)
            stopper.kill_at(self._began + self.rules.grace)
            if cgroup and len(runs) == 1:
                stopper.on_kill = cgroup.kill
