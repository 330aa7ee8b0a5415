"""The keeper's side of a job in the foreground: its attempts, its hook and its front."""

import os
import signal
import socket
from collections.abc import Iterable
from typing import NamedTuple

from obit.decide.triggers import StopAsked, Trigger
from obit.front.next_attempt import following
from obit.front.protocol import Concluded, Heard, Message, Suspend
from obit.front.reporter import EndReporter
from obit.front.terminal import TerminalState
from obit.keeper import on_end
from obit.keeper.main import Keeper
from obit.keeper.process import KeeperProcess
from obit.linux import pidfd, procfs
from obit.linux.libc import pidfd_open
from obit.linux.spawn import Call, LaunchError
from obit.linux.streams import say
from obit.model.assignment import Assignment
from obit.model.fold import fold
from obit.model.process import Process
from obit.model.record import Data
from obit.model.report import Report
from obit.model.signals import parse_signal
from obit.model.status import Exit
from obit.model.stop import StopRequest
from obit.wire.channel import Channel
from obit.wire.journal import Journal


class Caller(NamedTuple):
    """The program that has started a job through the Python API."""

    socket: socket.socket  # a client of the control socket
    pid: int


class Foreground:
    def __init__(
        self,
        process: KeeperProcess,
        link: socket.socket,
        reporter: EndReporter,
        terminal: TerminalState,
        caller: Caller | None,
        leader: Call | None,
    ) -> None:
        self._process, self._reporter, self._leader = process, reporter, leader
        self._terminal = terminal
        self._keeper, self._loop = Keeper(process), process.loop
        front_died = f"obit (pid {process.front}) was killed"
        self._link = Channel(self._loop, link, self._hear, lambda: self._abandon(front_died))
        self._cancelled = False  # no further attempt or job is to start
        self._abandoned = self._front_suspended = False
        self._hook: Process | None = None
        self._keeper.between_attempts = self._stop_hook
        if process.on_terminal:
            process.reaper.on_suspend = self._suspended
        if caller:
            self._end_with(caller)

    def run(self, assignments: Iterable[Assignment], journal_fd: int) -> None:
        for assignment in assignments:
            os.ftruncate(journal_fd, 0)
            os.lseek(journal_fd, 0, os.SEEK_SET)
            journal = Journal(journal_fd)
            self._reporter.follow(journal, self._loop)
            report = self._attempts(assignment, journal)
            self._resume_front()
            self._reporter.conclude(report)
            self._link.send(Concluded(status=self._reporter.status))
            if assignment.spec.on_end:
                self._run_hook(assignment, report)
            if self._cancelled:
                break

    def _attempts(self, assignment: Assignment, journal: Journal) -> Report:
        while True:
            attempt = self._keeper.keep(assignment, journal, self._leader)
            self._cancelled |= attempt.life.cancelled or self._process.dismissed
            report = fold(journal.events)
            self._terminal.restore_after(report)
            if self._cancelled or assignment.queued:
                return report
            if (again := following(attempt.assignment, report, attempt.log)) is None:
                return report
            assignment = again

    def _run_hook(self, assignment: Assignment, report: Report) -> None:
        def ended(_: Exit) -> None:
            self._hook = None

        try:
            pid = on_end.start(assignment, report, self._process.job_signals)
        except (LaunchError, OSError) as error:  # processes, memory or descriptors have run out
            say(f"--on-end could not be run: {error}")
            return
        self._hook = procfs.read(pid)
        self._process.reaper.adopt_helper(pid, ended)
        self._loop.run_until(lambda: self._hook is None)

    def _end_with(self, caller: Caller) -> None:
        """The job does not outlive the program that started it."""
        message = f"the program that started it (pid {caller.pid}) has ended"
        self._keeper.serve(caller.socket).on_close.append(lambda: self._abandon(message))
        try:
            ended = pidfd_open(caller.pid)  # its forks may hold the socket open
        except OSError:  # it has ended already, or there are no pidfds
            return

        def on_exit() -> None:
            self._loop.remove_reader(ended)
            self._abandon(message)

        self._loop.add_reader(ended, on_exit)

    def _hear(self, data: Data) -> None:
        if isinstance(heard := Message.from_data(data), Heard):
            self._keeper.heard(heard.signal, heard.sender, direct=False)

    def _stop_hook(self, trigger: Trigger) -> None:
        if isinstance(trigger, StopAsked):
            self._cancelled = True
            # The terminal has signalled the hook's keeper itself.
            if self._hook and not trigger.request.from_terminal:
                pidfd.send(*self._hook.identity, parse_signal(trigger.request.asked_by or ""))

    def _abandon(self, why: str) -> None:
        if (attempt := self._keeper.attempt) and not self._abandoned:
            attempt.emit(StopAsked(request=StopRequest(message=why)))
        self._abandoned = self._cancelled = True

    def _suspended(self, pid: int, number: int) -> None:
        """The front is suspended while the leader is, so that the shell sees what it would."""
        attempt = self._keeper.attempt
        if attempt is None or not any(pid == run.pid for run in attempt.steps.runs.values()):
            return
        if number == signal.SIGCONT:
            self._resume_front()
        else:
            self._front_suspended = True
            self._link.send(Suspend(signal=number, pid=pid))

    def _resume_front(self) -> None:
        if self._process.on_terminal and os.getppid() == self._process.front:
            front = procfs.read(os.getppid())
            if front and (self._front_suspended or front.state == "T"):
                pidfd.send(*front.identity, signal.SIGCONT)
        self._front_suspended = False
