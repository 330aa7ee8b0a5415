"""Carries out the stop of one tree: looks, asks `decide.stop`, signals, and kills at the end."""

from __future__ import annotations

import signal
from collections.abc import Callable
from time import monotonic, thread_time

from obit.decide import programs
from obit.decide.stop import Cascade, Hold, Plan, unsettled
from obit.keeper.stop.census import StopCensus, birth_clock
from obit.keeper.stop.open_pipes import OpenPipes
from obit.keeper.stop.suspensions import Suspensions
from obit.keeper.stop.tree import Tree
from obit.linux import procfs
from obit.model import events
from obit.model.process import Process, Table
from obit.model.stop import Rules
from obit.wire.loop import Loop, Timer

_TICK = 0.02
_LONGEST_TICK = 0.25
_SETTLING = 0.1
_RESCANS = 3
_STUCK_AFTER = 5.0
_MOST_NAMED = 1000


class TreeStop:
    """Runs until `finish`, which its owner calls when the tree is empty."""

    on_snapshot: Callable[[Table], object] | None = None
    on_signalled: Callable[[list[Process], int], object] | None = None
    on_kill: Callable[[], object] | None = None

    def __init__(self, loop: Loop, tree: Tree, rules: Rules, began: float) -> None:
        self._loop, self._tree, self.rules, self._began = loop, tree, rules, began
        self._cascade = Cascade(rules, tree.ledger)
        tree.sruns.stop = rules, began
        self._census = StopCensus(loop, tree.log, tree.step, tree.processes)
        self._suspensions = Suspensions(tree, rules)
        self._open_pipes = OpenPipes(loop, tree, self._suspensions.parked)
        self._members: Table = {}
        self._held: dict[int, Hold] = {}
        self._next: Timer | None = None
        self._not_before = 0.0
        self._patience = min(_SETTLING * (5 if rules.leftovers else 1), rules.grace / 20)
        self._dying: list[Process] = []
        self._last_pid, self._rescans = b"", _RESCANS
        self._deadline: Timer | None = None
        self.killed_at: float | None = None
        self._killed: set[tuple[int, int]] = set()
        self._last_progress = began
        self._kill_recorded = self._stuck_noted = False

    def begin(self, with_deadline: bool = True) -> None:
        """Send the first signals. A part of a larger stop goes without a deadline of its own."""
        if self.rules.signal == signal.SIGKILL:
            self.kill(escalated=False)
        elif self.killed_at is None:
            if with_deadline:
                self.kill_at(self._began + self.rules.grace)
            self._first_pass()

    def time_left(self) -> float:
        end = self._deadline.when if self._deadline else self._began + self.rules.grace
        return end - monotonic()

    def kill_at(self, deadline: float) -> None:
        """A deadline only ever moves closer."""
        if self.killed_at is None and (self._deadline is None or deadline < self._deadline.when):
            if self._deadline:
                self._deadline.cancel()
            self._deadline = self._loop.call_at(deadline, lambda: self._time_is_up(deadline))

    def _time_is_up(self, deadline: float) -> None:
        if self._tree.sruns.have_grace_left(deadline):
            self._deadline = self._loop.call_later(_TICK, lambda: self._time_is_up(deadline))
        else:
            self.kill(escalated=True)

    def kill(self, escalated: bool) -> None:
        if self.killed_at is None:
            self._cancel_timers()
            self.killed_at = monotonic()
            self._kill_round(escalated)
            self._suspensions.close()

    def look_again(self) -> None:
        """A process has ended, which may release others."""
        self._census.look_soon()
        soon = max(monotonic(), self._not_before)
        if self._next and self._next.callback and soon < self._next.when:
            self._schedule(soon, self._next.callback)

    def finish(self) -> None:
        self._cancel_timers()
        self._census.close()
        self._suspensions.close()
        self._open_pipes.close()

    def _cancel_timers(self) -> None:
        self._census.pause()
        for timer in (self._next, self._deadline):
            if timer:
                timer.cancel()
        self._next = None

    def _schedule(self, when: float, callback: Callable[[], object]) -> None:
        if self._next:
            self._next.cancel()
        self._next = self._loop.call_at(when, callback)

    def _snapshot(self) -> Table:
        detailed = self.rules.scope == "cascade" or self.rules.leftovers
        return self._tree.snapshot(self.rules.signal, detailed)

    def _first_pass(self) -> None:
        self._next = None
        self._cascade.leader = self._tree.leader
        self._last_pid = procfs.last_pid()
        self._members = self._snapshot()
        if monotonic() < self._began + self._patience and unsettled(self._members, self.rules):
            self._schedule(monotonic() + 0.002, self._first_pass)
            return
        if self.on_snapshot:
            self.on_snapshot(self._members)
        self._open_pipes.open(self._members, self.rules.signal)
        self._suspensions.adopt(self._members.values())
        self._doomed_pass()

    def _doomed_pass(self) -> None:
        """Signal those that will simply die, and look again until they have.

        One that forks between the snapshot and its death leaves a child that is no clean-up.
        """
        self._next = None
        plan = self._plan(doomed_only=True)
        self._suspensions.park(plan.parked)
        sent = self._send(plan)
        # A shell puts its signal off while it forks. Any other process cannot fork once it is sent.
        self._dying += [p for p in sent if p.state != "S" and programs.is_shell(p)]
        dying = [shell for shell in self._dying if procfs.is_running(*shell.identity)]
        unsure, self._dying = sent or self._dying, dying
        if dying and monotonic() < self._began + 3 * self._patience:
            self._schedule(monotonic() + 0.001, self._doomed_pass)
        elif unsure and self._rescans and self._last_pid != (last_pid := procfs.last_pid()):
            self._last_pid, self._rescans = last_pid, self._rescans - 1
            self._members = self._snapshot() | self._members
            self._doomed_pass()
        else:
            self._pass()
            self._census.begin(self._members.values())

    def _later_pass(self) -> None:
        self._next = None
        cost = thread_time()
        leader = self._tree.leader
        had_leader = leader in self._members
        self._members = self._tree.refresh(self._members, self.rules.signal)
        if self.rules.scope == "leader" and had_leader and leader not in self._members:
            self._members = self._snapshot()
        # A suspension may have been on its way to one of them during the snapshot.
        self._suspensions.adopt(p for p in self._members.values() if p.pid in self._held)
        self._not_before = monotonic() + 4 * (thread_time() - cost)
        self._pass()

    def _pass(self) -> None:
        self._census.signalled(self._suspensions.forwarded())
        if self._any_untold():
            plan = self._plan()
            if not self._suspensions.prepare(plan, self._members):
                self._schedule(monotonic() + 0.0005, self._pass)
                return
            self._send(plan)
            self._suspensions.unpark(keep=plan.parked)
        # With nobody left to signal, there is nothing to look at until the deadline.
        if self._held or self._suspensions.watching or self._any_untold():
            now = monotonic()
            when = now + min(max(_TICK, (now - self._began) / 20), _LONGEST_TICK)
            if now < (release := self._began + self._cascade.hold_back):
                when = min(when, release)
            self._schedule(max(when, self._not_before), self._later_pass)

    def _any_untold(self) -> bool:
        return any(p.identity not in self._tree.ledger for p in self._members.values())

    def _plan(self, doomed_only: bool = False) -> Plan:
        plan = self._cascade.plan(self._members, monotonic() - self._began, doomed_only)
        self._held = {pid: hold for pid, (hold, _) in plan.held.items()}
        return plan

    def _send(self, plan: Plan) -> list[Process]:
        sent = self._tree.send_stop_signals(plan.sends)
        self._census.signalled(sent)
        if sent and self.on_signalled:
            self.on_signalled(sent, self._tree.ledger[sent[0].identity])
        return sent

    def _kill_round(self, escalated: bool) -> None:
        victims = self._tree.kill()
        if self.on_kill:
            self.on_kill()
        if victims and not self._kill_recorded:
            self._kill_recorded = True
            self._record_kill(victims, escalated)
            if self.on_signalled:
                self.on_signalled(victims, signal.SIGKILL)
        # Rounds follow each other closely for as long as they find new processes.
        found = {process.identity for process in victims}
        if not found or not found <= self._killed:
            self._killed, self._last_progress = found, monotonic()
        waited = monotonic() - self._last_progress
        if victims and waited > _STUCK_AFTER and not self._stuck_noted:
            self._stuck_noted = True
            cause = "in uninterruptible sleep" if victims[0].state == "D" else "another user's"
            self._tree.log.note(f"{victims[0]} outlives SIGKILL, and may be {cause}; waiting")
        self._not_before = monotonic() + min(waited, 1.0)
        pause = min(max(waited, 0.001), 1.0)
        self._schedule(monotonic() + pause, lambda: self._kill_round(escalated))

    def _record_kill(self, victims: list[Process], escalated: bool) -> None:
        born = birth_clock(self._tree.log)
        named = tuple(
            events.ProcessKilled(
                pid=p.pid, ppid=p.ppid, command=p.command, born=born(p), was=self._progress_of(p)
            )
            for p in victims[:_MOST_NAMED]
        )
        escalated = escalated and any(process.was != "dying" for process in named)
        step, count = self._tree.step, len(victims)
        self._tree.log.write(
            events.Killed(step=step, escalated=escalated, count=count, processes=named)
        )

    def _progress_of(self, process: Process) -> events.Progress:
        """How far the stop had got with a process that had to be killed."""
        sent = self._tree.ledger.get(process.identity)
        was: events.Progress
        if sent:
            was = "ignoring" if process.ignores(sent) else "signalled"
            # With no grace to speak of, the stop signal has had no time to end it.
            if was == "signalled" and not process.handles(sent) and self.rules.grace < _TICK:
                was = "dying"
        elif process.pid in self._held:
            was = "draining" if self._held[process.pid] in (Hold.PIPE, Hold.DRAINING) else "held"
        else:
            was = "unsignalled" if process.pid in self._members or not self._members else "late"
        return was
