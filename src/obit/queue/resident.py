"""A keeper that keeps one attempt after another, until the daemon lets it go or dies.

Down its work socket come assignments, each with only the fields that differ from the one before.
Back go `{"stopping": reason}`, and then `{"ended": events}` or `{"refused": cause}`. Requests about
the attempt come by a second socket, which is read only while there is an attempt to take them.
"""

from __future__ import annotations

import _socket
import os

from obit.keeper.assignment import Assignment
from obit.keeper.journal import Journal
from obit.keeper.keeper import Keeper
from obit.model.codec import dumps, loads
from obit.model.reasons import Kind, Source
from obit.model.spec import spec_from_data

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    Event = dict[str, Any]


def serve(work: int, control: int, journal_fd: int) -> None:
    keeper = Keeper()
    keeper.serve(_socket.socket(fileno=control))
    daemon = _socket.socket(fileno=work)
    daemon.setblocking(True)

    def tell(message: Event) -> None:
        try:
            daemon.sendall((dumps(message) + "\n").encode(), _socket.MSG_NOSIGNAL)
        except ConnectionError:  # the daemon has died, and the next will read the journal
            pass

    def on_event(event: Event) -> None:
        if not told and (reason := stop_reason(event)):
            told.append(reason)
            tell({"stopping": reason})

    told: list[str] = []
    assignment = Assignment(**{})  # noqa: PIE804 - the first message has every field
    for fields in _messages(daemon):
        if "spec" in fields:
            fields["spec"] = spec_from_data(fields["spec"])
        assignment = assignment.replace(**fields)
        journal = Journal(journal_fd)
        journal.append({"event": "accepted"})
        if journal.unwritten:
            tell({"refused": "its journal cannot be written; the queue's disk may be full"})
            return
        told.clear()
        journal.listeners.append(on_event)
        keeper.keep(assignment, journal)
        tell({"ended": journal.events})
        if journal.unwritten:  # a torn line would spoil the next attempt's first
            return
        os.chdir("/")


def stop_reason(event: Event) -> str | None:
    """The reason for a stop, if the event gives one."""
    if event["event"] == "reason" and Kind(event["kind"]).source is not Source.JOB:
        return str(event["kind"])
    return None


def _messages(daemon: _socket.socket) -> Iterator[Event]:
    """The daemon sends one, and nothing more until it has been answered."""
    chunks = []
    try:
        while chunk := daemon.recv(1 << 16):
            chunks.append(chunk)
            if chunk.endswith(b"\n"):
                yield loads(b"".join(chunks))
                chunks.clear()
    except ConnectionError:  # it died with our last words unread
        pass
