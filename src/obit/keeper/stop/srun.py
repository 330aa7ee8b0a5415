"""Slurm's srun, whose tasks are the job's work but not its descendants.

srun answers SIGTERM by having its tasks killed, and if it is killed they may live on. So its stop
signal goes to its step by way of Slurm, and at the end of the grace it gets SIGTERM before SIGKILL.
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


def signal_step(process: Process, number: int) -> bool:
    """Signal the tasks of an srun. Returns False if the process is to be signalled itself."""
    if not _is_real(process):
        return False
    if _is_watchdog(process):
        return True
    argv = python_command("obit.engines.slurm.step", *map(str, (*process.identity, number)))
    # It may be taken for the job's, and the stop must not end it.
    signals = Signals(blocked=mask_of([number, signal.SIGTERM]))
    null = os.open(os.devnull, os.O_RDWR)
    try:
        spawn(SpawnPlan(argv=tuple(argv), signals=signals, group="ours"), {0: null, 1: null})
    except LaunchError:  # processes or memory have run out
        return False
    finally:
        os.close(null)
    return True


class Reprieves:
    """Puts off the SIGKILL of each srun, until it has had time to have its tasks killed."""

    def __init__(self) -> None:
        self._since: dict[Identity, float] = {}
        self._told: set[Identity] = set()

    def spares(self, process: Process) -> bool:
        """Whether this round of SIGKILL is to pass the process over."""
        if not _is_real(process):
            return False
        waited = monotonic() - self._since.setdefault(process.identity, monotonic())
        if any("obit.engines.slurm.spread" in word for word in process.argv):
            waited -= _FOR_KEEPERS
        if waited >= 0 and process.identity not in self._told and not _is_watchdog(process):
            self._told.add(process.identity)
            pidfd.send(process.pid, process.start, signal.SIGTERM, signal.SIGCONT)
        return waited < _PATIENCE
