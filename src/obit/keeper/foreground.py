"""The keeper's side of a job in the foreground: its attempts, and the link to the front."""

from __future__ import annotations

import os

from obit.decide.retry import next_attempt
from obit.decide.sequel import sequel_of
from obit.keeper.journal import Journal
from obit.keeper.keeper import Keeper
from obit.model.fold import attempts, fold
from obit.model.reasons import Kind
from obit.model.signals import signal
from obit.model.units import format_duration

TYPE_CHECKING = False
if TYPE_CHECKING:
    import _socket
    from collections.abc import Iterable

    from obit.keeper.assignment import Assignment
    from obit.keeper.channel import Message
    from obit.keeper.front import Caller, Mourner
    from obit.linux.inherited import Signals


class Foreground:
    def __init__(
        self, link: _socket.socket, front: int, signals: Signals, on_terminal: bool
    ) -> None:
        if not on_terminal:
            # A signal to obit's process group then reaches the front alone, even SIGKILL.
            os.setpgid(0, 0)
        self._front = front
        self._keeper = keeper = Keeper(signals, on_terminal, front)
        client = keeper.serve(link)
        self._link = client.channel
        self._link.on_message = self._hear
        self._abandoned = False
        client.on_close.append(lambda: self._abandon(f"obit (pid {front}) was killed"))
        if on_terminal:
            keeper.nursery.on_suspend = self._suspended
        self._front_suspended = False

    def attend(self, caller: Caller) -> None:
        """The job does not outlive the program that started it."""
        sock, pid = caller
        message = f"the program that started it (pid {pid}) has ended"
        self._keeper.serve(sock).on_close.append(lambda: self._abandon(message))
        try:
            ended = os.pidfd_open(pid)  # its forks may hold the socket open
        except (OSError, AttributeError):  # it has ended already, or there are no pidfds
            return

        def on_end() -> None:
            self._keeper.loop.remove_reader(ended)
            self._abandon(message)

        self._keeper.loop.add_reader(ended, on_end)

    def run(self, assignments: Iterable[Assignment], journal_fd: int, mourner: Mourner) -> None:
        for assignment in assignments:
            os.ftruncate(journal_fd, 0)
            os.lseek(journal_fd, 0, os.SEEK_SET)
            journal = Journal(journal_fd)
            mourner.attend(journal, self._keeper.loop)
            interrupted = self._attempts(assignment, journal)
            self._resume_front()
            mourner.conclude(fold(journal.events))
            self._link.send({"op": "concluded", "status": mourner.status})
            if interrupted or self._abandoned:
                break
        self._link.send({"op": "done"})

    def _attempts(self, assignment: Assignment, journal: Journal) -> bool:
        """Returns whether a stop was requested."""
        while True:
            job = self._keeper.keep(assignment, journal)
            sequel = sequel_of(attempts(journal.events)[-1])
            then = sequel.get("then", "retry" if assignment.spec.retries else "end")
            if job.interrupted or self._abandoned or then in ("end", "hold"):
                return job.interrupted
            report = fold(journal.events)
            tries = f"attempt {assignment.attempt}"
            if then == "requeue":
                spec, delay = job.spec, sequel.get("delay", 0.0)
            elif retry := next_attempt(job.spec, report, assignment.retries_used):
                spec, delay = retry
                tries += f" of {assignment.attempt - assignment.retries_used + spec.retries}"
                assignment = assignment.replace(retries_used=assignment.retries_used + 1)
            else:
                return False
            wait = f" in {format_duration(delay)}" if delay else ""
            job.log.note(f"{tries}: {report.reasons[0].message}; starting again{wait}")
            assignment = assignment.replace(spec=spec, attempt=assignment.attempt + 1, delay=delay)

    def _hear(self, message: Message) -> None:
        if message["op"] == "heard":
            self._keeper.heard(message["signal"], message["sender"], direct=False)

    def _abandon(self, why: str) -> None:
        job = self._keeper.job
        if job and not self._abandoned and (halt := job.stop(Kind.STOP_REQUESTED, why)):
            halt.start(hook=True)
        self._abandoned = True

    def _suspended(self, pid: int, number: int) -> None:
        """The front is suspended while the leader is, so that the shell sees what it would."""
        job = self._keeper.job
        if job is None or not any(pid == run.pid for run in job.runs.values()):
            return
        if number == signal.SIGCONT:
            self._resume_front()
        else:
            self._front_suspended = True
            self._link.send({"op": "suspend", "signal": number, "pid": pid})

    def _resume_front(self) -> None:
        from obit.linux import pidfd, procfs

        if self._keeper.on_terminal and os.getppid() == self._front:
            front = procfs.read(self._front)
            if front and (self._front_suspended or front.state == "T"):
                pidfd.send(front.pid, front.start, signal.SIGCONT)
        self._front_suspended = False
