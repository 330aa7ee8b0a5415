"""The processes of one run, and the signals that obit sends them."""

from __future__ import annotations

import signal
from collections.abc import Callable, Container, Iterable

from obit.decide import programs
from obit.decide.audience import audience
from obit.keeper.log import Log
from obit.keeper.stop import srun
from obit.keeper.stop.census import birth_clock
from obit.linux import pidfd, procfs, survey
from obit.model import events
from obit.model.process import Identity, Process, Table
from obit.model.signals import signal_name
from obit.model.stop import Audience

_NAMED_IN_STAT = 31
_MOST_ZOMBIES = 256


class Trees:
    """Makes the trees of one attempt, which share its ledger.

    The ledger has each process that has had a stop signal, from obit or anyone that it knows of.
    `inputs` are the names in /proc of what the job was given to read.
    """

    def __init__(self, log: Log, inputs: Container[str] = ()) -> None:
        self.log, self.inputs = log, inputs
        self.ledger: dict[Identity, int] = {}

    def under(self, roots: Callable[[], list[int]], step: str = "") -> Tree:
        """`roots` gives pids that are proven to be the job's."""
        return Tree(self, roots, step)


class Tree:
    """Some processes, and all that descend from them."""

    session: int | None = None  # the one that they were started in, if it is not ours

    def __init__(self, trees: Trees, roots: Callable[[], list[int]], step: str) -> None:
        self.roots, self.log, self.ledger, self.step = roots, trees.log, trees.ledger, step
        self.leader: int | None = None
        self.clients: dict[int, Identity] = {}  # a task's pid, and the client that asked for it
        self._outside = trees.inputs
        self.sruns = srun.Sruns()

    def processes(self) -> Table:
        return {process.pid: process for process in procfs.walk(self.roots) if process.alive}

    def snapshot(self, number: int, detailed: bool = True) -> Table:
        """The live processes, with all that a decision about this signal needs."""
        table = self.processes()
        self._reparent_tasks(table)
        if number > _NAMED_IN_STAT:
            for process in table.values():
                survey.widen_masks(process)
        if detailed:
            survey.survey(table, number, self._outside, programs.is_shell)
        return table

    def refresh(self, table: Table, number: int) -> Table:
        """The survivors of a snapshot, as they are now."""
        alive = {}
        for pid, process in table.items():
            fresh = procfs.read(pid)
            if fresh is None or fresh.start != process.start or not fresh.alive:
                continue
            alive[pid] = process
            process.ppid, process.state = fresh.ppid, fresh.state
            if process.waiting_at:
                process.waiting_at = survey.waiting_at(pid) or process.waiting_at
            # A handler often takes itself away as it begins to save. It still holds its children.
            if process.identity not in self.ledger:
                self._take_masks(process, fresh, number)
        self._reparent_tasks(alive)
        return alive

    def _take_masks(self, process: Process, fresh: Process, number: int) -> None:
        if number > _NAMED_IN_STAT:
            survey.widen_masks(fresh)
        process.ignored, process.caught, process.blocked = (
            fresh.ignored,
            fresh.caught,
            fresh.blocked,
        )
        if process.program and process.command != fresh.command:  # it has exec'ed
            process.program = ""
            survey.identify(process)
        elif process.program:
            process.blocked |= survey.awaited(process.pid)
        process.command = fresh.command
        if programs.is_shell(process):
            process.blocked = 0

    def _reparent_tasks(self, table: Table) -> None:
        for pid, (client, start) in self.clients.items():
            if pid in table and client in table and table[client].start == start:
                table[pid].ppid = client

    def send_stop_signals(self, sends: Iterable[tuple[Process, int]]) -> list[Process]:
        """Each is followed by SIGCONT, since a suspended process could not act on it."""
        sent = []
        for process, number in sends:
            dies_of_it = process.state in "RS" and not process.handles(number)
            numbers = (number,) if dies_of_it else (number, signal.SIGCONT)
            if process.identity not in self.ledger and (
                self.sruns.signal_step(process, number) or pidfd.send(*process.identity, *numbers)
            ):
                self.ledger[process.identity] = number
                sent.append((process, number))
        self.record(events.StopSignalSent, sent)
        return [process for process, _ in sent]

    def enter(self, processes: Iterable[Process], number: int, **facts: int) -> list[Process]:
        """Someone else has sent them a stop signal. Returns those that had had none before."""
        new = [process for process in processes if process.identity not in self.ledger]
        self.ledger.update((process.identity, number) for process in new)
        self.record(events.StopSignalSeen, [(process, number) for process in new], **facts)
        return new

    def send_message(self, number: int, to: Audience) -> list[Process]:
        """Send a signal that is not the stop's. Returns those that got it."""
        table = self.snapshot(number, detailed=False)
        for process in table.values() if to == "handlers" else ():
            survey.identify(process)
            if programs.catches_everything(process):
                survey.read_script(process)
        chosen = audience(table, [self.leader or 0], number, to)
        sent = [process for process in chosen if pidfd.send(process.pid, process.start, number)]
        self.record(events.MessageSent, [(process, number) for process in sent])
        return sent

    def kill(self) -> list[Process]:
        """One round of SIGKILL. Returns all that were alive, those beyond its reach too."""
        victims, zombies = [], 0
        # Newest first: a process that keeps changing its pid is always among the last to come.
        for process in procfs.walk(lambda: self.roots()[::-1]):
            if not process.alive:
                if (zombies := zombies + 1) > _MOST_ZOMBIES:
                    break  # the rest are older still, and the next round will find them reaped
                continue
            if not self.sruns.spares(process):
                pidfd.send(process.pid, process.start, signal.SIGKILL)
            if not self.sruns.is_incidental(process):
                victims.append(process)
        return victims

    def record(
        self, kind: type[events.Signalled], sent: list[tuple[Process, int]], **more: int
    ) -> None:
        """Write an event for each process and its signal."""
        if not sent:
            return
        at, born = self.log.at(), birth_clock(self.log)
        names = {number: signal_name(number) for number in {number for _, number in sent}}
        self.log.write(
            *(
                kind(
                    at=at,
                    step=self.step,
                    pid=p.pid,
                    ppid=p.ppid,
                    command=p.command,
                    born=born(p),
                    start=p.start,
                    signal=names[number],
                    handled=p.handles(number),
                    **more,
                )
                for p, number in sent
            )
        )
