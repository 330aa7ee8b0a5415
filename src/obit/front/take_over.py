"""The front's work once its keeper has died: it finds what the job has left, and stops that."""

from __future__ import annotations

import os
import signal

from obit.front.rescue import Rescue
from obit.keeper.context import Context
from obit.keeper.log import Log
from obit.keeper.protocol import SOCKET_VARIABLE
from obit.linux import pidfd, procfs
from obit.model import events
from obit.model.assignment import Assignment
from obit.model.events import every
from obit.model.fold import fold
from obit.model.report import Report
from obit.model.status import Exit
from obit.wire.journal import Journal


def take_over(
    journal_fd: int, first: Assignment, keeper: events.KeeperIdentity, exit: Exit, strangers: bool
) -> Report:
    """`exit` is the keeper's. With `strangers`, not every child of this process is the job's."""
    journal = Journal.resumed(journal_fd)
    if not journal.events:
        Log(journal).open(Context(first), keeper)
    leaders = {event.pid for event in every(events.RunStarted, journal.events)}
    leaders -= {event.pid for event in every(events.RunEnded, journal.events)}

    def roots() -> list[int]:
        children = procfs.children(os.getpid())
        if not strangers:
            return children
        marked = procfs.marked(SOCKET_VARIABLE, keeper.address)
        return [*marked, *(pid for pid in children if pid in leaders)]

    Rescue(journal, roots).run(f"its keeper (pid {keeper.pid}) {exit.as_predicate()}")
    _wait_for_helpers([event.pid for event in every(events.HelperStarted, journal.events)])
    return fold(journal.events)


def _wait_for_helpers(pids: list[int]) -> None:
    """They end when they have written the job's last output, unless nothing reads it."""
    for pid in set(pids) & set(procfs.children(os.getpid())):
        while not os.waitpid(pid, os.WNOHANG)[0]:
            if not signal.sigtimedwait([signal.SIGCHLD], 2.0) and (helper := procfs.read(pid)):
                pidfd.send(pid, helper.start, signal.SIGKILL)
