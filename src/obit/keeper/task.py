"""One task: a process that a client of the task manager asked for."""

from __future__ import annotations

import os

from obit.linux import procfs
from obit.model.report import Exit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from obit.keeper.channel import Message
    from obit.keeper.control import Client
    from obit.keeper.run import Run
    from obit.keeper.task_launch import TaskLaunch
    from obit.linux.spawn import LaunchError
    from obit.model.process import Identity, Process


class Task:
    """The nursery tells it what becomes of it. It journals that, and then calls `on_change`."""

    def __init__(
        self, number: int, run: Run, client: Client, on_change: Callable[[Task, Message], object]
    ) -> None:
        self.number, self.run, self.client, self._on_change = number, run, client, on_change
        self.sponsor: Identity | None = None
        self.launch: TaskLaunch | None = None
        self.rank: int | None = None
        self.pid: int | None = None
        self.exit: Exit | None = None
        self.error: str | None = None
        self.stopped = False  # it had been asked to end

    def started(self, pid: int) -> None:
        self.pid = pid
        if self.sponsor:
            self.run.sponsors[pid] = self.sponsor
        self._changed()

    def not_started(self, error: LaunchError) -> None:
        self.error = str(error)
        self.ended(Exit(code=error.status))

    def ended(self, exit: Exit) -> None:
        self.exit = exit
        self.run.sponsors.pop(self.pid or 0, None)
        if self.launch:
            self.stopped = self.launch.is_ending
        self._changed()

    def process(self) -> Process | None:
        """None once it has ended. A warden may reap it first, so its parent is checked too."""
        process = procfs.read(self.pid) if self.pid and self.exit is None else None
        parents = (os.getpid(), getattr(self.run.nursery, "pid", None))
        return process if process and process.ppid in parents else None

    def _fields(self) -> Message:
        fields: Message = {"task": self.number, "step": self.run.step.name, "pid": self.pid}
        if self.launch:
            fields |= {"launch": self.launch.number, "rank": self.rank}
        if self.exit is not None:
            fields |= {"exit": self.exit.__dict__, "stopped": self.stopped}
        return fields | {"error": self.error} if self.error else fields

    def _changed(self) -> None:
        fields = self._fields()
        self.run.log.write("rank" if self.launch else "task", **fields)
        self._on_change(self, {"notice": "started" if self.exit is None else "ended", **fields})
