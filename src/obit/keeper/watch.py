"""The front's side of a job in the foreground: it passes signals on, and watches the keeper."""

from __future__ import annotations

import os
import time

from obit.keeper.channel import Channel
from obit.keeper.loop import Loop
from obit.linux import procfs
from obit.linux.signalfd import act_by_default
from obit.model.report import Exit
from obit.model.signals import signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    import _socket

    from obit.keeper.assignment import Assignment
    from obit.keeper.channel import Message
    from obit.keeper.front import Mourner
    from obit.linux.signalfd import SignalFd


class Watch:
    """Returns from its constructor when the keeper has ended."""

    def __init__(self, keeper: int, link: _socket.socket, signals: SignalFd) -> None:
        self._keeper, self._signals = keeper, signals
        self._began = time.time(), time.monotonic()
        self.exit = Exit()
        self.status = 0  # the last that the keeper has asked for
        loop = Loop()
        self._link = Channel(loop, link, self._hear)
        loop.add_reader(signals.fd, self._signalled)
        loop.run_until(lambda: self.exit.status is not None)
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
        if message["op"] == "concluded":
            self.status = message["status"]
        elif (leader := procfs.read(message["pid"])) and leader.state == "T":
            act_by_default(message["signal"])

    def take_over(
        self, journal_fd: int, first: Assignment, address: str, strangers: bool, mourner: Mourner
    ) -> int:
        """Stop what a dead keeper has left. With `strangers`, not every child is the job's."""
        from obit.keeper.context import MARKER
        from obit.keeper.journal import Journal
        from obit.keeper.log import Log
        from obit.keeper.rescue import rescue
        from obit.model.fold import fold

        journal = Journal.resumed(journal_fd)
        if not journal.events:
            Log(journal).open(first, {"pid": self._keeper, "address": address})
        leaders = {event["pid"] for event in journal.events if event["event"] == "run"}
        leaders -= {event["pid"] for event in journal.events if event["event"] == "exit"}

        def roots() -> list[int]:
            children = procfs.children(os.getpid())
            if not strangers:
                return children
            return [*procfs.marked(MARKER, address), *(pid for pid in children if pid in leaders)]

        if journal.events[-1]["event"] == "job" and roots():  # the job had a head start
            Log(journal).write("start", time=self._began[0], clock=self._began[1])
        rescue(journal, roots, f"its keeper (pid {self._keeper}) {self.exit.as_predicate()}")
        _wait_for_helpers([event["pid"] for event in journal.events if event["event"] == "helper"])
        mourner.conclude(fold(journal.events))
        return self.status or mourner.status


def _wait_for_helpers(pids: list[int]) -> None:
    """They end when they have written the job's last output, unless nothing reads it."""
    from obit.linux import pidfd

    for pid in set(pids) & set(procfs.children(os.getpid())):
        while not os.waitpid(pid, os.WNOHANG)[0]:
            if not signal.sigtimedwait([signal.SIGCHLD], 2.0) and (helper := procfs.read(pid)):
                pidfd.send(pid, helper.start, signal.SIGKILL)
