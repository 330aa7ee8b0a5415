"""A worker: a keeper that keeps one attempt after another, until the daemon lets it go or dies.

Work comes by one socket (see messages.py). Requests about the attempt, such as a stop, come by a
second, which is a client of the keeper's control socket.
"""

from __future__ import annotations

import os
import select
import socket
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from obit.engines.local.messages import Difference, Progress, Work
from obit.keeper.main import Keeper
from obit.keeper.output.opening import open_file
from obit.keeper.process import KeeperProcess
from obit.linux.systemd import scope
from obit.model.assignment import Assignment
from obit.model.events import Event
from obit.model.spec import JobSpec
from obit.queue.engine import PREFETCH_SECONDS
from obit.queue.home import Home
from obit.queue.state import attempt_log
from obit.queue.state.attempt_log import Accepted, Assigned, Declined
from obit.wire.codec import line
from obit.wire.journal import Journal
from obit.wire.lines import LineReader

_ACCEPTED = Accepted()


class Worker:
    def __init__(self, home: Home, work: int, control: int, journal: int) -> None:
        self._home = home
        self._keeper = Keeper(KeeperProcess(scoped=True))
        self._keeper.serve(socket.socket(fileno=control))
        self._daemon = socket.socket(fileno=work)
        self._daemon.setblocking(True)
        self._news_from_daemon = select.poll()
        self._news_from_daemon.register(work, select.POLLIN)
        self._journal = journal
        self._path = os.readlink(f"/proc/self/fd/{journal}").removesuffix(" (deleted)")
        self._prefetched: list[Difference] = []  # the next one last

    def serve(self) -> None:
        job: Assignment | None = None
        # systemd refuses a scope during a shutdown, and a job that began then could not be saved.
        too_late = not self._keeper.process.scope and scope.time_to_shut_down() is not None
        for work in self._messages():
            if too_late:
                self._tell(Progress(idle=True, leaving=True, error="the machine is shutting down"))
                return
            job = _changed(job, work.fields) if job else Assignment.from_data(work.fields)
            self._prefetched = list(reversed(work.offer))
            timer = self._prefetched and self._keeper.loop.call_later(PREFETCH_SECONDS, self._tell)
            first = job.replace(brief=True) if work.offer else job
            try:
                unwritten = self._keep(first)
                while not unwritten and (following := self._next_prefetched(first, work.trace)):
                    unwritten = self._keep(following)
            except _Unable as error:
                self._tell(Progress(idle=True, leaving=True, error=str(error)))
                return
            if timer:
                timer.cancel()
            # A torn line would spoil the first of the next attempt.
            leaving = bool(unwritten) or self._keeper.process.dismissed
            heard = self._tell(Progress(idle=True, leaving=leaving, unwritten=unwritten.decode()))
            if unwritten and not heard:
                self._save(unwritten)
            if leaving:
                return

    def _keep(self, job: Assignment) -> bytes:
        """Run one attempt. Returns the lines that the journal lacks."""
        if job.umask is not None:
            os.umask(job.umask)  # for the files that the keeper makes on the job's behalf
        began = time.monotonic()
        self._make_log(job)
        self._write(_ACCEPTED)
        journal = Journal(self._journal)
        journal.listeners.append(self._on_event)
        self._keeper.keep(job, journal)
        # For a shorter attempt, checking the file would be a large part of the cost.
        lasted = time.monotonic() - began > PREFETCH_SECONDS
        if (
            lasted
            and not journal.unwritten
            and not self._ends_with(attempt_log.lines(journal.events))
        ):
            return attempt_log.rewritten(journal.events)
        return journal.unwritten

    def _make_log(self, job: Assignment) -> None:
        """A job must not fail for want of the log that the queue itself chose for it."""
        if job.log and not (job.spec.stdout and job.spec.stderr):
            try:
                os.close(open_file(job.log, os.O_WRONLY | os.O_CREAT))
            except OSError as error:
                raise _Unable(f"the queue cannot write to {job.log}: {error.strerror}") from None

    def _ends_with(self, data: bytes) -> bool:
        found = os.fstat(self._journal)
        start = max(found.st_size - len(data), 0)
        return found.st_nlink > 0 and os.pread(self._journal, len(data), start) == data

    def _save(self, unwritten: bytes) -> None:
        """Leave the lines for the next daemon, giving up the reserve of disk space if need be."""
        os.umask(0o077)
        with suppress(OSError):  # it is there still
            os.mkdir(self._home.journals)
        for last_try in (False, True):
            with suppress(OSError):  # the disk is full, or the queue has been deleted
                if last_try:
                    os.unlink(self._home.ballast)
                with open(self._path, "ab", buffering=0) as file:
                    unwritten = unwritten[file.write(unwritten) :]
            if not unwritten:
                return

    def _next_prefetched(self, first: Assignment, assigned: Assigned) -> Assignment | None:
        if not self._prefetched or self._keeper.process.dismissed:
            return None
        job = _changed(first, self._prefetched.pop())
        self._write(assigned.replace(id=job.id, attempt=job.attempt, time=time.time()))
        if self._news_from_daemon.poll(0):
            self._write(Declined())
            return None
        return job

    def _write(self, event: Event) -> None:
        try:
            attempt_log.write(self._journal, event)
        except OSError as error:
            raise _Unable(f"the queue cannot write to {self._path}: {error.strerror}") from None

    def _on_event(self, event: Event) -> None:
        if attempt_log.stop_reason(event):
            self._tell()

    def _tell(self, progress: Progress | None = None) -> bool:
        """False if the daemon has died. The next will read the journal."""
        self._prefetched = []
        try:
            self._daemon.sendall(line(progress or Progress(idle=False)), socket.MSG_NOSIGNAL)
        except ConnectionError:
            return False
        return True

    def _messages(self) -> Iterator[Work]:
        reader = LineReader()
        with suppress(ConnectionError):  # the daemon died with our last words unread
            while chunk := self._daemon.recv(1 << 16):
                messages = reader.feed(chunk)
                withdrawn = messages[-1:] == [{}]
                for work in map(Work.from_data, filter(None, messages)):
                    yield work.replace(offer=()) if withdrawn else work


def _changed(job: Assignment, difference: Difference) -> Assignment:
    spec: Any = difference.get("spec")
    return job.replace(**difference | ({"spec": JobSpec.from_data(spec)} if spec else {}))


class _Unable(Exception):
    """The attempt cannot be accepted, through no fault of its own."""
