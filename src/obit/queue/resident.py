"""A keeper that keeps one attempt after another, until the daemon lets it go or dies.

Down its work socket comes `{"fields", "trace", "offer"}`: an assignment, as the fields that differ
from the last one's, and those of the attempts that it may take afterwards. A `{}` withdraws
the offer. Back goes `{"idle": ...}`, which means that it takes no more of the offer, and that its
journal has news. Requests about an attempt come by a second socket, read only while there is one.
"""

from __future__ import annotations

import _socket
import os
import select
import time

from obit.keeper.assignment import Assignment
from obit.keeper.journal import Journal
from obit.keeper.keeper import Keeper
from obit.model.codec import dumps, loads
from obit.model.reasons import Kind, Source
from obit.model.spec import spec_from_data
from obit.queue import traces

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    Event = dict[str, Any]

OFFER_LASTS = 0.2  # which bounds how far the daemon's knowledge lags


class Resident:
    def __init__(self, work: int, control: int, journal: int) -> None:
        self._keeper = Keeper()
        self._keeper.serve(_socket.socket(fileno=control))
        self._daemon = _socket.socket(fileno=work)
        self._daemon.setblocking(True)
        self._word_from_daemon = select.poll()
        self._word_from_daemon.register(work, select.POLLIN)
        self._journal = journal
        self._offer: list[Event] = []

    def serve(self) -> None:
        fields: Event = {}
        for message in self._messages():
            for changes in (message["fields"], *message["offer"]):
                if "spec" in changes:
                    changes["spec"] = spec_from_data(changes["spec"])
            fields |= message["fields"]
            self._offer = message["offer"][::-1]
            timer = self._offer and self._keeper.loop.call_later(OFFER_LASTS, self._tell)
            try:
                unwritten = self._keep(fields)
                while not unwritten and (offered := self._take(message["trace"])):
                    unwritten = self._keep(fields | offered)
            except _DiskFull:
                self._tell(idle=True, leaving=True)
                return
            if timer:
                timer.cancel()
            # A torn line would spoil the first of the next attempt.
            self._tell(idle=True, leaving=bool(unwritten), unwritten=unwritten.decode())
            if unwritten:
                return

    def _keep(self, fields: Event) -> bytes:
        """Returns what the disk would not take."""
        self._trace({"event": "accepted"})
        os.umask(fields["umask"])  # for the files that the keeper makes on the job's behalf
        journal = Journal(self._journal)
        journal.listeners.append(self._on_event)
        self._keeper.keep(Assignment(**fields), journal)
        return journal.unwritten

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
        except OSError:
            raise _DiskFull from None

    def _on_event(self, event: Event) -> None:
        if stop_reason(event):
            self._tell()

    def _tell(self, **news: object) -> None:
        self._offer = []
        try:
            line = dumps({"idle": False, **news}) + "\n"
            self._daemon.sendall(line.encode(), _socket.MSG_NOSIGNAL)
        except ConnectionError:  # the daemon has died, and the next will read the journal
            pass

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


class _DiskFull(Exception):
    pass


def stop_reason(event: Event) -> str | None:
    """The reason for a stop, if the event gives one."""
    if event["event"] == "reason" and Kind(event["kind"]).source is not Source.JOB:
        return str(event["kind"])
    return None
