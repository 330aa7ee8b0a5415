"""Slurm's srun, whose tasks are the job's work but not its descendants.

srun answers SIGTERM by having its tasks killed, and if it is killed they may live on. So a courier,
`engines.slurm.step`, takes the stop to its step, and at the end of the grace srun gets SIGTERM
before SIGKILL.
"""

from __future__ import annotations

import os
import signal
from time import monotonic

from obit.linux import pidfd, procfs, survey
from obit.linux.inherited import Signals
from obit.linux.libc import mask_of
from obit.linux.spawn import LaunchError, SpawnPlan, python_command, spawn
from obit.model.process import Identity, Process
from obit.model.stop import Rules
from obit.wire.codec import dumps

_LONGEST_DELIVERY = 10.0  # a step has its whole grace if the stop reaches it within this time
_COURIER = "obit.engines.slurm.step"
_FOR_KEEPERS = 2.0  # those of a launch over several nodes kill their own ranks, and record that
_PATIENCE = 5.0


def _is_real(process: Process) -> bool:
    """Whether the process is Slurm's srun, and not obit's look-alike."""
    if process.command != "srun":
        return False
    survey.identify(process)
    return process.program == "srun"


def _is_watchdog(process: Process) -> bool:
    """srun's own fork, which ends with it."""
    parent = procfs.read(process.ppid)
    return parent is not None and parent.command == "srun"


def _runs(process: Process, module: str) -> bool:
    return any(f"from obit.engines.slurm.{module} import" in word for word in process.argv)


class Sruns:
    """The sruns of one tree."""

    def __init__(self) -> None:
        self.stop: tuple[Rules, float] | None = None  # the tree's, and when it began
        self._couriers: dict[Identity, bool] = {}  # and whether it has a grace to see out
        self._since: dict[Identity, float] = {}
        self._told: set[Identity] = set()

    def signal_step(self, process: Process, number: int) -> bool:
        """Signal the tasks of an srun. Returns False if the process is to be signalled itself."""
        if not _is_real(process):
            return False
        if self.is_incidental(process):
            return True
        argv = python_command(_COURIER, *map(str, (*process.identity, number)))
        rules = None if _runs(process, "spread") else self._rest_of_stop()
        argv += [dumps(rules)] if rules else []
        # It may be taken for the job's, and the stop must not end it.
        signals = Signals(blocked=mask_of([number, signal.SIGTERM]))
        null = os.open(os.devnull, os.O_RDWR)
        try:
            plan = SpawnPlan(argv=tuple(argv), signals=signals, group="ours")
            courier = procfs.read(spawn(plan, {0: null, 1: null}))
        except LaunchError:  # processes or memory have run out
            return False
        finally:
            os.close(null)
        if courier:
            self._couriers[courier.identity] = rules is not None
        return True

    def is_incidental(self, process: Process) -> bool:
        """True for what is none of the job's work: a courier, its srun, or an srun's watchdog."""
        if not _is_real(process):
            return process.identity in self._couriers
        return _is_watchdog(process) or _runs(process, "step_cascade")

    def have_grace_left(self, deadline: float) -> bool:
        """Whether the kill that was due at `deadline` must wait for a step that was told late.

        A courier ends when its step's grace does. A grace that has been cut short waits for none.
        """
        if not self.stop or deadline < self.stop[1] + self.stop[0].grace:
            return False
        owed = (procfs.is_running(*one) for one, has_grace in self._couriers.items() if has_grace)
        return monotonic() < deadline + _LONGEST_DELIVERY and any(owed)

    def spares(self, process: Process) -> bool:
        """Whether this round of SIGKILL is to pass over an srun that has its tasks to kill."""
        if not _is_real(process):
            return False
        waited = monotonic() - self._since.setdefault(process.identity, monotonic())
        if _runs(process, "spread"):
            waited -= _FOR_KEEPERS
        if waited >= 0 and process.identity not in self._told and not _is_watchdog(process):
            self._told.add(process.identity)
            pidfd.send(process.pid, process.start, signal.SIGTERM, signal.SIGCONT)
        return waited < _PATIENCE

    def _rest_of_stop(self) -> Rules | None:
        """The rules for a step that is told now, unless there is no time left for them."""
        if not self.stop:
            return None
        rules, began = self.stop
        gone = monotonic() - began
        rest = rules.replace(grace=rules.grace - gone, hold_back=max(rules.held_for - gone, 0.0))
        return rest if rest.grace > 0 else None
