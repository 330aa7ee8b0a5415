"""`obit.Executor`: Python functions as jobs of the queue."""

import concurrent.futures
import pickle
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import cloudpickle

from obit.api import call
from obit.api.arguments import PathLike, spec_of
from obit.api.queue import Queue, QueuedJob
from obit.model.errors import BadInput, ObitError
from obit.model.reasons import Kind, State
from obit.model.report import Report

P = ParamSpec("P")
T = TypeVar("T")


class JobFailed(ObitError):
    """A call gave neither a result nor an exception: it crashed, met a limit or was stopped."""

    def __init__(self, report: Report) -> None:
        words = [reason.message for reason in report.reasons[:1]]
        words += [report.cause.message] if report.cause else []
        super().__init__(f"job {report.id} ({report.name}) {report.state}: {'; '.join(words)}")
        self.report = report

    def __reduce__(self) -> tuple[object, ...]:
        return JobFailed, (self.report,)


class RemoteTraceback(Exception):
    """The `__cause__` of an exception that a call raised. It has the traceback from the job."""


class CallFuture(Future[T]):
    """`job` is the call's job in the queue. It can be cancelled until that starts."""

    def __init__(self, queue: Queue, job: QueuedJob, folder: Path) -> None:
        super().__init__()
        self.job, self._queue, self._folder = job, queue, folder
        self._deciding = threading.RLock()  # between a cancellation and the job's end

    def cancel(self) -> bool:
        with self._deciding:
            if not self.done():
                waiting = [State.QUEUED, State.HELD]
                if not self._queue.client.stop(ids=[self.job.id], states=waiting)["count"]:
                    return False
            return super().cancel()

    def running(self) -> bool:
        return not self.done() and self.job.report().state in (State.RUNNING, State.STOPPING)

    def settle(self, job: Future[Report]) -> None:
        """Take the outcome of the job, which has ended."""
        with self._deciding:
            wanted = self.set_running_or_notify_cancel()
        try:
            if wanted:
                self.set_result(self._outcome(job.result()))
        except Exception as error:  # noqa: BLE001 - the call's own, or one from unpickling
            self.set_exception(error)
        finally:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _outcome(self, report: Report) -> Any:
        if (stored := self._folder / call.OUTCOME).exists():
            value, traceback = pickle.loads(stored.read_bytes())
            if traceback is None:
                return value
            if report.reason is Kind.EXITED:  # and not a stop, at which it may have raised
                raise value from RemoteTraceback(f"in job {report.id}:\n{traceback}")
        raise JobFailed(report)


class Executor(concurrent.futures.Executor):
    """Runs each call as a job. Settings are the options of `obit submit`, as for `Queue.submit`.

    Functions, arguments and results are pickled with cloudpickle, so those of a notebook will do.
    """

    def __init__(
        self,
        *,
        home: PathLike | None = None,
        folder: PathLike | None = None,
        env: Mapping[str, str] | None = None,
        **settings: Any,
    ) -> None:
        if "array" in settings:
            raise BadInput("an Executor takes no array; use its map")
        spec_of(["true"], env, {k: v for k, v in settings.items() if k != "after"})  # fail now
        self._queue, self._settings = Queue(home), {"folder": folder, "env": env, **settings}
        self._futures: set[CallFuture[Any]] = set()
        self._shut_down = False

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> CallFuture[T]:
        if self._shut_down:
            raise RuntimeError("cannot schedule new futures after shutdown")
        data = pickle.dumps(sys.path) + cloudpickle.dumps((fn, args, kwargs))
        home = self._queue.client.home
        home.prepare()
        Path(home.calls).mkdir(0o700, exist_ok=True)
        folder = Path(tempfile.mkdtemp(dir=home.calls))
        try:
            (folder / call.CALL).write_bytes(data)
            settings = {"name": getattr(fn, "__name__", type(fn).__name__), **self._settings}
            job = self._queue.submit(
                [sys.executable, "-P", "-m", call.__name__, folder], **settings
            )
        except BaseException:
            shutil.rmtree(folder)
            raise
        future = CallFuture[T](self._queue, job, folder)
        self._futures.add(future)
        future.add_done_callback(lambda _: self._futures.discard(future))
        job.add_done_callback(future.settle)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._shut_down = True
        for future in list(self._futures) if cancel_futures else ():
            future.cancel()
        if wait:
            concurrent.futures.wait(list(self._futures))
