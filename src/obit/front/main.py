"""The front: forks the keeper, passes signals on, and watches it.

Each of the two finishes the job properly if the other is killed: the keeper sees its link close,
and the front, which is a subreaper too, inherits the keeper's tree.
"""

from __future__ import annotations

import os
import signal
import socket
from collections.abc import Iterable
from itertools import chain
from typing import NoReturn

from obit.front.foreground import Caller, Foreground
from obit.front.reporter import EndReporter
from obit.front.take_over import take_over
from obit.front.terminal import TerminalState
from obit.front.watch import KeeperWatch
from obit.keeper.process import KeeperProcess, new_address
from obit.linux import inherited, procfs
from obit.linux.libc import become_subreaper, memory_file, name_process
from obit.linux.signalfd import SHIELDED, SignalFd, act_by_default
from obit.linux.spawn import Call
from obit.linux.streams import say
from obit.model.assignment import Assignment
from obit.model.errors import OWN_ERROR, ObitError
from obit.model.events import KeeperIdentity


def supervise(
    assignments: Iterable[Assignment],
    reporter: EndReporter,
    *,
    several_steps: bool = False,
    caller: Caller | None = None,
    journal_file: int | None = None,
    leader: Call | None = None,
) -> int:
    """Keep the jobs one after another, and return the status to exit with.

    This takes over the process's signals and children for good. `leader` is run in a fork of the
    keeper, in place of the command of the job's one step.
    """
    if not procfs.available():
        raise ObitError("/proc is not mounted, and a job's processes cannot be found without it")
    signals, on_terminal = inherited.signals(), procfs.has_terminal()
    # A StepReaper does not say when a leader is suspended, so the terminal suspends the front.
    suspending = (signal.SIGTSTP, signal.SIGTTIN) if several_steps else ()
    signal.pthread_sigmask(signal.SIG_BLOCK, [n for n in SHIELDED if n not in suspending])
    pending = SignalFd(signals.listened_for())
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    become_subreaper()
    name_process("obit")
    strangers = _has_children() or os.getpid() == 1
    journal_fd = memory_file("obit-journal") if journal_file is None else journal_file
    ours, theirs = socket.socketpair()
    front, address = os.getpid(), new_address()
    terminal = TerminalState()
    others = iter(assignments)
    first = next(others)
    if (keeper := os.fork()) == 0:
        ours.close()
        try:
            if not on_terminal:
                # A signal to obit's process group then reaches the front alone, even SIGKILL.
                os.setpgid(0, 0)
            process = KeeperProcess(signals, address, on_terminal, front, scoped=True)
            foreground = Foreground(process, theirs, reporter, terminal, caller, leader)
            foreground.run(chain([first], others), journal_fd)
        except BaseException as error:  # noqa: BLE001 - whatever it was, the front takes over
            _die_of(error)
        os._exit(0)
    theirs.close()
    if caller:
        caller.socket.close()
    status, exit = KeeperWatch(keeper, ours, pending).wait()
    if exit.code != 0:
        identity = KeeperIdentity(pid=keeper, address=address)
        report = take_over(journal_fd, first, identity, exit, strangers)
        terminal.restore_after(report)
        reporter.conclude(report)
        status = status or reporter.status
    if status < 0:
        act_by_default(-status)
    return status if status >= 0 else 128 - status


def _has_children() -> bool:
    """A process that execs obit hands its children on, and they are not the job's."""
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _die_of(error: BaseException) -> NoReturn:
    place = error.__traceback__
    while place and place.tb_next:
        place = place.tb_next
    where = f"{place.tb_frame.f_code.co_filename}:{place.tb_lineno}" if place else "?"
    say(f"the keeper failed with {error!r} at {where}")
    os._exit(OWN_ERROR)
