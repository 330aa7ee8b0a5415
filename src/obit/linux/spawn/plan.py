"""All that a new process is to be started with."""

from typing import Literal

from obit.linux.inherited import Signals
from obit.model.errors import ObitError
from obit.model.record import Record

NOT_FOUND = 127
NOT_EXECUTABLE = 126
ALL_SIGNALS = (1 << 64) - 1

# The spawner's process group, a new one that it leads or does not lead, or a new session.
Group = Literal["ours", "leads", "joins", "session"]


class LaunchError(ObitError):
    """A process could not be started. `status` is what a shell would give."""

    def __init__(self, message: str, status: int = NOT_EXECUTABLE) -> None:
        super().__init__(message)
        self.status = status


class SpawnPlan(Record):
    """What is not given is inherited, but for the environment and the signal state.

    A job has one plan for all its processes, and each process lays its own `over` that.
    """

    argv: tuple[str, ...] = ()
    program: str | None = None  # where argv[0] is, if that has been looked up
    env: dict[str, str] = {}
    env_changes: dict[str, str | None] = {}  # to `env`; None removes a variable
    folder: str | None = None
    umask: int | None = None
    signals: Signals = Signals()
    group: Group = "leads"
    cgroup: str | None = None  # the cgroup.procs file to join
    limits: tuple[tuple[int, tuple[int, int]], ...] = ()  # for setrlimit(2)
    cpus: tuple[int, ...] = ()
    nice: int | None = None
    tracer: tuple[int, str] | None = None  # its pid, and the abstract socket at which to ask it

    def environment(self) -> dict[str, str]:
        merged = dict(self.env)
        for name, value in self.env_changes.items():
            if value is None:
                merged.pop(name, None)
            else:
                merged[name] = value
        return merged
