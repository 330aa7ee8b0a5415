"""`obit.run` and `obit.start`: a job under the same two processes as `obit run`.

They are started as a child of the caller, which keeps its signal handlers and its other children
to itself. If the caller ends, the job is stopped.
"""

from __future__ import annotations

import asyncio
import os
import socket
import subprocess
import threading
import time
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import Future
from typing import IO, Any, Literal, Self, TypedDict, Unpack

from obit.api.arguments import (
    Command,
    Duration,
    PathLike,
    Settings,
    Signal,
    check_stream,
    setting,
    spec_of,
)
from obit.api.host import Order
from obit.formats import read_job_file
from obit.front.report_file import ReportFile
from obit.keeper import protocol
from obit.keeper.client import KeeperClient, KeeperGone
from obit.keeper.protocol import R, Request
from obit.linux.libc import memory_file
from obit.linux.spawn import python_command
from obit.model.assignment import Assignment
from obit.model.errors import BadInput
from obit.model.reasons import Kind, State
from obit.model.report import Reason, Report
from obit.model.settings import REQUESTS, check_together
from obit.model.signals import parse_signal
from obit.model.spec import JobSpec
from obit.wire.codec import dumps, loads

Stream = int | IO[Any] | None
_SUBPROCESS_NAMES = {"cwd": "folder", "timeout": "time"}


class _Surroundings(TypedDict, total=False):
    folder: PathLike  # to work in
    env: Mapping[str, str]  # set over this process's environment
    stdin: Stream  # as for subprocess.Popen, and so are the next three
    stdout: Stream
    stderr: Stream
    pass_fds: Sequence[int]
    report: PathLike  # as --report


class Options(Settings, _Surroundings, total=False):
    """The keyword arguments of `run` and `start`."""


class Job:
    """A job that has been started. Any thread may use it, and it can be awaited.

    Leaving a `with` or `async with` block stops the job if it is still running, and waits for it.
    `stdin`, `stdout` and `stderr` are the pipes that were asked for with `subprocess.PIPE`.
    """

    def __init__(self, spec: JobSpec, options: _Surroundings) -> None:
        self._name = spec.title
        self._lock = threading.Lock()
        self._ending: Future[Report] = Future()
        self._ending.set_running_or_notify_cancel()
        ours, theirs = socket.socketpair()
        reports, tell = os.pipe()
        try:
            self._process = _start_host(spec, options, theirs.fileno(), tell)
        except BaseException:
            ours.close()
            os.close(reports)
            raise
        finally:
            theirs.close()
            os.close(tell)
        self.id = str(self._process.pid)
        self.stdin, self.stdout = self._process.stdin, self._process.stdout
        self.stderr = self._process.stderr
        self._keeper = KeeperClient(ours)
        threading.Thread(target=self._await_report, args=(reports,), daemon=True).start()

    @property
    def pid(self) -> int | None:
        """The leader's, while it runs; with several steps, the first running step's."""
        status = self._ask(protocol.Status())
        return next(iter(status.leaders.values()), None) if status else None

    @property
    def report(self) -> Report | None:
        """None until the job has ended."""
        return self._ending.result() if self._ending.done() else None

    def stop(self, grace: Duration | None = None) -> None:
        """Begin the stop, and return. Asking again sends nothing, but can shorten the grace."""
        message = f"asked by its caller (pid {os.getpid()})"
        self._ask(protocol.Stop(grace=setting("grace", grace), message=message))

    def signal(
        self, signal: Signal, to: Literal["handlers", "leader", "tree"] | None = None
    ) -> list[int]:
        """Returns the pids that it was sent to: by default, the topmost that handle it."""
        reply = self._ask(protocol.Signal(signal=parse_signal(signal), to=setting("to", to)))
        return list(reply.pids) if reply else []

    def wait(self, timeout: float | None = None) -> Report:
        """Returns when no process of the job is left. Raises TimeoutError, and the job goes on."""
        try:
            return self._ending.result(timeout)
        except TimeoutError:
            raise TimeoutError(f"{self._name} is still running after {timeout} s") from None

    def __await__(self) -> Generator[Any, None, Report]:
        return asyncio.wrap_future(self._ending).__await__()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self.wait()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.stop()
        await self

    def __repr__(self) -> str:
        return f"<obit.Job {self._name!r}: {self.report.state if self.report else 'running'}>"

    def _ask(self, request: Request[R]) -> R | None:
        with self._lock:
            try:
                return self._keeper.request(request)
            except KeeperGone:  # the job has ended
                return None

    def _await_report(self, pipe: int) -> None:
        with open(pipe, "rb") as reports:
            line = reports.readline()
        self._process.wait()
        with self._lock:
            self._keeper.close()
        if line.endswith(b"\n"):
            self._ending.set_result(Report.from_data(loads(line)))
            return
        kind, message = Kind.SUPERVISOR_LOST, "both of obit's processes ended without a report"
        reasons = (Reason(kind=kind, source=kind.source, at=None, message=message),)
        lost = Report(id=self.id, name=self._name, state=State.LOST, reason=kind, reasons=reasons)
        self._ending.set_result(lost)


