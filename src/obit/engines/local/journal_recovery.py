"""Asks living keepers for what their journals have lost, when a daemon starts."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import NamedTuple

from obit.engines.local import resumer
from obit.keeper.client import KeeperClient
from obit.linux import survey
from obit.model.errors import ObitError
from obit.model.events import Ended, Event, Opened, last
from obit.queue.home import Home
from obit.queue.state import attempt_log

_PATIENCE = 1.0


class OpenJournal(NamedTuple):
    link: str  # opens the journal, even if it has been deleted
    missing: bytes  # the lines that it lacks


def of_living_workers(home: Home) -> dict[str, OpenJournal]:
    """Their journals, by name. What a journal lacks is added to it, if there is room."""
    found = {}
    for process, held in resumer.parts(home):
        for path, link in held.items() if process.command == "obit-keeper" else ():
            with suppress(OSError), open(link, "r+b", 0, opener=_for_appending) as journal:
                missing = _missing(journal.fileno(), process.pid)
                found[os.path.basename(path)] = OpenJournal(link, missing)
                journal.write(missing)
    return found


def _for_appending(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_APPEND)


def _missing(journal: int, pid: int) -> bytes:
    latest = attempt_log.last_attempt(attempt_log.Reader(journal).read())
    if (
        last(Opened, latest)
        and not last(Ended, latest)
        and not last(attempt_log.Unreadable, latest)
    ):
        return b""
    events = _ask(pid)
    # It may only just have begun, and have written by now what it has told.
    reader = attempt_log.Reader(journal)
    if not events or (events[0] in reader.read() and not reader.damaged):
        return b""
    return attempt_log.rewritten(events)


def _ask(pid: int) -> list[Event]:
    """The events of the attempt that this worker is keeping, if it is keeping one."""
    for address in survey.listening_at(pid):
        with suppress(ObitError, OSError), KeeperClient(address, _PATIENCE) as keeper:
            return keeper.events_so_far()
    return []
