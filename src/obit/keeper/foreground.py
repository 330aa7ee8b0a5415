"""The keeper's side of a job in the foreground: its attempts, and the link to the front."""

from __future__ import annotations

import os
from itertools import chain

from obit.keeper.journal import Journal
from obit.keeper.keeper import Keeper
from obit.linux import procfs
from obit.linux.libc import pidfd_open
from obit.model.reasons import Kind
from obit.model.signals import signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    import _socket
    from collections.abc import Iterable

    from obit.keeper.assignment import Assignment
    from obit.keeper.channel import Message
    from obit.keeper.front import Caller, Mourner
    from obit.keeper.job import Job
    from obit.keeper.outset import Outset

# A job that ends at once never needs these. One that lasts has them loaded early, so that its
# stop is prompt, and works even if obit has been upgraded or removed in the meantime.
_LOAD_AFTER = 0.03
_FOR_THE_END = ("keeper.halt", "keeper.hook", "keeper.requests", "keeper.stopper", "keeper.sequels")


class Foreground:
    def __init__(self, link: _socket.socket, outset: Outset, caller: Caller | None) -> None:
        self._front = front = outset.front
        self._keeper = keeper = Keeper(outset)
        client = keeper.serve(link)
        self._link = client.channel
        self._link.on_message = self._hear
        self._abandoned = False
        client.on_close.append(lambda: self._abandon(f"obit (pid {front}) was killed"))
        if outset.on_terminal:
            keeper.nursery.on_suspend = self._suspended
        self._front_suspended = False
        if caller:
            self._attend(caller)

    def _attend(self, caller: Caller) -> None:
        """The job does not outlive the program that started it."""
        sock, pid = caller
        message = f"the program that started it (pid {pid}) has ended"
        self._keeper.serve(sock).on_close.append(lambda: self._abandon(message))
        try:
            ended = pidfd_open(pid)  # its forks may hold the socket open
        except OSError:  # it has ended already, or there are no pidfds
            return

        def on_end() -> None:
            self._keeper.loop.remove_reader(ended)
            self._abandon(message)

        self._keeper.loop.add_reader(ended, on_end)

    def run(
        self, first: Assignment, others: Iterable[Assignment], journal_fd: int, mourner: Mourner
    ) -> None:
        modules = (*_FOR_THE_END, *mourner.modules)
        pause = _LOAD_AFTER * (10 if first.leader else 1)  # a launcher has its ranks to start first
        self._keeper.loop.call_later(pause, lambda: [__import__(f"obit.{m}") for m in modules])
        for assignment in chain([first], others):
            os.ftruncate(journal_fd, 0)
            os.lseek(journal_fd, 0, os.SEEK_SET)
            journal = Journal(journal_fd)
            mourner.attend(journal, self._keeper.loop)
            job = self._attempts(assignment, journal)
            self._resume_front()
            if not (job.succeeded and mourner.silent_on_success):
                from obit.model.fold import fold

                mourner.conclude(fold(journal.events))
            self._link.send({"op": "concluded", "status": mourner.status})
            if assignment.spec.on_end:
                from obit.keeper import on_end
                from obit.model.fold import fold

                on_end.run(assignment, fold(journal.events))
            if job.interrupted or self._abandoned:
                break

    def _attempts(self, assignment: Assignment, journal: Journal) -> Job:
        """Returns the last."""
        while True:
            job = self._keeper.keep(assignment, journal)
            if job.interrupted or self._abandoned or (job.succeeded and not job.companion):
                return job
            from obit.keeper.sequels import what_follows

            if assignment.queued or (following := what_follows(job)) is None:
                return job
            assignment = following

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
        if self._keeper.on_terminal and os.getppid() == self._front:
            front = procfs.read(self._front)
            if front and (self._front_suspended or front.state == "T"):
                from obit.linux import pidfd

                pidfd.send(front.pid, front.start, signal.SIGCONT)
        self._front_suspended = False