def _start_host(
    spec: JobSpec, options: _Surroundings, control: int, tell: int
) -> subprocess.Popen[bytes]:
    folder = os.path.abspath(options["folder"]) if options.get("folder") else None
    assignment = Assignment(
        spec=spec,
        id="",
        environ=dict(os.environ),
        folder=folder,
        submitted_at=time.time(),
        asks_git=True,
    )
    path = None
    if options.get("report") is not None:
        path = ReportFile(os.fspath(options["report"])).path
    with open(memory_file("obit-order"), "w+") as order:
        order.write(dumps(Order(assignment=assignment, report=path, caller=os.getpid())))
        order.seek(0)
        fds = (order.fileno(), control, tell)
        return subprocess.Popen(
            python_command("obit.api.host", *map(str, fds)),
            stdin=options.get("stdin"),
            stdout=options.get("stdout"),
            stderr=options.get("stderr"),
            pass_fds=(*fds, *options.get("pass_fds", ())),
        )


def start(
    command: Command | None = None, *, file: PathLike | None = None, **options: Unpack[Options]
) -> Job:
    """Start a command, a JobSpec or the job in a file, and return once it has been launched.

    Raises BadInput for a bad argument. A program that cannot be started is an ending like any
    other, with the reason `launch-failed`.
    """
    if command is not None and file is None:
        base = command
    elif file is not None and command is None:
        base = _only_job(os.fspath(file))
    else:
        raise BadInput("give either a command or file=")
    settings = {k: v for k, v in options.items() if k not in _Surroundings.__annotations__}
    if foreign := settings.keys() & _SUBPROCESS_NAMES.keys():
        raise BadInput(f"{min(foreign)} is called {_SUBPROCESS_NAMES[min(foreign)]} here")
    if for_a_queue := settings.keys() & {setting.name for setting in REQUESTS}:
        raise BadInput(f"{min(for_a_queue)} is a request to a queue; see obit.Queue")
    for name in ("stdin", "stdout", "stderr"):
        check_stream(name, options.get(name))
    for fd in options.get("pass_fds", ()):
        check_stream("pass_fds", fd)
    spec = spec_of(base, options.get("env"), settings)
    check_together(spec)
    job = Job(spec, options)
    job._ask(protocol.Status())
    return job


def run(
    command: Command | None = None, *, file: PathLike | None = None, **options: Unpack[Options]
) -> Report:
    """`start`, and wait. After a KeyboardInterrupt, the job is stopped before it is raised."""
    if subprocess.PIPE in (options.get("stdin"), options.get("stdout"), options.get("stderr")):
        raise BadInput("nothing would attend to a pipe during obit.run; use obit.start or a file")
    with start(command, file=file, **options) as job:
        return job.wait()


def _only_job(path: str) -> JobSpec:
    jobs = read_job_file(path, run_commands=True).jobs
    if len(jobs) > 1 or jobs[0].array is not None:
        raise BadInput(f"{path} holds several jobs; use obit.Queue, or obit run --file")
    return jobs[0]
