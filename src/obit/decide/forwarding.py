"""Whom to suspend for a moment, in order to see whether a parent forwards the stop signal.

The kernel does not say that a process has had a signal. But a signal stays pending in a suspended
process, where it can be read. So a held process that handles the signal is suspended just before
its holder is signalled. If the signal turns up there, it enters the ledger, and the process gets no
second one when the holder exits or the hold-back is over.

That must go unnoticed, so a process is left running if its parent could take a suspension for
something else, or if the kernel could send it SIGHUP for it.
"""

from __future__ import annotations

import signal

from obit.decide import programs
from obit.decide.stop import Hold, Ledger, Plan
from obit.model.process import Process, Table

MOST_SUSPENDED = 64  # more would put the first signals off
_WUNTRACED = 2


def worth_suspending(
    table: Table, plan: Plan, ledger: Ledger, number: int, session: int, frail: int | None = None
) -> list[tuple[Process, int]]:
    """The processes to suspend, each with the pid of its holder, which is about to be signalled.

    `session` is the keeper's. `frail` is a process group that may be orphaned at any moment.
    """
    found = [
        (process, holder)
        for pid, (hold, holder) in plan.held.items()
        if hold in (Hold.ANCESTOR, Hold.SHELL)
        and table[holder].identity not in ledger
        and (process := table[pid]).handles(number)
        and process.pgid != frail
        and _goes_unnoticed(process, table[process.ppid], session)
    ]
    return found if len(found) <= MOST_SUSPENDED else []


def _goes_unnoticed(process: Process, parent: Process, session: int) -> bool:
    if process.state not in "RSD":
        return False
    # A process group with a suspended member gets SIGHUP once its session has no parent of any
    # member outside the group. The keeper is such a parent, and a session's first group has none.
    if process.session not in (session, process.pgid):
        return False
    if programs.is_plain_shell(parent):  # it asks after suspended children only under job control
        return process.pgid in (parent.pgid, process.session)
    if (parent.wait_options or 0) & _WUNTRACED:  # nsenter, for one, would suspend itself too
        return False
    if programs.is_node(parent):  # it catches SIGCHLD, but asks only after those that have ended
        return True
    return not parent.handles(signal.SIGCHLD) and not programs.is_launcher(parent)


def told_by(pending: int, process: Process, number: int) -> int | None:
    """The stop signal in a mask of pending ones. A parent may pass on another than it got."""
    choices = (number, signal.SIGTERM, signal.SIGINT)
    return next((int(n) for n in choices if pending >> (n - 1) & 1 and process.handles(n)), None)
