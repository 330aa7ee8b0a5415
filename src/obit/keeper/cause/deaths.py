"""Records the end of every process of a job that can be seen, until the job ends or is stopped.

The tree is looked over for new processes often while it changes, less as it stays still, and never
for more than a small share of a core.
"""

import signal
from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice
from time import monotonic, thread_time
from typing import NamedTuple

from obit.keeper.cause.members import Member, Members
from obit.keeper.log import Log
from obit.keeper.spawn.reaper import BadEnd
from obit.keeper.steps.runner import StepRunner
from obit.linux import survey
from obit.linux.libc import mask_of
from obit.model import events
from obit.model.evidence import Footprint, ProcessEnd
from obit.model.status import Exit
from obit.wire.loop import Loop, Timer

_SOONEST, _LATEST = 0.01, 1.0  # seconds between looks
_SLOWING = 0.1  # that interval, as a share of the time for which the tree has been still
_SHARE_WHEN_STILL, _SHARE_WHEN_CHANGING = 0.003, 0.007  # of a core
_BURST = 3.0  # seconds' worth of that share that may be spent at once
_LONGEST_TURN = 0.005  # a look at a large tree is spread over several turns of the loop
_KEPT = 100  # of each sort of end, the first so many and the last
_MOST_MEASURED = 500


class Ended(NamedTuple):
    member: Member
    exit: Exit
    at: float


