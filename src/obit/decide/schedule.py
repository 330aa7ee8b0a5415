"""Which waiting tasks start now, and which running ones give way to them.

The rules:

1. Tasks are taken by priority, and then in the order of their submission.
2. The first that does not fit gets a *reservation*: the earliest moment at which the running tasks'
   time limits promise it room. A later task may start ahead of it (*backfill*) only if it will be
   over by then, or needs nothing that is reserved. So small tasks never starve a large one, even
   where nothing has a time limit.
3. Ordinary tasks are planned as if no preemptible one were running. If one of them needs room or a
   queue's slot that preemptible tasks hold, as few as will do are preempted, and it starts once
   they have ended.
4. Preemptible tasks are then planned, by the same rules, in the room that is left.

A plan looks only at the tasks that start and at the one that gets the reservation, which the Line
finds for it. Why another waits is worked out when someone asks.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from obit.decide.line import Line
from obit.decide.shapes import ARRAY_GATE, WHOLE, Devices, Need, Rank, Shape

__all__ = [
    "WHOLE",
    "Devices",
    "Holder",
    "Line",
    "Machine",
    "Need",
    "Obstacle",
    "Openings",
    "Plan",
    "Rank",
    "Room",
    "Shape",
    "plan",
]


class Room(NamedTuple):
    cpus: int
    memory: int
    gpus: tuple[int, ...] = ()  # the free share of each device
    counted: Mapping[str, int] = {}

    def place(self, need: Need, avoid: Collection[int] = ()) -> Devices | None:
        """The devices that `need` would get here, or None if it does not fit."""
        if self.lacks(need, avoid):
            return None
        return self._devices(need, avoid) if need.gpus else ()

    def lacks(self, need: Need, avoid: Collection[int] = ()) -> Obstacle | None:
        for name, count in need.counted:
            if count > self.counted.get(name, 0):
                return Obstacle("counted", name)
        if need.gpus and len(self._devices(need, avoid)) * WHOLE < need.gpus:
            return Obstacle("gpus")
        if need.memory > max(self.memory, 0):
            return Obstacle("memory")
        return Obstacle("cpus") if need.cpus > max(self.cpus, 0) else None

    def _devices(self, need: Need, avoid: Collection[int]) -> Devices:
        """The fullest devices that will do, which keeps whole ones free for those who need them."""
        share = min(need.gpus, WHOLE)
        usable = [at for at, free in enumerate(self.gpus) if free >= share and at not in avoid]
        usable = usable if need.among is None else [at for at in usable if at in need.among]
        return tuple(sorted(usable, key=self.gpus.__getitem__)[: -(-need.gpus // WHOLE)])

    def less(self, need: Need, devices: Devices, sign: int = 1) -> Room:
        gpus = self.gpus
        if devices:
            share = sign * min(need.gpus, WHOLE)
            gpus = tuple(free - share * (at in devices) for at, free in enumerate(gpus))
        counted = self.counted
        if need.counted:
            counted = {**counted, **{k: counted.get(k, 0) - sign * n for k, n in need.counted}}
        return Room(self.cpus - sign * need.cpus, self.memory - sign * need.memory, gpus, counted)

    def plus(self, need: Need, devices: Devices) -> Room:
        return self.less(need, devices, -1)

    def within(self, other: Room) -> Room:
        gpus = tuple(map(min, self.gpus, other.gpus))
        counted = {name: min(n, other.counted.get(name, 0)) for name, n in self.counted.items()}
        return Room(min(self.cpus, other.cpus), min(self.memory, other.memory), gpus, counted)


class Holder(NamedTuple):
    """A task that has room, which it keeps until its tree is empty."""

    rank: Rank
    shape: Shape
    devices: Devices
    since: float
    leaving: bool = False  # its stop has begun

    @property
    def until(self) -> float:
        return self.since + self.shape.span


class Obstacle(NamedTuple):
    kind: str  # cpus, memory, gpus, counted, gate, reserved, preempting, short-of-memory or pool
    subject: str | Rank | None = None  # the resource, the gate, or the task with the reservation


class Machine(NamedTuple):
    capacity: Room
    gates: Mapping[str, int] = {}  # a gate that is not here lets any number through
    taken_gpus: Collection[int] = ()  # in use outside the queue
    short_of_memory: bool = False
    at_once: Callable[[int], int] | None = None  # the limit of an array's gate, by its number

    def limit(self, gate: str) -> float:
        if self.at_once and gate.startswith(ARRAY_GATE):
            return self.at_once(int(gate.removeprefix(ARRAY_GATE)))
        return self.gates.get(gate, inf)


class Openings(dict[str, float]):
    """How many more tasks each gate lets through."""

    def __init__(self, machine: Machine, holders: Iterable[Holder] = ()) -> None:
        self._limit = machine.limit
        for holder in holders:
            self.use(holder.shape)

    def __missing__(self, gate: str) -> float:
        return self._limit(gate)

    def use(self, shape: Shape, count: int = 1) -> None:
        for gate in shape.gates:
            self[gate] -= count

    def closed(self, shape: Shape) -> str | None:
        """The first of its gates that lets no more through."""
        for gate in shape.gates:
            if self[gate] <= 0:
                return gate
        return None


def _no_obstacle(rank: Rank, shape: Shape) -> Obstacle | None:
    return None


@dataclass(slots=True)
class Plan:
    line: Line
    start: list[Holder] = field(default_factory=list)
    preempt: list[Rank] = field(default_factory=list)
    # What a task that is still in the line met when its turn came.
    met: Callable[[Rank, Shape], Obstacle | None] = _no_obstacle
    put_back: dict[Shape, Obstacle] = field(default_factory=dict)  # though they were given room

    def obstacle(self, shape: Shape) -> Obstacle | None:
        """Why the first waiting task of this shape has not started."""
        rank = self.line.first(shape)
        return self.put_back.get(shape) or (self.met(rank, shape) if rank else None)

    def rival(self, shape: Shape) -> Rank | None:
        """The first waiting task of any other shape that no gate has stopped."""

        def is_past_the_gates(rank: Rank, other: Shape) -> bool:
            obstacle = self.met(rank, other)
            return obstacle is None or obstacle.kind != "gate"

        firsts = self.line.firsts(is_past_the_gates)
        return next((rank for rank, other in firsts if other != shape), None)


def plan(machine: Machine, holders: Iterable[Holder], line: Line, now: float) -> Plan:
    """The tasks that are to start are taken out of `line`."""
    planner = _Planner(machine, holders, line, now)
    ordinary = spare = planner.serve(preemptible=False)
    if machine.short_of_memory:
        planner.relieve_memory()
    if any(kind.preemptible for kind in line.kinds()):
        planner.turn_to_preemptible()
        spare = planner.serve(preemptible=True)
    for promised in planner.promised:
        line.add(promised.rank, promised.shape)

    def met(rank: Rank, shape: Shape) -> Obstacle | None:
        return (spare if shape.preemptible else ordinary).met(rank, shape)

    planner.plan.met = met
    return planner.plan


class _Reservation(NamedTuple):
    rank: Rank
    when: float
    left: Room  # then, beside the task that it is for

    def binds(self, shape: Shape, now: float) -> bool:
        """Whether such a task may still be running then."""
        return not now + shape.span <= self.when < inf


class _Round:
    """The turns of the ordinary tasks, or of the preemptible ones: what each found before it."""

    def __init__(self, machine: Machine, firm: list[Holder], room: Room, now: float) -> None:
        self._machine, self._now = machine, now
        self.openings = Openings(machine, firm)  # once the preemptible tasks have given way
        self._closed_by: dict[str, Rank] = {}
        self._ranks: list[Rank] = []  # of the tasks that have changed what follows
        # Before and after each: the room, the reservation, and the room for those that it binds.
        self._left: list[tuple[Room, _Reservation | None, Room]] = [(room, None, room)]

    def passed(self, holder: Holder) -> None:
        self.openings.use(holder.shape)
        for gate in holder.shape.gates:
            if self.openings[gate] <= 0:
                self._closed_by[gate] = holder.rank

    def record(self, rank: Rank, room: Room, reservation: _Reservation | None) -> None:
        self._ranks.append(rank)
        unreserved = room.within(reservation.left) if reservation else room
        self._left.append((room, reservation, unreserved))

    def met(self, rank: Rank | None, shape: Shape) -> Obstacle | None:
        """Without a rank, for a task whose turn is next."""
        for gate in shape.gates:
            if self.openings[gate] <= 0 and not (rank and rank <= self._closed_by.get(gate, ())):
                return Obstacle("gate", gate)
        if shape.preemptible and self._machine.short_of_memory:
            return Obstacle("short-of-memory")
        room, kept, unreserved = self._left[bisect_left(self._ranks, rank) if rank else -1]
        need, avoid = shape.need, self._machine.taken_gpus
        if lacking := room.lacks(need, avoid):
            return lacking
        if kept and kept.binds(shape, self._now) and unreserved.lacks(need, avoid):
            return Obstacle("reserved", kept.rank)
        return None


class _Planner:
    def __init__(self, machine: Machine, holders: Iterable[Holder], line: Line, now: float) -> None:
        self.machine, self.line, self.now = machine, line, now
        self.plan = Plan(line)
        self.free = machine.capacity  # at this moment
        self.firm: list[Holder] = []  # those whom the tasks being served must wait for
        self.yielding: list[Holder] = []
        self.promised: list[Holder] = []  # waiting only for preempted tasks to end
        self.reservation: _Reservation | None = None
        for holder in holders:
            self.free = self.free.less(holder.shape.need, holder.devices)
            (self.yielding if holder.shape.preemptible else self.firm).append(holder)
        self.room = self.free  # once the preemptible tasks have given way
        self.regained: Counter[str] = Counter()  # the openings that they then give back
        for holder in self.yielding:
            self.room = self.room.plus(holder.shape.need, holder.devices)
            self.regained.update(holder.shape.gates)

    def serve(self, preemptible: bool) -> _Round:
        machine, turns = self.machine, _Round(self.machine, self.firm, self.room, self.now)
        rank: Rank | None = None

        def matters(_: Rank, shape: Shape) -> bool:
            """Whether it would start, or may get the reservation."""
            if self.reservation:
                return turns.met(None, shape) is None
            is_open = turns.openings.closed(shape) is None
            return is_open and not machine.capacity.lacks(shape.need, machine.taken_gpus)

        while not (preemptible and machine.short_of_memory) and (
            found := self.line.next_first(matters, preemptible, rank)
        ):
            rank, shape = found
            if self.reservation or not self.room.lacks(shape.need, machine.taken_gpus):
                turns.passed(self._grant(rank, shape, turns.openings))
                self.line.take(rank)
            else:
                self.reservation = self._reserve(rank, shape.need)
            turns.record(rank, self.room, self.reservation)
        return turns

    def turn_to_preemptible(self) -> None:
        self.firm += self.yielding
        self.yielding, self.room, self.reservation = [], self.free, None
        self.regained.clear()

    def relieve_memory(self) -> None:
        """Preempt a task to free memory. Only one goes at a time, since it may be enough."""
        if self.yielding and not self.plan.preempt and not any(h.leaving for h in self.yielding):
            self.plan.preempt.append(min(self.yielding, key=_dispensability).rank)

    def _grant(self, rank: Rank, shape: Shape, openings: Openings) -> Holder:
        """Give room to a task that has no obstacle."""
        need, avoid, room = shape.need, self.machine.taken_gpus, self.room
        kept = self.reservation
        if kept and kept.binds(shape, self.now):
            room = room.within(kept.left)
        else:
            kept = None
        at_once = room.within(self.free).place(need, avoid) if self.yielding else None
        devices = room.place(need, avoid) if at_once is None else at_once
        assert devices is not None
        if kept:
            self.reservation = kept._replace(left=kept.left.less(need, devices))
        holder = Holder(rank, shape, devices, self.now)
        if not self.yielding or (
            at_once is not None and all(openings[g] > self.regained[g] for g in shape.gates)
        ):
            self.plan.start.append(holder)
        else:
            self._make_way(holder, openings)
            self.promised.append(holder)
            self.plan.put_back[shape] = Obstacle("preempting")
        self.free, self.room = self.free.less(need, devices), self.room.less(need, devices)
        self.firm.append(holder)
        return holder

    def _reserve(self, rank: Rank, need: Need) -> _Reservation | None:
        """Keep room for a task from the earliest time that it would fit.

        Returns None if no ending would make room, as when the GPUs are in use outside the queue.
        """
        room = self.room
        # Among those with no limit the oldest come first, so backfill is never waited for.
        for holder in sorted(self.firm, key=lambda holder: (holder.until, holder.since)):
            room = room.plus(holder.shape.need, holder.devices)
            if (devices := room.place(need, self.machine.taken_gpus)) is not None:
                return _Reservation(rank, holder.until, room.less(need, devices))
        return None

    def _make_way(self, newcomer: Holder, openings: Openings) -> None:
        """Preempt tasks to make room, sparing each one that the newcomer could run beside."""
        need, devices = newcomer.shape.need, newcomer.devices
        others = [at for at in range(len(self.room.gpus)) if at not in devices]
        room = self.room
        spare = {gate: openings[gate] - 1 for gate in newcomer.shape.gates}
        for holder in sorted(self.yielding, key=_dispensability, reverse=True):
            if holder.leaving or holder.rank in self.plan.preempt:
                continue
            beside = room.less(holder.shape.need, holder.devices)
            shared = spare.keys() & holder.shape.gates
            if beside.lacks(need, others) or any(spare[gate] <= 0 for gate in shared):
                self.plan.preempt.append(holder.rank)
            else:
                room = beside
                spare.update((gate, spare[gate] - 1) for gate in shared)


def _dispensability(holder: Holder) -> tuple[int, float]:
    """The order of preemption: lowest priority first, and then least work to lose."""
    return -holder.rank[0], -holder.since
