"""`obit.Queue`: submit jobs from Python, and wait for them as for any other futures."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import Any, Self

from obit.api.arguments import Command, PathLike, as_words, spec_of
from obit.model.errors import BadInput, ObitError
from obit.model.reasons import UNFINISHED, State
from obit.model.report import Report
from obit.model.settings import spec_from_settings
from obit.model.signals import parse_signal, parse_stop_signal
from obit.model.spec import JobSpec
from obit.model.units import parse_duration
from obit.queue import requests
from obit.queue.client import Client, Json, KeepingClient
from obit.queue.connection import Connection, DaemonGone
from obit.queue.items import limited, over_items
from obit.queue.protocol import format_id, parse_id


class QueuedJob(Future[Report]):
    """A job, or a task of an array. Its result is its Report, whether or not it succeeded.

    It works with `concurrent.futures.wait` and `as_completed`, and with `asyncio.wrap_future`.
    """

    def __init__(self, client: Client, id: str) -> None:
        super().__init__()
        self.id, self._client = id, client
        self.set_running_or_notify_cancel()

    def __repr__(self) -> str:
        return f"<QueuedJob {self.id}>"

    def cancel(self) -> bool:
        """Always False, since a job ends with a report however it ends. See `stop`."""
        return False

    def report(self) -> Report:
        """As it stands, without waiting."""
        return self._client.report(self.id)

    def stop(self, grace: float | str | None = None, signal: int | str | None = None) -> None:
        """Returns once the stop has begun. It does nothing to a job that has ended."""
        self._client.stop(
            ids=[self.id],
            grace=None if grace is None else parse_duration(grace),
            signal=None if signal is None else parse_stop_signal(signal),
        )

    def signal(self, signal: int | str, to: str | None = None) -> None:
        """Raises ObitError if nothing was sent. So do the methods below if nothing was changed."""
        _insist(self._client.signal(parse_signal(signal), to=to, ids=[self.id]))

    def hold(self) -> None:
        _insist(self._client.hold(ids=[self.id]))

    def release(self) -> None:
        _insist(self._client.release(ids=[self.id]))

    def update(self, **settings: object) -> None:
        """As on the command line, `time="+1h"` adds to the limit."""
        more = None
        if isinstance(time := settings.get("time"), str) and time.startswith("+"):
            more = parse_duration(time[1:])
            del settings["time"]
        _insist(self._client.update(spec_from_settings(settings), more_time=more, ids=[self.id]))


def _insist(outcome: Json) -> None:
    if outcome["notes"]:
        raise ObitError("; ".join(outcome["notes"]))


class _News:
    """What the watcher hears while a job is being submitted, when its id is not yet known."""

    def __init__(self, connection: Connection | None) -> None:
        self.connection = connection  # the one that has heard everything since it began
        self.ended: set[str] = set()  # jobs of which a task has ended


class Queue:
    """The queue in `home`, or else in $OBIT_HOME. Any thread may use it.

    Settings are the options of `obit submit`, such as `time="2h"`, `gpus=1` or `after=[job]`. Bad
    ones raise BadInput. Leaving a `with` block waits for the jobs, unless an exception leaves it.
    """

    def __init__(self, home: PathLike | None = None) -> None:
        self.client = Client(home)
        self._repeating = KeepingClient(self.client.home.path)  # for submissions and reports
        self._lock = threading.Lock()
        self._news: set[_News] = set()
        self._awaited: dict[str, list[QueuedJob]] = {}
        self._watcher: threading.Thread | None = None
        self._connection: Connection | None = None

    def submit(
        self,
        command: Command,
        *,
        folder: PathLike | None = None,
        env: Mapping[str, str] | None = None,
        **settings: object,
    ) -> QueuedJob:
        """`env` is set over this process's environment. An array's future is for all its tasks."""
        spec = _spec(command, env, settings)
        with self._listening() as news:
            return self._futures(self._submit(spec, folder), news)[0]

    def map(
        self,
        command: Command,
        items: Iterable[PathLike],
        *,
        at_once: int | None = None,
        folder: PathLike | None = None,
        env: Mapping[str, str] | None = None,
        **settings: object,
    ) -> list[QueuedJob]:
        """One array, with a task for each item. The item stands for `{}`, or else comes last."""
        words = as_words(items)
        if not words:
            return []
        spec = over_items(_spec(command, env, settings), words)
        with self._listening() as news:
            (id,) = self._submit(spec if at_once is None else limited(spec, at_once), folder, words)
            return self._futures([format_id(int(id), at + 1) for at in range(len(words))], news)

    def job(self, id: str | int) -> QueuedJob:
        """A future for a job that is in the queue already."""
        self.client.describe(str(id))  # an unknown id raises here, not from the future
        with self._listening():
            return self._futures([format_id(*parse_id(str(id)))])[0]

    def rerun(
        self, job: QueuedJob | str | int, *, failed: bool = False, **settings: object
    ) -> QueuedJob:
        id = job.id if isinstance(job, QueuedJob) else str(job)
        _insist(self.client.rerun(spec_from_settings(settings), failed=failed, ids=[id]))
        return self.job(id)

    def ls(self, *, name: str | None = None, states: Sequence[str] = ()) -> list[dict[str, Any]]:
        """What `obit ls --json` prints."""
        wanted = [states] if isinstance(states, str) else list(states)
        return list(self.client.rows(name=name, states=wanted))

    def close(self) -> None:
        """Stop waiting. The jobs carry on, and their futures raise ObitError."""
        self._give_up(ObitError("the Queue was closed before the job ended"))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            while kind is None and (awaited := list(self._awaited.values())):
                wait([future for futures in awaited for future in futures])
        finally:
            self.close()

    def _submit(
        self, spec: JobSpec, folder: PathLike | None, items: list[str] | None = None
    ) -> list[str]:
        path = None if folder is None else os.fspath(folder)
        return self._repeating.submit([spec], items=items, folder=path, environ=os.environ)

    @contextmanager
    def _listening(self) -> Iterator[_News]:
        """Around the making of futures. If none is left to wait for, the connections are closed."""
        with self._lock:
            self._news.add(news := _News(self._connection))
        try:
            yield news
        finally:
            with self._lock:
                self._news.remove(news)
                is_idle, connection = not (self._awaited or self._news), self._connection
            if is_idle:
                self._repeating.hang_up()
                if connection:  # the watcher has stayed only for this
                    connection.interrupt()

    def _futures(self, ids: list[str], news: _News | None = None) -> list[QueuedJob]:
        """`news` is given if the ids are of one job that has just been submitted."""
        futures = [QueuedJob(self.client, id) for id in ids]
        with self._lock:
            for future in futures:
                self._awaited.setdefault(future.id, []).append(future)
            # A watcher that has yet to subscribe catches up with every job when it does.
            missed = self._connection is not None
            if news and news.connection is self._connection:
                missed = ids[0].partition(".")[0] in news.ended
            if self._watcher is None:
                self._watcher = threading.Thread(target=self._watch, name="obit", daemon=True)
                self._watcher.start()
        if missed:
            self._catch_up(ids)
        return futures

    def _watch(self) -> None:
        """One thread and one connection serve all the futures, for as long as there are any."""
        try:
            while self._still_needed():
                try:
                    self._follow(self.client.open("changes"))
                except DaemonGone:  # the next round starts another
                    pass
                finally:  # that daemon has gone, or is short of descriptors, or all is done
                    self._repeating.hang_up()
        except (ObitError, OSError) as error:
            self._give_up(error)

    def _still_needed(self, connection: Connection | None = None) -> bool:
        with self._lock:
            if self._watcher is not threading.current_thread():
                return False
            if not (self._awaited or (connection and self._news)):
                self._watcher = connection = None
            self._connection = connection
            return self._watcher is not None

    def _follow(self, connection: Connection) -> None:
        for notice in connection:
            if not self._still_needed(connection):
                return
            if not notice["changes"]:  # some may have been missed
                with self._lock:
                    for news in self._news:
                        news.connection = None
                self._catch_up(list(self._awaited))
            for change in notice["changes"]:  # most are not worth decoding
                if change["state"] not in UNFINISHED:
                    self._ended(change["id"], change["job_ended"])
            if not self._still_needed(connection):
                return

    def _ended(self, id: str, job_ended: bool) -> None:
        job = id.partition(".")[0]
        with self._lock:
            for news in self._news:
                news.ended.add(job)
        self._settle(id)
        if job_ended and job != id:
            self._settle(job)

    def _catch_up(self, ids: list[str]) -> None:
        if not ids:
            return
        try:
            rows = self._repeating.ask_rows(requests.Chosen(ids=tuple(ids)), folded=True)
            ended = [row.id for row in rows if row.ended_at]
        except BadInput:  # one has been cleaned away, and each must be asked after
            ended = ids
        for id in ended:
            self._settle(id)

    def _settle(self, id: str) -> None:
        if id not in self._awaited:
            return
        outcome: Report | BadInput
        try:
            outcome = self._repeating.report(id)
        except BadInput as error:  # it has been cleaned away
            outcome = error
        if isinstance(outcome, BadInput) or _has_ended(outcome):
            with self._lock:
                futures = self._awaited.pop(id, [])
            _resolve(futures, outcome)

    def _give_up(self, error: BaseException) -> None:
        with self._lock:
            awaited, connection = self._awaited, self._connection
            self._awaited, self._watcher, self._connection = {}, None, None
        if connection:
            connection.interrupt()
        self._repeating.hang_up()
        _resolve([future for futures in awaited.values() for future in futures], error)


def _has_ended(report: Report) -> bool:
    """A later release may have endings of its own."""
    return report.state.ended if report.state in tuple(State) else report.ended_at is not None


def _resolve(futures: list[QueuedJob], outcome: Report | BaseException) -> None:
    for future in futures:
        if isinstance(outcome, Report):
            future.set_result(outcome)
        else:
            future.set_exception(outcome)


def _spec(command: Command, env: Mapping[str, str] | None, settings: dict[str, object]) -> JobSpec:
    if isinstance(after := settings.get("after"), QueuedJob | list | tuple):
        jobs = [after] if isinstance(after, QueuedJob) else after
        settings["after"] = [job.id if isinstance(job, QueuedJob) else job for job in jobs]
    return spec_of(command, env, settings)
