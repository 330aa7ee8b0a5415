"""Whom to signal, and when.

A stop works on a snapshot of the tree. Whatever is born later is taken for part of the clean-up,
and only the SIGKILL at the end of the grace reaches it. `Cascade.plan` is asked again and again,
with the survivors of the snapshot, and names those whose turn has come, parents first.

Under the `cascade` scope, a process is signalled at once unless it is held back:

    by            because                                   until
    an ancestor   it handles the signal and may pass it on  it ends, or the hold-back is over
    a launcher    it is known to pass the signal on         it ends
    a shell       the child may be in the background        a moment has shown that it is not
    its children  it would spoil their stop                 they have ended
    the ranks     it is a rank's script, and must not end   they have ended
    a pipe        it has the job's last output to write     its writers have ended
    draining      the same, and its writers have ended      it has had time to finish

Only a filter keeps its children waiting past the hold-back. A shell's foreground child is not held
by the shell, which runs its trap only when that child has ended. The ledger has each process that
has been signalled, by anyone that obit knows of, and none of those is signalled again.

An MPI launcher kills every rank when one dies of a signal, even if that one is only a script around
the program. Such a script is parked, which is to say suspended, until all the programs have ended.
"""

import signal
from collections.abc import Collection
from enum import StrEnum
from typing import NamedTuple

from obit.decide import programs, roles
from obit.model.process import Identity, Process, Table, parents_first
from obit.model.stop import Rules

Ledger = dict[Identity, int]

MOMENT = 0.25
_HARMLESS = (signal.SIGCHLD, signal.SIGURG, signal.SIGWINCH)
_SUSPENDING = (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)


class Hold(StrEnum):
    ANCESTOR = "ancestor"
    LAUNCHER = "launcher"
    SHELL = "shell"
    CHILDREN = "children"
    PIPE = "pipe"
    DRAINING = "draining"
    LEADER = "leader"  # under the `leader` scope


class Plan(NamedTuple):
    sends: list[tuple[Process, int]]
    held: dict[int, tuple[Hold, int]]  # by pid: why, and for which process
    parked: Collection[Process] = ()


def unsettled(table: Table, rules: Rules) -> bool:
    """Whether the snapshot is worth taking again in a moment.

    A running shell may be about to fork. If it traps the signal, it would then wait for a child
    that the stop took for clean-up. A leftover may not have its pipes in place yet.
    """
    return any(
        programs.is_forking(process)
        or (programs.is_shell(process) and (rules.leftovers or process.handles(rules.signal)))
        for process in table.values()
        if process.state in "RD"
    )


class Cascade:
    """The decisions of one stop. Times are seconds since it began."""

    def __init__(self, rules: Rules, ledger: Ledger, leader: int | None = None) -> None:
        self._rules, self._ledger, self.leader = rules, ledger, leader
        self.hold_back = rules.held_for
        self._known: Table = {}
        self._first_seen_at: dict[int, str] = {}
        self._left_to: dict[int, int] = {}
        self._ran_trap: set[int] = set()
        self._fed: set[int] = set()
        self._passed_over: set[int] = set()
        self._signalled_at: dict[int, float] = {}
        self._dry_since: dict[int, float] = {}
        self._scripts: dict[Process, set[int]] = {}

    def signal_for(self, process: Process) -> int:
        """The signal to send: the job's own, or SIGTERM if that one would not end the process."""
        chosen = programs.own_stop_signal(process) or self._rules.signal
        inert = chosen in _HARMLESS + _SUSPENDING and not process.handles(chosen)
        if (inert or process.ignores(chosen)) and not process.ignores(signal.SIGTERM):
            return int(signal.SIGTERM)
        return chosen

    def plan(self, table: Table, now: float, doomed_only: bool = False) -> Plan:
        """Whom to signal now, and who is held back. The caller enters what it sends in the ledger.

        `doomed_only` passes over each process that handles its signal, and all beneath it. The
        others cannot have begun any clean-up, so the snapshot may still be taken again.
        """
        if self._rules.scope == "cascade" and not table.keys() <= self._known.keys():
            self._scripts = roles.rank_scripts(table, self._rules.signal)
            self._fed = roles.fed_by_launchers(table)
        self._known.update(table)
        turn = _Turn(self, table, now)
        spared: set[int] = set()
        for process in parents_first(table):
            if process.ppid in spared:
                spared.add(process.pid)
            elif hold := turn.hold_on(process):
                turn.held[process.pid] = hold
            elif process.identity not in self._ledger:
                number = self.signal_for(process)
                if doomed_only and process.handles(number):
                    spared.add(process.pid)
                else:
                    turn.sends[process.pid] = number
        for pid in turn.sends:
            self._signalled_at.setdefault(pid, now)
        sends = [(table[pid], number) for pid, number in turn.sends.items()]
        return Plan(sends=sends, held=turn.held, parked=set(filter(turn.may_park, turn.parked)))


