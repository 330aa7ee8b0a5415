"""One task: a process that a client of the task manager asked for."""

from __future__ import annotations

import os
from collections.abc import Callable

from obit.keeper.peer import Peer
from obit.keeper.protocol import TaskEnded, TaskNotice, TaskStarted
from obit.keeper.steps.run import Run
from obit.linux import procfs
from obit.linux.libc import usage_of_zombie
from obit.linux.spawn import LaunchError
from obit.model.events import RankChanged, TaskChanged
from obit.model.process import Identity, Process
from obit.model.status import Exit, Usage


class Task:
    """The reaper tells it what becomes of it, and it then calls `on_change`."""

    def __init__(
        self,
        number: int,
        run: Run,
        peer: Peer,
        client: Identity | None,
        on_change: Callable[[Task], object],
    ) -> None:
        """`client` is the peer's process, if that is one of the job's."""
        self.number, self.run, self.peer, self._client = number, run, peer, client
        self._on_change = on_change
        self.launch: int | None = None
        self.rank: int | None = None
        self.cpus: int | None = None
        self.usage: Usage | None = None
        self.pid: int | None = None
        self.exit: Exit | None = None
        self.error: str | None = None
        self.stopped = False  # it had been asked to end

    def started(self, pid: int) -> None:
        self.pid = pid
        if self._client:
            self.run.clients[pid] = self._client
        self._on_change(self)

    def not_started(self, error: LaunchError) -> None:
        self.error = str(error)
        self.ended(Exit(code=error.status))

    def ended(self, exit: Exit) -> None:
        self.exit = exit
        if self.launch and self.pid and (used := usage_of_zombie(self.pid)):
            self.usage = Usage(cpu=round(used[0], 3), peak_memory=used[1])
        self.run.clients.pop(self.pid or 0, None)
        self._on_change(self)

    def process(self) -> Process | None:
        """None once it has ended. A StepReaper may reap it first, so its parent is checked too."""
        process = procfs.read(self.pid) if self.pid and self.exit is None else None
        return process if process and process.ppid in (os.getpid(), self.run.reaper.pid) else None

    def news(self) -> tuple[TaskChanged, TaskNotice]:
        """How it stands, for the journal and for clients."""
        fields: dict[str, object] = {"task": self.number, "step": self.run.step.name}
        fields["pid"] = self.pid
        if self.launch:
            fields |= {"launch": self.launch, "rank": self.rank}
        if self.exit is not None:
            fields |= {"exit": self.exit, "stopped": self.stopped}
        if self.error:
            fields["error"] = self.error
        event: Callable[..., TaskChanged] = RankChanged if self.launch else TaskChanged
        notice: Callable[..., TaskNotice] = TaskStarted if self.exit is None else TaskEnded
        accounts = {"cpus": self.cpus, "usage": self.usage}
        return event(**fields, **{k: v for k, v in accounts.items() if v}), notice(**fields)
