"""Finds the keepers of a queue's running jobs, by their journals."""

from __future__ import annotations

import os
import time
from dataclasses import dataclass, replace
from threading import Lock

from obit.linux import procfs
from obit.model.errors import BadInput, ObitError
from obit.model.events import Ended, HelperStarted, Opened
from obit.model.reasons import State
from obit.queue.client import Client
from obit.queue.home import Home
from obit.queue.state import attempt_log

_LOOKS = 10


@dataclass(frozen=True)
class Keeper:
    job: str
    attempt: int
    pid: int
    start: int
    address: str
    signal: int  # the job's stop signal
    helpers: frozenset[int] = frozenset()  # its children that are not the job's


class Keepers:
    """Reads each line of a journal once. Safe to share between threads."""

    def __init__(self, home: Home) -> None:
        self._folder = home.journals
        self._journals: dict[str, tuple[int, Keeper | None]] = {}  # with how far each is read
        self._lock = Lock()

    def of(self, id: str, attempt: int) -> Keeper | None:
        """The live keeper on this machine that has the attempt, if there is one."""
        names = os.listdir(self._folder) if os.path.isdir(self._folder) else []
        with self._lock:
            self._journals = {name: self._caught_up(name) for name in names}
            found = [keeper for _, keeper in self._journals.values() if keeper]
        its = (keeper for keeper in found if (keeper.job, keeper.attempt) == (id, attempt))
        return next((keeper for keeper in its if procfs.is_running(keeper.pid, keeper.start)), None)

    def _caught_up(self, name: str) -> tuple[int, Keeper | None]:
        offset, keeper = self._journals.get(name, (0, None))
        try:
            with open(f"{self._folder}/{name}", "rb") as file:
                reader = attempt_log.Reader(file.fileno())
                reader.file.offset = offset
                events = reader.read()
        except (FileNotFoundError, IsADirectoryError):  # its keeper has gone, or it is no journal
            return 0, None
        for event in events:
            if isinstance(event, Opened):
                pid, start, address = event.keeper.pid, event.keeper.start, event.keeper.address
                keeper = Keeper(
                    event.id, event.attempt, pid, start or 0, address, event.rules.signal
                )
            elif isinstance(event, HelperStarted) and keeper:
                keeper = replace(keeper, helpers=keeper.helpers | {event.pid})
            elif isinstance(event, Ended):
                keeper = None
        return reader.file.offset, keeper


def running_keeper(client: Client, id: str, lacks: str, instead: str) -> Keeper:
    """Raises ObitError, with `lacks` if the job is not running, and `instead` if not here."""
    row = client.describe(id)
    if row["state"] != "running":
        advice = "obit why tells of it" if row["started_at"] else "ask again once it runs"
        state = "has ended" if State(row["state"]).ended else f"is {row['state']}"
        raise BadInput(f"job {id} {state}, {lacks}; {advice}")
    keepers = Keepers(client.home)
    for _ in range(_LOOKS):  # the queue calls a job running just before its keeper begins
        if keeper := keepers.of(row["id"], row["attempt"]):
            return keeper
        time.sleep(0.05)
    raise ObitError(f"job {id} has no keeper on this machine; {instead} where it runs")
