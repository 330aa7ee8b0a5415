"""A keeper that keeps one attempt after another, until the daemon lets it go or dies.

Down its work socket comes `{"fields", "trace", "offer"}`: an assignment, as the fields that differ
from the last one's, and those of the attempts that it may take afterwards. A `{}` withdraws
the offer. Back goes `{"idle": ...}`, which means that it takes no more of the offer, and that its
journal has news. It has an `error` if the attempt was not accepted, and `unwritten` with lines that
the journal may lack. Requests about an attempt come by a second socket, read only during one.
"""

from __future__ import annotations

import _socket
import os
import select
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from obit.keeper.main import Keeper
from obit.model.assignment import Assignment
from obit.model.spec import JobSpec
from obit.queue import traces
from obit.queue.home import Home
from obit.wire.codec import dumps, loads
from obit.wire.journal import Journal

Event = dict[str, Any]

OFFER_LASTS = 0.2  # which bounds how far the daemon's knowledge lags


class Resident:
    def __init__(self, home: Home, work: int, control: int, journal: int) -> None:
        self._home = home
        self._keeper = Keeper()
        self._keeper.serve(_socket.socket(fileno=control))
        self._daemon = _socket.socket(fileno=work)
        self._daemon.setblocking(True)
        self._word_from_daemon = select.poll()
        self._word_from_daemon.register(work, select.POLLIN)
        self._journal = journal
        self._path = os.readlink(f"/proc/self/fd/{journal}").removesuffix(" (deleted)")
        self._offer: list[Event] = []

    def serve(self) -> None:
        fields: Event = {}
        for message in self._messages():
            for changes in (message["fields"], *message["offer"]):
                if "spec" in changes:
                    changes["spec"] = JobSpec.from_data(changes["spec"])
            fields |= message["fields"]
            self._offer = message["offer"][::-1]
            timer = self._offer and self._keeper.loop.call_later(OFFER_LASTS, self._tell)
            try:
                unwritten = self._keep(fields)
                while not unwritten and (offered := self._take(message["trace"])):
                    unwritten = self._keep(fields | offered)
            except _Unable as error:
                self._tell(idle=True, leaving=True, error=str(error))
                return
            if timer:
                timer.cancel()
            # A torn line would spoil the first of the next attempt.
            heard = self._tell(idle=True, leaving=bool(unwritten), unwritten=unwritten)
            if unwritten:
                if not heard:
                    self._save(unwritten)
                return

    def _keep(self, fields: Event) -> str:
        """Returns the lines that the journal lacks."""
        os.umask(fields["umask"])  # for the files that the keeper makes on the job's behalf
        assignment, began = Assignment(**fields), time.monotonic()
        self._make_log(assignment)
        self._trace({"event": "accepted"})
        journal = Journal(self._journal)
        journal.listeners.append(self._on_event)
        self._keeper.keep(assignment, journal)
        # For a shorter one, the look would be a large part of its cost.
        lasted = time.monotonic() - began > OFFER_LASTS
        if lasted and not journal.unwritten and not self._ends_with(traces.lines(journal.events)):
            return traces.retelling(journal.events)
        return journal.unwritten.decode()

    def _make_log(self, job: Assignment) -> None:
        """A job must not fail for want of the log that the queue itself chose for it."""
        index = None if job.array_index is None else str(job.array_index)
        path = self._home.log(job.array_id or "", index)
        streams = (job.spec.stdout or "", job.spec.stderr or "")
        if any(name.startswith(self._home.logs + "/\0") for name in streams):
            try:
                if not os.path.isdir(folder := os.path.dirname(path)):
                    os.makedirs(folder, exist_ok=True)
                os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK, 0o666))
            except OSError as error:
                raise _Unable(f"the queue cannot write to {path}: {error.strerror}") from None

    def _ends_with(self, text: str) -> bool:
        found, data = os.fstat(self._journal), text.encode()
        start = max(found.st_size - len(data), 0)
        return found.st_nlink > 0 and os.pread(self._journal, len(data), start) == data

    def _save(self, unwritten: str) -> None:
        """For the next daemon, in the room that was set aside if need be. The file may be gone."""
        os.umask(0o077)
        with suppress(OSError):  # it is there still
            os.mkdir(self._home.journals)
        for last_try in (False, True):
            with suppress(OSError):  # the disk is full, or the queue has been deleted
                if last_try:
                    os.unlink(self._home.ballast)
                with open(self._path, "ab", buffering=0) as file:
                    unwritten = unwritten[file.write(unwritten.encode()) :]
            if not unwritten:
                return

    def _take(self, trace: Event) -> Event | None:
        if not self._offer:
            return None
        offered = self._offer.pop()
        own = {"id": offered["id"], "attempt": offered["attempt"], "time": time.time()}
        self._trace(trace | own)
        if self._word_from_daemon.poll(0):
            self._trace({"event": "declined"})
            return None
        return offered

    def _trace(self, event: Event) -> None:
        try:
            traces.write(self._journal, event)
        except OSError as error:
            raise _Unable(f"the queue cannot write to {self._path}: {error.strerror}") from None

    def _on_event(self, event: Event) -> None:
        if traces.stop_reason(event):
            self._tell()

    def _tell(self, **news: object) -> bool:
        """False if the daemon has died. The next will read the journal."""
        self._offer = []
        try:
            line = dumps({"idle": False, **news}) + "\n"
            self._daemon.sendall(line.encode(), _socket.MSG_NOSIGNAL)
        except ConnectionError:
            return False
        return True

    def _messages(self) -> Iterator[Event]:
        """The daemon sends one, and no other until it has heard that the keeper is idle."""
        chunks: list[bytes] = []
        try:
            while chunk := os.read(self._daemon.fileno(), 1 << 16):
                chunks.append(chunk)
                if chunk.endswith(b"\n"):
                    lines, chunks = b"".join(chunks).splitlines(), []
                    for message in filter(None, map(loads, lines)):
                        yield message | {"offer": []} if lines[-1] == b"{}" else message
        except ConnectionError:  # it died with our last words unread
            pass


class _Unable(Exception):
    """The attempt cannot be accepted, through no fault of its own."""
