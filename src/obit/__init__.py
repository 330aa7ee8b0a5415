"""Run a batch job, stop its whole process tree properly, and say why it ended."""

from importlib import import_module
from typing import TYPE_CHECKING

from obit.model.version import __version__ as __version__

if TYPE_CHECKING:
    from obit.api.executor import Executor, JobFailed
    from obit.api.foreground import Job, run, start
    from obit.api.queue import Queue, QueuedJob
    from obit.api.tasks import Notice, TaskManager
    from obit.model.errors import BadInput, ObitError
    from obit.model.reasons import Kind, Source, State
    from obit.model.report import Report
    from obit.model.spec import JobSpec, Step
    from obit.model.status import Exit
else:
    # The command imports this package too, and must not pay for what it does not use.
    _HOMES = {
        "api.executor": ("Executor", "JobFailed"),
        "api.foreground": ("Job", "run", "start"),
        "api.queue": ("Queue", "QueuedJob"),
        "api.tasks": ("Notice", "TaskManager"),
        "model.errors": ("BadInput", "ObitError"),
        "model.reasons": ("Kind", "Source", "State"),
        "model.report": ("Report",),
        "model.status": ("Exit",),
        "model.spec": ("JobSpec", "Step"),
    }

    def __getattr__(name):
        for module, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"obit.{module}"), name)
        raise AttributeError(f"module 'obit' has no attribute {name!r}")

    def __dir__():
        return [*__all__, "__version__"]


__all__ = [
    "BadInput",
    "Executor",
    "Exit",
    "Job",
    "JobFailed",
    "JobSpec",
    "Kind",
    "Notice",
    "ObitError",
    "Queue",
    "QueuedJob",
    "Report",
    "Source",
    "State",
    "Step",
    "TaskManager",
    "run",
    "start",
]
