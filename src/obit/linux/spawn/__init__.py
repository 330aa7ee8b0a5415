"""Starting a process with exactly the state that it should have: a SpawnPlan, and `spawn`."""

from obit.linux.spawn.plan import ALL_SIGNALS, NOT_EXECUTABLE, NOT_FOUND, LaunchError, SpawnPlan
from obit.linux.spawn.programs import find_program, python_command
from obit.linux.spawn.start import Call, close_private_descriptors, fork, spawn

__all__ = [
    "ALL_SIGNALS",
    "NOT_EXECUTABLE",
    "NOT_FOUND",
    "Call",
    "LaunchError",
    "SpawnPlan",
    "close_private_descriptors",
    "find_program",
    "fork",
    "python_command",
    "spawn",
]