class _Turn:
    """One walk down the tree."""

    def __init__(self, cascade: Cascade, table: Table, now: float) -> None:
        self.cascade, self.rules, self.ledger = cascade, cascade._rules, cascade._ledger
        self.table, self.now = table, now
        self.parents: Collection[int] = {process.ppid for process in table.values()}
        self.sends: dict[int, int] = {}
        self.held: dict[int, tuple[Hold, int]] = {}
        self.relayed: set[int] = set()
        self.feeding = roles.feeding(table)
        self.parked = {
            script
            for script, savers in cascade._scripts.items()
            if script.pid in table and not table.keys().isdisjoint(savers)
        }
        self.above: dict[int, tuple[Hold, int] | None] = {}

    def signal_sent(self, process: Process) -> int | None:
        return self.sends.get(process.pid) or self.ledger.get(process.identity)

    def hold_on(self, process: Process) -> tuple[Hold, int] | None:
        rules = self.rules
        if rules.scope == "leader" and not rules.leftovers:
            leader = self.cascade.leader
            waits = leader in self.table and leader != process.pid
            return (Hold.LEADER, leader) if leader and waits else None
        parent = self.table.get(process.ppid)
        above = self.hold_from(parent, process) if parent else self.hold_on_orphan(process)
        self.above[process.pid] = above
        if above and above[0] is Hold.LAUNCHER:
            self.cascade._left_to[process.pid] = above[1]
        if process.identity in self.ledger:
            return None
        if rules.scope != "cascade":
            return above or (self.pipe_hold(process) if rules.leftovers else None)
        if above and above[0] in (Hold.LAUNCHER, Hold.DRAINING):
            return above
        piped = self.pipe_hold(process) if process.reads_pipe else None
        if not (piped or above) and (process in self.parked or self.would_spoil(process)):
            return Hold.CHILDREN, process.pid
        return piped or above

    def may_park(self, script: Process) -> bool:
        """True if a rank's script may be suspended.

        It may not if another signal has reached it, such as Ctrl-C, for which it may have a trap.
        """
        why, holder = self.held.get(script.pid, (None, 0))
        if why is Hold.LAUNCHER:
            return self.signal_sent(self.table[holder]) == self.rules.signal
        return why is not None

    def hold_on_orphan(self, process: Process) -> tuple[Hold, int] | None:
        """The hold on a process whose parent has ended.

        If a launcher signalled that parent, it has signalled the process too, and still holds it.
        """
        launcher = self.cascade._left_to.get(process.pid, 0)
        return (Hold.LAUNCHER, launcher) if launcher in self.table else None

    def would_spoil(self, process: Process) -> bool:
        """True for a launcher that is passed over, because its children are signalled directly.

        That stays so for the whole stop, since it could only signal them a second time.
        """
        if process.pid not in self.parents:
            return False
        if self.way_of(process) == "spoils" or roles.would_reach_helpers(process, self.table):
            self.cascade._passed_over.add(process.pid)
        return process.pid in self.cascade._passed_over

    def way_of(self, process: Process) -> str | None:
        sent = self.signal_sent(process)
        left = 0.0 if sent else self.rules.grace - self.now
        return programs.launcher_way(process, sent or self.cascade.signal_for(process), left)

    def hold_from(self, parent: Process, child: Process) -> tuple[Hold, int] | None:
        """The hold that reaches a child from its parent, or through it."""
        why = self.held.get(parent.pid, (None,))[0]
        if why is Hold.PIPE and child.pid in self.feeding:
            return None
        if why in (Hold.PIPE, Hold.DRAINING):
            return None if self.is_overdue(parent) else (Hold.DRAINING, parent.pid)
        if self.rules.scope != "cascade":
            return None
        if parent.pid in self.relayed:
            return self.hold_by_handler(parent, child, self.rules.signal)
        inherited = self.above[parent.pid]
        sent = self.signal_sent(parent)
        if (inherited and inherited[0] is Hold.LAUNCHER) or not sent:
            return inherited
        way = self.way_of(parent) if parent.handles(sent) else None
        if way == "waits":
            return inherited
        if way == "relays":
            self.relayed.add(child.pid)
        if way in ("forwards", "relays"):
            return Hold.LAUNCHER, parent.pid
        return self.hold_by_handler(parent, child, sent) if parent.handles(sent) else inherited

    def is_overdue(self, reader: Process) -> bool:
        """True once a reader that is no filter may keep the work beneath it waiting no longer."""
        in_stop = self.rules.scope == "cascade" and not self.rules.leftovers
        return in_stop and self.now >= self.cascade.hold_back and not programs.is_filter(reader)

    def hold_by_handler(
        self, parent: Process, child: Process, number: int
    ) -> tuple[Hold, int] | None:
        if self.now >= self.cascade.hold_back:
            return None
        if not programs.is_shell(parent) or not parent.handles(number):
            return Hold.ANCESTOR, parent.pid
        background = roles.in_background(child, parent)
        if background or (background is None and self.has_run_trap(parent)):
            return Hold.ANCESTOR, parent.pid
        since = self.cascade._signalled_at.setdefault(parent.pid, self.now)
        # A relayed signal must reach the shell first, or it would go on to its next command.
        unsure = background is None or parent.pid in self.relayed
        return (Hold.SHELL, parent.pid) if unsure and self.now < since + MOMENT else None

    def has_run_trap(self, shell: Process) -> bool:
        """True if the shell has run its trap, which shows in its waiting at a new place.

        A shell that waits for a foreground child goes back to the very same wait.
        """
        first = self.cascade._first_seen_at.setdefault(shell.pid, shell.waiting_at)
        if first and shell.waiting_at not in ("", first):
            self.cascade._ran_trap.add(shell.pid)
        return shell.pid in self.cascade._ran_trap

    def pipe_hold(self, reader: Process) -> tuple[Hold, int] | None:
        if not reader.reads_pipe or not self.worth_draining(reader):
            return None
        if self.is_overdue(reader) and roles.has_wrapper_s_input(reader, self.table):
            return None
        for pid in reader.writers:
            if pid in self.table and self.will_end(self.table[pid], reader):
                self.cascade._dry_since.pop(reader.pid, None)
                return Hold.PIPE, pid
        if any(pid in self.table for pid in reader.writers):
            return None
        since = self.cascade._dry_since.setdefault(reader.pid, self.now)
        return (Hold.DRAINING, reader.pid) if self.now < self.drained_by(reader, since) else None

    def worth_draining(self, reader: Process) -> bool:
        if self.rules.leftovers or programs.is_filter(reader):
            return True
        if not reader.writers or reader.pid in self.cascade._fed:
            return False
        if programs.starts_work(reader):  # an idle `while read` loop may well be writing a log
            idle = programs.is_shell(reader) and reader.pid not in self.parents
            return idle and self.has_last_words(reader)
        # A reader that can save should begin at once, unless last words are on their way to it.
        return not reader.handles(self.rules.signal) or self.has_last_words(reader)

    def has_last_words(self, reader: Process) -> bool:
        """Whether something upstream, other than a shell, lives on after its signal."""
        known = self.cascade._known
        upstream = [reader]
        for process in upstream:
            for writer in (known[pid] for pid in process.writers if pid in known):
                survives = writer.handles(self.rules.signal) or writer.ignores(self.rules.signal)
                if survives and not programs.is_shell(writer) and writer is not reader:
                    return True
                if writer not in upstream:
                    upstream.append(writer)
        return False

    def will_end(self, writer: Process, reader: Process) -> bool:
        """True if `reader` should go on waiting for `writer` to end.

        Past the hold-back, a pipe holds only while something upstream has been signalled.
        """
        if self.now < self.cascade.hold_back:
            return True
        if writer.pid == reader.ppid and reader.handles(self.rules.signal):
            return programs.is_filter(reader)  # else its parent may be waiting for it
        upstream = [writer]
        for process in upstream:
            writers = [self.table[pid] for pid in process.writers if pid in self.table]
            if not writers or self.signal_sent(process):
                return True
            upstream.extend(other for other in writers if other not in upstream)
        return False

    def drained_by(self, reader: Process, since: float) -> float:
        last_call = self.rules.grace * 0.9
        if self.rules.leftovers or programs.is_filter(reader):
            return last_call
        if reader.handles(self.rules.signal):
            return (since + self.rules.grace) / 2
        return last_call if self.has_last_words(reader) else min(since + 4 * MOMENT, last_call)
