"""The process that the user started. It forks the keeper, passes signals on, and watches it.

Each of the two finishes the job properly if the other is killed: the keeper sees its link close,
and the front, which is a subreaper too, inherits the keeper's tree.
"""

from __future__ import annotations

import _socket
import os

from obit.keeper.channel import Channel
from obit.keeper.foreground import Foreground
from obit.keeper.keeper import SHIELDED, listened_for
from obit.keeper.loop import Loop
from obit.linux import inherited, procfs
from obit.linux.libc import become_subreaper, name_process
from obit.linux.signalfd import SignalFd, act_by_default
from obit.linux.streams import say
from obit.model.errors import ObitError
from obit.model.report import OWN_ERROR, Exit
from obit.model.signals import signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import NoReturn, Protocol

    from obit.keeper.assignment import Assignment
    from obit.keeper.channel import Message
    from obit.keeper.journal import Journal
    from obit.model.report import Report

    Caller = tuple[_socket.socket, int]  # a control connection, and the pid at its other end

    class Mourner(Protocol):
        """Tells of jobs' endings. It is used by the keeper, or by the front if the keeper dies."""

        status: int  # what to exit with; -N to die of signal N
        silent_on_success: bool  # `conclude` need not be called for a job that has succeeded
        modules: tuple[str, ...]  # those of obit's that `conclude` will import

        def attend(self, journal: Journal, loop: Loop) -> None: ...
        def conclude(self, report: Report) -> None: ...


def supervise(
    assignments: Iterable[Assignment],
    mourner: Mourner,
    *,
    several_steps: bool = False,
    caller: Caller | None = None,
    job_signals: inherited.Signals | None = None,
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
    signal.pthread_sigmask(signal.SIG_BLOCK, [*listened_for(signals), *shielded])
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    become_subreaper()
    name_process("obit")
    strangers = _has_children() or os.getpid() == 1
    journal_fd = os.memfd_create("obit-journal")
    ours, theirs = _socket.socketpair()
    front = os.getpid()
    if (keeper := os.fork()) == 0:
        ours.close()
        try:
            foreground = Foreground(theirs, front, signals, on_terminal)
            if caller:
                foreground.attend(caller)
            foreground.run(assignments, journal_fd, mourner)
        except BaseException as error:  # noqa: BLE001 - whatever it was, the front takes over
            _die_of(error)
        os._exit(0)
    theirs.close()
    if caller:
        caller[0].close()
    watch = _Watch(keeper, ours, signals)
    if not watch.done:
        return _take_over(journal_fd, watch.exit or Exit(), keeper, strangers, mourner)
    if watch.status < 0:
        act_by_default(-watch.status)
    return watch.status if watch.status >= 0 else 128 - watch.status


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


class _Watch:
    """Returns from its constructor when the keeper has ended."""

    def __init__(self, keeper: int, link: _socket.socket, signals: inherited.Signals) -> None:
        self._keeper = keeper
        self.exit: Exit | None = None
        self.status, self.done = OWN_ERROR, False
        loop = Loop()
        self._signals = SignalFd(listened_for(signals))
        self._link = Channel(loop, link, self._hear)
        loop.add_reader(self._signals.fd, self._signalled)
        loop.run_until(lambda: self.exit)
        while self._link.receive():
            pass

    def _signalled(self) -> None:
        for number, sender in self._signals.take():
            if number == signal.SIGCHLD:
                self._reap()
            else:
                self._link.send({"op": "heard", "signal": number, "sender": sender})

    def _reap(self) -> None:
        """As PID 1 it has others' orphans to reap. The keeper's are left for the rescue."""
        while info := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            if ended := os.waitid(os.P_PID, self._keeper, os.WEXITED | os.WNOHANG):
                self.exit = Exit.of_child(ended.si_code, ended.si_status)
                return
            os.waitpid(info.si_pid, 0)

    def _hear(self, message: Message) -> None:
        if message["op"] == "suspend":
            leader = procfs.read(message["pid"])
            if leader and leader.state == "T":
                act_by_default(message["signal"])
        elif message["op"] == "concluded":
            self.status = message["status"]
        else:
            self.done = True


def _take_over(journal_fd: int, exit: Exit, keeper: int, strangers: bool, mourner: Mourner) -> int:
    from obit.keeper.context import MARKER
    from obit.keeper.journal import Journal
    from obit.keeper.rescue import rescue
    from obit.model.fold import fold

    journal = Journal.resumed(journal_fd)
    cause = f"its keeper (pid {keeper}) {'was ' * bool(exit.signal)}{exit.describe()}"
    if not journal.events:
        raise ObitError(f"the job was not started: {cause}")
    address = journal.events[0]["keeper"]["address"]
    leaders = {event["pid"] for event in journal.events if event["event"] == "run"}
    leaders -= {event["pid"] for event in journal.events if event["event"] == "exit"}

    def roots() -> list[int]:
        children = procfs.children(os.getpid())
        if not strangers:
            return children
        return [*procfs.marked(MARKER, address), *(pid for pid in children if pid in leaders)]

    rescue(journal, roots, cause)
    _wait_for_helpers([event["pid"] for event in journal.events if event["event"] == "helper"])
    mourner.conclude(fold(journal.events))
    return mourner.status if mourner.status >= 0 else 128 - mourner.status


def _wait_for_helpers(pids: list[int]) -> None:
    """They end when they have written the job's last output, unless nothing reads it."""
    from obit.linux import pidfd

    for pid in set(pids) & set(procfs.children(os.getpid())):
        while not os.waitpid(pid, os.WNOHANG)[0]:
            if not signal.sigtimedwait([signal.SIGCHLD], 2.0) and (helper := procfs.read(pid)):
                pidfd.send(pid, helper.start, signal.SIGKILL)