class DeathWatch:
    """`on_bad_end` is told of each process that does not exit 0."""

    def __init__(
        self, loop: Loop, log: Log, steps: StepRunner, on_bad_end: Callable[[Ended], object]
    ) -> None:
        self._loop, self._log, self._steps, self._on_bad_end = loop, log, steps, on_bad_end
        self.members = Members(loop, log, self._woken)
        self.hear_tracer: Callable[[], object] | None = None
        self.any_bad = self._watching = self._measures_memory = False
        # Successes, exit codes and crashes each have their own room, so no flood hides another.
        self._ends: dict[int, tuple[list[Ended], deque[Ended]]] = {}
        self._reaped: dict[int, BadEnd] = {}
        self._signalled: set[int] = set()
        self._killing: set[str | None] = set()  # the steps in which obit has sent SIGKILL
        self._timer: Timer | None = None
        self._look: Iterator[None] | None = None  # one that is under way
        self._paid_until = 0.0

    def start(self, measures_memory: bool) -> None:
        self._measures_memory, self._watching = measures_memory, True
        self._log.listeners.append(self._hear)

    def stop(self) -> None:
        """Takes the ends that have come. Later ones are a stop's doing."""
        self.harvest()
        self._watching = False
        self.members.pause()
        if self._timer:
            self._timer.cancel()

    def harvest(self) -> None:
        members = self.members
        ended = [(m, members.exit_of(m)) for m in members.ended()] if self._watching else ()
        if self.hear_tracer:  # it tells of an end before the process's parent can go on
            self.hear_tracer()
        for member, exit in ended:
            if member.fd is not None:
                self._ended(member, exit)

    def ends(self) -> list[Ended]:
        """The earliest first."""
        kept = [ended for first, last in self._ends.values() for ended in (*first, *last)]
        for member, exit, _ in kept:
            if (reaped := self._reaped.get(member.pid)) and reaped.exit == exit:
                member.rename(reaped.command)
        return sorted(kept, key=lambda ended: ended.at)

    def places(self) -> tuple[tuple[int, str | None, int | None], ...]:
        """The pid, step and rank of each process that is known, and of each orphan."""
        runs, members = self._steps.runs.items(), self.members.by_pid
        try:
            roots = [(pid, name, None) for name, run in runs for pid in run.reaper.roots()]
        except OSError:  # descriptors have run out
            roots = []
        known = [(member.pid, member.step, member.rank) for member in members.values()]
        return (*known, *(root for root in roots if root[0] not in members))

    def reaped(self, end: BadEnd) -> None:
        """A subreaper's word. It has a child's last name, and the orphans that no look found."""
        self._reaped[end.pid] = end
        if end.orphan and self._watching and not self.members.has_just_ended(end.pid):
            runs = self._steps.runs.items()
            step = next((name for name, run in runs if run.reaper.pid == end.reaper), None)
            self._ended(self.members.by_pid.get(end.pid) or Member(end.pid, step), end.exit)

    def traced(self, end: ProcessEnd, ancestors: tuple[int, ...]) -> None:
        """The tracer's word. `ancestors` are pids, the parent's first."""
        if self.members.has_just_ended(end.pid):
            return
        known = self.members.by_pid.get(end.pid)
        above = next(filter(None, map(self.members.by_pid.get, ancestors)), None)
        member = known or (above.child(end.pid) if above else Member(end.pid))
        member.command, member.argv = end.command, end.argv
        if known is None:
            member.ppid, member.background = end.ppid, end.background
            member.born = None if end.born is None else end.born - (self._log.started or 0)
            member.rank = end.rank if member.rank is None else member.rank
            member.parent = end.parent, member.parent[1]
        # The end of a process that obit started comes as an event.
        if self._watching and not end.leader:
            self._ended(member, end.exit)

    def _hear(self, event: events.Event) -> None:
        if not self._watching:
            return
        if isinstance(event, events.RunStarted | events.RunEnded | events.TaskChanged):
            self._child_changed(event)
        elif isinstance(event, events.StopSignalSent | events.StopSignalSeen):
            self._spare(event.pid)
        elif isinstance(event, events.Killed):
            self._killing.add(event.step)

    def _child_changed(
        self, event: events.RunStarted | events.RunEnded | events.TaskChanged
    ) -> None:
        if not event.pid:
            return
        if isinstance(event, events.RunStarted) or event.exit is None:
            rank = event.rank if isinstance(event, events.RankChanged) else None
            member = Member(event.pid, event.step, rank)
            member.born, member.leader = event.at, isinstance(event, events.RunStarted)
            self.members.add(member)
            self._look_soon()
            return
        self.harvest()  # its own children ended before it did
        if known := self.members.by_pid.get(event.pid):
            known.signalled |= event.stopped
            self._ended(known, event.exit)

    def _spare(self, pid: int) -> None:
        """A task or a launch is being stopped, and none of its processes is to blame."""
        self._signalled.add(pid)
        if member := self.members.by_pid.get(pid):
            (member.root or member).signalled = True

    def _ended(self, member: Member, exit: Exit) -> None:
        self.members.remove(member)
        self._look_soon()
        if exit.status is None or self._was_stopped(member, exit):
            return
        ended = Ended(member, exit, self._log.at() or 0.0)
        sort = 0 if exit.code == 0 else 1 if exit.signal in (None, "SIGPIPE", "SIGTERM") else 2
        first, last = self._ends.get(sort) or self._ends.setdefault(sort, ([], deque(maxlen=_KEPT)))
        (first if len(first) < _KEPT else last).append(ended)
        if sort:
            self.any_bad = True
            self._on_bad_end(ended)

    def _was_stopped(self, member: Member, exit: Exit) -> bool:
        run = self._steps.runs.get(member.step or "")
        return (
            (member.root or member).signalled
            or member.pid in self._signalled
            or bool(run and run.tree_stop)
            or (exit.signal == "SIGKILL" and member.step in self._killing and not member.leader)
        )

    def _look_soon(self) -> None:
        when = max(monotonic() + _SOONEST, self._paid_until)
        if self._timer is None or when < self._timer.when - _SOONEST:
            if self._timer:
                self._timer.cancel()
            self._timer = self._loop.call_at(when, self._turn)

    def _turn(self) -> None:
        self._charge(self._go_on_looking)
        now = monotonic()
        still = now - self.members.changed_at
        pause = 0.0 if self._look else min(max(still * _SLOWING, _SOONEST), _LATEST)
        self._timer = self._loop.call_at(max(now + pause, self._paid_until), self._turn)

    def _woken(self) -> None:
        self._charge(self.harvest)

    def _charge(self, work: Callable[[], object]) -> None:
        """The CPU time that it takes puts off the next look."""
        began = thread_time()
        work()
        now = monotonic()
        is_still = now - self.members.changed_at > _LATEST
        pause = (thread_time() - began) / (_SHARE_WHEN_STILL if is_still else _SHARE_WHEN_CHANGING)
        self._paid_until = max(self._paid_until, now - _BURST) + pause

    def _go_on_looking(self) -> None:
        if self._look is None:
            runs = self._steps.runs.items()
            roots = {name: (run.reaper.pid, run.reaper.roots) for name, run in runs}
            self._look = self.members.look(roots, self._measures_memory)
        until = monotonic() + _LONGEST_TURN
        try:
            if not any(monotonic() > until for _ in self._look):
                self._look = None
        except OSError:  # descriptors have run out
            self._look = None

    def measure(self, after_oom_kill: bool) -> None:
        """Just before a stop for memory. The kernel's victim may have yet to finish dying."""
        self._look, self._measures_memory = None, True
        self._go_on_looking()
        members = islice(self.members.by_pid.values(), _MOST_MEASURED if after_oom_kill else 0)
        try:
            dying = [m for m in members if survey.pending(m.pid) & mask_of([signal.SIGKILL])]
        except OSError:  # descriptors have run out
            return
        for member in dying:
            self._ended(member, Exit(signal="SIGKILL"))

    def footprints(self) -> list[Footprint]:
        """Of the processes that were alive at the stop, or had just been killed by SIGKILL."""
        ends = self.ends()
        killed = [e.member for e in ends if e.exit.signal == "SIGKILL" and e.at > ends[-1].at - 1]
        members = {member.pid: member for member in (*killed, *self.members.by_pid.values())}
        return [
            Footprint(
                pid=m.pid, command=m.command, memory=memory, argv=m.argv, step=m.step, rank=m.rank
            )
            for m in islice(members.values(), _MOST_MEASURED)
            if (memory := self._memory_of(m))
        ]

    def _memory_of(self, member: Member) -> int:
        """A reaper learns a child's peak, but that takes in the peaks of the child's own."""
        reaped = self._reaped.get(member.pid)
        is_own = reaped and reaped.orphan and not member.has_forked
        return max(member.memory, reaped.peak if reaped and is_own else 0)
