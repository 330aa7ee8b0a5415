"""The process that the user started. It forks the keeper, passes signals on, and watches it.

Each of the two finishes the job properly if the other is killed: the keeper sees its link close,
and the front, which is a subreaper too, inherits the keeper's tree.
"""

from __future__ import annotations

import _socket
import os

from obit.keeper.outset import Outset, can_have_head_start, new_address
from obit.linux import inherited, procfs
from obit.linux.libc import become_subreaper, memory_file, name_process
from obit.linux.signalfd import SHIELDED, SignalFd, act_by_default
from obit.linux.streams import say
from obit.model.errors import OWN_ERROR, ObitError
from obit.model.signals import signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import NoReturn

    from obit.keeper.assignment import Assignment
    from obit.keeper.journal import Journal
    from obit.keeper.loop import Loop
    from obit.model.report import Report

    Caller = tuple[_socket.socket, int]  # a control connection, and the pid at its other end

OVER_ALREADY = 100  # the keeper's exit code when its job has succeeded during a head start
_HEAD_START = 0.02


class Mourner:
    """Tells of jobs' endings. It is used by the keeper, or by the front if the keeper dies."""

    status = 0  # what to exit with; -N to die of signal N
    silent_on_success = True  # `conclude` need not be called for a job that has succeeded
    modules: tuple[str, ...] = ()  # those of obit's that `conclude` will import

    def attend(self, journal: Journal, loop: Loop) -> None:
        """A job is about to begin."""

    def conclude(self, report: Report) -> None:
        raise NotImplementedError


def supervise(
    assignments: Iterable[Assignment],
    mourner: Mourner,
    *,
    several_steps: bool = False,
    caller: Caller | None = None,
    job_signals: inherited.Signals | None = None,
    journal_file: int | None = None,
) -> int:
    """Keep the jobs one after another, and return the status to exit with.

    This takes over the process's signals and children for good.
    """
    if not procfs.available():
        raise ObitError("/proc is not mounted, and a job's processes cannot be found without it")
    signals = job_signals or inherited.signals()
    on_terminal = procfs.has_terminal()
    # Wardens do not say when a leader is suspended, so the terminal suspends the front itself.
    suspending = (signal.SIGTSTP, signal.SIGTTIN) if several_steps else ()
    shielded = [number for number in SHIELDED if number not in suspending]
    signal.pthread_sigmask(signal.SIG_BLOCK, shielded)
    pending = SignalFd(signals.listened_for())
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    become_subreaper()
    name_process("obit")
    strangers = _has_children() or os.getpid() == 1
    journal_fd = memory_file("obit-journal") if journal_file is None else journal_file
    ours, theirs = _socket.socketpair()
    front, address = os.getpid(), new_address()
    others = iter(assignments)
    first = next(others)
    ahead = mourner.silent_on_success and can_have_head_start(first)
    if (keeper := os.fork()) == 0:
        ours.close()
        try:
            if not on_terminal:
                # A signal to obit's process group then reaches the front alone, even SIGKILL.
                os.setpgid(0, 0)
            outset = Outset(signals, address, on_terminal, front)
            if ahead and outset.spawn_ahead(first):
                os._exit(OVER_ALREADY)
            from obit.keeper.foreground import Foreground

            Foreground(theirs, outset, caller).run(first, others, journal_fd, mourner)
        except BaseException as error:  # noqa: BLE001 - whatever it was, the front takes over
            _die_of(error)
        os._exit(0)
    theirs.close()
    if caller:
        caller[0].close()
    if ahead and _ends_at_once(keeper, pending):
        return 0
    from obit.keeper.watch import Watch

    watch = Watch(keeper, ours, pending)
    status = watch.status
    if watch.exit.code not in (0, OVER_ALREADY):
        status = watch.take_over(journal_fd, first, address, strangers, mourner)
    if status < 0:
        act_by_default(-status)
    return status if status >= 0 else 128 - status


def _ends_at_once(keeper: int, pending: SignalFd) -> bool:
    """Whether the job has succeeded during its head start."""
    pending.wait(_HEAD_START)
    ended = os.waitid(os.P_PID, keeper, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    if ended is None or (ended.si_code, ended.si_status) != (os.CLD_EXITED, OVER_ALREADY):
        return False
    os.waitpid(keeper, 0)
    return True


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
