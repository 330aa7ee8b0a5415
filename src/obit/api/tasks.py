"""The Python client of a job's task manager."""

import os
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Any, Self

from obit.keeper import protocol
from obit.keeper.client import KeeperClient
from obit.keeper.protocol import SOCKET_VARIABLE, R, Request
from obit.linux.spawn import NOT_EXECUTABLE, LaunchError
from obit.model.errors import BadInput, ObitError
from obit.model.record import Record
from obit.model.signals import parse_signal
from obit.model.status import Exit

Word = str | os.PathLike[str]
Stream = int | IO[Any] | None


class Notice(Record):
    """How a task ended."""

    task: int
    pid: int | None = None
    exit: Exit = Exit()
    stopped: bool = False  # it had been asked to end
    error: str | None = None  # why it could not be started
    step: str | None = None
    launch: int | None = None  # for a rank,
    rank: int | None = None  # and this too


class TaskManager:
    """A connection to the keeper of the job that this process is in. For one thread at a time.

    Tasks are numbered from 1 within the job, and any client may signal or wait for any of them.
    They outlive the connection. Every method raises ObitError if the job has ended.
    """

    def __init__(self, address: str | None = None) -> None:
        address = address or os.environ.get(SOCKET_VARIABLE)
        if not address:
            raise ObitError(
                f"this process is in no job: ${SOCKET_VARIABLE} is not set; use obit run"
            )
        self._keeper = KeeperClient(address)
        self._pids: dict[int, int] = {}
        self._ended: dict[int, Notice] = {}
        self._unread: deque[Notice] = deque()
        self._count = self._request(protocol.Notices()).tasks

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._keeper.close()

    def spawn(
        self,
        argv: Sequence[Word],
        *,
        env: Mapping[str, str] | None = None,
        folder: Word | None = None,
        stdin: Stream = None,
        stdout: Stream = 1,
        stderr: Stream = 2,
        step: str | None = None,
    ) -> int:
        """Start a task, and return its number. Raises LaunchError if it cannot be started.

        `env` and `folder` are the caller's unless given. A stream is a descriptor, an open file,
        or None for /dev/null. `step` is for a caller outside a job that has several.
        """
        if isinstance(argv, str | bytes):
            raise BadInput("argv is a list of words; for a shell's line, give ['sh', '-c', line]")
        streams = {n: s for n, s in enumerate((stdin, stdout, stderr)) if s is not None}
        fds = [s if isinstance(s, int) else s.fileno() for s in streams.values()]
        for fd in fds:
            os.fstat(fd)
        request = protocol.Spawn(
            targets=tuple(streams),
            argv=tuple(os.fspath(word) for word in argv),
            env=dict(os.environ if env is None else env),
            clear_env=True,
            folder=os.path.abspath(folder or "."),
            step=step,
        )
        task = self._request(request, fds).task or 0
        while task not in self._pids and task not in self._ended:
            self._receive(None)
        if (notice := self._ended.get(task)) and notice.error:
            raise LaunchError(notice.error, notice.exit.code or NOT_EXECUTABLE)
        return task

    def pid(self, task: int) -> int | None:
        """None if it could not be started."""
        self._check(task)
        while task not in self._pids and task not in self._ended:
            self._receive(None)
        return self._pids.get(task)

    def signal(self, task: int, signal: int | str = "TERM") -> bool:
        """Whether it was sent: not if the task has ended, or has had its one stop signal."""
        return self._request(protocol.SignalTask(task=task, signal=parse_signal(signal))).sent

    def wait(self, task: int, timeout: float | None = None) -> Notice:
        """Returns at once for a task that has ended, however long ago. Raises TimeoutError."""
        self._check(task)
        deadline = None if timeout is None else time.monotonic() + timeout
        while task not in self._ended:
            self._receive(deadline)
        return self._ended[task]

    def notices(self, timeout: float | None = None) -> Iterator[Notice]:
        """Each notice once, from the job's first, until no task is running. Raises TimeoutError.

        A caller that is itself a task is not waited for.
        """
        deadline = None if timeout is None else time.monotonic() + timeout
        self._count = self._request(protocol.Notices()).tasks
        while True:
            while self._unread:
                yield self._unread.popleft()
            if len(self._ended) + (os.getpid() in self._pids.values()) >= self._count:
                return
            self._receive(deadline)

    def _check(self, task: int) -> None:
        if task > self._count:
            self._count = self._request(protocol.Notices()).tasks
        if not 0 < task <= self._count:
            raise BadInput(f"there is no task {task}")

    def _request(self, request: Request[R], fds: Sequence[int] = ()) -> R:
        self._keeper.socket.settimeout(None)
        return self._keeper.request(request, fds)

    def _receive(self, deadline: float | None) -> None:
        patience = None if deadline is None else max(deadline - time.monotonic(), 1e-6)
        self._keeper.socket.settimeout(patience)
        news = self._keeper.receive()
        if isinstance(news, protocol.TaskNotice):
            self._count = max(self._count, news.task)
        if isinstance(news, protocol.TaskStarted):
            self._pids[news.task] = news.pid or 0
        elif isinstance(news, protocol.TaskEnded):
            notice = Notice.from_data(vars(news.only(*Notice.field_names())))
            self._ended[news.task] = notice
            self._unread.append(notice)
