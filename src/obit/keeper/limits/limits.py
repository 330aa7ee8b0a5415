"""All of one attempt's limits, behind the few calls that the attempt needs."""

from __future__ import annotations

from obit.decide.triggers import Emit, Prepared
from obit.keeper.context import Context
from obit.keeper.limits.clocks import Clocks, TakeWaits
from obit.keeper.limits.meter import Meter, needs_meter
from obit.keeper.limits.oom import OomEvidence
from obit.keeper.log import Log
from obit.keeper.output.streams import Output
from obit.keeper.process import KeeperProcess
from obit.linux.cgroup import Cgroup
from obit.model.status import Exit


class Limits:
    """Its parts emit LimitReached, and the warning's SignalAsked."""

    def __init__(
        self, process: KeeperProcess, log: Log, emit: Emit, context: Context, output: Output
    ) -> None:
        self._reaper, self._emit = process.reaper, emit
        self.clocks = Clocks(process.loop, log, emit, context.spec, output.ask_idle)
        self._oom = OomEvidence(log, emit, process.outer_memory, process.reaper)
        self._meter: Meter | None = None
        if needs_meter(process, context.assignment):
            self._meter = Meter(process, log, emit, context, self._oom)

    @property
    def cgroup(self) -> Cgroup | None:
        return self._meter.cgroup if self._meter else None

    def prepare(self) -> None:
        """Emits Prepared, or StopAsked if a limit cannot be held."""
        if self._meter:
            self._meter.prepare()
        else:
            self._emit(Prepared())

    def start(self, take_waits: TakeWaits) -> dict[str, str]:
        """Returns the variables that the job needs in its environment."""
        if self._meter:
            self._meter.start()
        return self.clocks.start(take_waits)

    def stop_began(self) -> None:
        self.clocks.stop_began()
        if self._meter:
            self._meter.stop_began()

    def ran_out_of_memory(self, exit: Exit | None) -> bool:
        """Whether the job has been killed for memory. `exit` is a leader's, not yet reaped."""
        if self._meter:
            self._meter.check_kernel_kills()
        return self._oom.look(exit)

    def oom_killed(self) -> bool:
        """Whether the kernel has killed any process for memory, which may be a neighbour's."""
        return bool(self._meter and self._meter.oom_kills) or self._oom.counted

    def steps_over(self) -> None:
        """From here on, only the hard limit on memory holds, for the final steps."""
        self._oom.close()
        self.clocks.close()

    def close(self) -> tuple[float, int]:
        """Returns the job's CPU time and its peak memory."""
        usage = self._reaper.cpu, self._reaper.largest
        if self._meter:
            usage = self._meter.usage(*usage)
            self._meter.close()
        return usage
