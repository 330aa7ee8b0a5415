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

Waiting tasks of one Shape differ only in their order, so if the first cannot start, none can. A
plan looks at the first of each shape, and its cost does not grow with the length of the queue.
"""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import accumulate, islice
from math import inf
from typing import NamedTuple

WHOLE = 1000  # CPUs and GPUs are counted in thousandths, so that fractions add up exactly

Rank = tuple[int, int, int]  # minus the priority, the job's number, the task's index
Devices = tuple[int, ...]


class Need(NamedTuple):
    cpus: int
    memory: int = 0
    gpus: int = 0  # a share of one device, or a number of whole ones
    counted: tuple[tuple[str, int], ...] = ()  # the user's own resources, by name
    among: Devices | None = None  # the only devices that it may be given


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


class Shape(NamedTuple):
    need: Need
    span: float = inf  # the longest that it can hold its room: its time limit and its stop
    preemptible: bool = False
    gates: tuple[str, ...] = ()  # each limits how many tasks run at once, as of an array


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


class Line:
    """The waiting tasks. An entry stands for neighbouring tasks of one job, at the first's rank."""

    def __init__(self, divide: Callable[[Rank], None] | None = None) -> None:
        """`divide` is to add an entry anew as two: its first task, and the rest."""
        self._divide = divide
        self._heaps: dict[Shape, list[Rank]] = {}
        self._shapes: dict[Rank, Shape] = {}
        self._sizes: dict[Rank, int] = {}
        self._counts: dict[Shape, int] = {}
        self._length = 0
        self._places: dict[Rank, int] | None = None  # in order, until the line changes

    def __len__(self) -> int:
        return self._length

    def add(self, rank: Rank, shape: Shape, count: int = 1) -> None:
        """It replaces an entry of the same rank."""
        self.discard(rank)
        self._shapes[rank], self._sizes[rank], self._places = shape, count, None
        heapq.heappush(self._heaps.setdefault(shape, []), rank)
        self._counts[shape] = self._counts.get(shape, 0) + count
        self._length += count

    def discard(self, rank: Rank) -> None:
        """Remove a whole entry."""
        if (shape := self._shapes.pop(rank, None)) is not None:
            count, self._places = self._sizes.pop(rank), None
            self._counts[shape] -= count
            self._length -= count

    def take(self, rank: Rank) -> None:
        """Remove the first task of an entry."""
        if self._sizes[rank] > 1:
            assert self._divide
            self._divide(rank)
        self.discard(rank)

    def place(self, rank: Rank) -> int | None:
        """1 for the task that is taken first. None for a rank that no entry has."""
        return self._in_order().get(rank)

    def head(self, count: int) -> list[tuple[Rank, Shape]]:
        """The first entries."""
        return [(rank, self._shapes[rank]) for rank in islice(self._in_order(), count)]

    def _in_order(self) -> dict[Rank, int]:
        if self._places is None:
            ranks = sorted(self._shapes, key=lambda rank: (self._shapes[rank].preemptible, rank))
            places = accumulate(map(self._sizes.__getitem__, ranks), initial=1)
            self._places = dict(zip(ranks, places, strict=False))
        return self._places

    def count(self, shape: Shape) -> int:
        return self._counts.get(shape, 0)

    def shapes(self) -> list[Shape]:
        return list(self._heaps)

    def first(self, shape: Shape) -> Rank | None:
        heap = self._heaps.get(shape)
        while heap and self._shapes.get(heap[0]) != shape:
            heapq.heappop(heap)
        if heap:
            return heap[0]
        self._heaps.pop(shape, None)
        self._counts.pop(shape, None)
        return None


@dataclass(slots=True)
class Plan:
    start: list[Holder] = field(default_factory=list)
    preempt: list[Rank] = field(default_factory=list)
    obstacles: dict[Shape, Obstacle] = field(default_factory=dict)


def plan(machine: Machine, holders: Iterable[Holder], line: Line, now: float) -> Plan:
    """The tasks that are to start are taken out of `line`."""
    planner = _Planner(machine, holders, line, now)
    shapes = line.shapes()
    planner.serve([shape for shape in shapes if not shape.preemptible])
    if machine.short_of_memory:
        planner.relieve_memory()
    if spare := [shape for shape in shapes if shape.preemptible]:
        planner.turn_to_preemptible()
        planner.serve(spare)
    for promised in planner.promised:
        line.add(promised.rank, promised.shape)
    return planner.plan


class _Planner:
    def __init__(self, machine: Machine, holders: Iterable[Holder], line: Line, now: float) -> None:
        self.machine, self.line, self.now = machine, line, now
        self.plan = Plan()
        self.free = machine.capacity  # at this moment
        self.firm: list[Holder] = []  # those whom the tasks being served must wait for
        self.yielding: list[Holder] = []
        self.promised: list[Holder] = []  # waiting only for preempted tasks to end
        self.openings = dict(machine.gates)  # at this moment
        self.reservation: tuple[Rank, float, Room] | None = None  # whose, when, what is left then
        for holder in holders:
            self._admit(holder)
            (self.yielding if holder.shape.preemptible else self.firm).append(holder)
        self.room = self.free  # once the preemptible tasks have given way
        self.regained: Counter[str] = Counter()  # the openings that they then give back
        for holder in self.yielding:
            self.room = self.room.plus(holder.shape.need, holder.devices)
            self.regained.update(holder.shape.gates)

    def serve(self, shapes: list[Shape]) -> None:
        firsts = [(rank, shape) for shape in shapes if (rank := self.line.first(shape))]
        heapq.heapify(firsts)
        while firsts:
            rank, shape = heapq.heappop(firsts)
            if obstacle := self._try(rank, shape):
                self.plan.obstacles.setdefault(shape, obstacle)
                continue
            self.line.take(rank)
            if following := self.line.first(shape):
                heapq.heappush(firsts, (following, shape))

    def turn_to_preemptible(self) -> None:
        self.firm += self.yielding
        self.yielding, self.room, self.reservation = [], self.free, None
        self.regained.clear()

    def relieve_memory(self) -> None:
        """Preempt a task to free memory. Only one goes at a time, since it may be enough."""
        if self.yielding and not self.plan.preempt and not any(h.leaving for h in self.yielding):
            self.plan.preempt.append(min(self.yielding, key=_dispensability).rank)

    def _admit(self, holder: Holder) -> None:
        self.free = self.free.less(holder.shape.need, holder.devices)
        for gate in holder.shape.gates:
            if gate in self.openings:
                self.openings[gate] -= 1

    def _try(self, rank: Rank, shape: Shape) -> Obstacle | None:
        need, avoid, room = shape.need, self.machine.taken_gpus, self.room
        for gate in shape.gates:
            if self.openings.get(gate, 1) + self.regained.get(gate, 0) <= 0:
                return Obstacle("gate", gate)
        if shape.preemptible and self.machine.short_of_memory:
            return Obstacle("short-of-memory")
        if lacking := room.lacks(need, avoid):
            self.reservation = self.reservation or self._reserve(rank, need)
            return lacking
        reserved = self.reservation
        if reserved and not self.now + shape.span <= reserved[1] < inf:
            room = room.within(reserved[2])
        else:
            reserved = None
        at_once = room.within(self.free).place(need, avoid) if self.yielding else None
        devices = room.place(need, avoid) if at_once is None else at_once
        if devices is None:
            return Obstacle("reserved", reserved and reserved[0])
        if reserved:
            self.reservation = (reserved[0], reserved[1], reserved[2].less(need, devices))
        is_open = all(self.openings.get(gate, 1) > 0 for gate in shape.gates)
        self._grant(Holder(rank, shape, devices, self.now), is_open and at_once is not None)
        return None

    def _grant(self, holder: Holder, at_once: bool) -> None:
        if at_once or not self.yielding:
            self.plan.start.append(holder)
        else:
            self._make_way(holder)
            self.promised.append(holder)
            self.plan.obstacles[holder.shape] = Obstacle("preempting")
        self._admit(holder)
        self.room = self.room.less(holder.shape.need, holder.devices)
        self.firm.append(holder)

    def _reserve(self, rank: Rank, need: Need) -> tuple[Rank, float, Room] | None:
        """Keep room for a task from the earliest time that it would fit.

        Returns None if no ending would make room, as when the GPUs are in use outside the queue.
        """
        room = self.room
        # Among those with no limit the oldest come first, so backfill is never waited for.
        for holder in sorted(self.firm, key=lambda holder: (holder.until, holder.since)):
            room = room.plus(holder.shape.need, holder.devices)
            if (devices := room.place(need, self.machine.taken_gpus)) is not None:
                return rank, holder.until, room.less(need, devices)
        return None

    def _make_way(self, newcomer: Holder) -> None:
        """Preempt tasks to make room, sparing each one that the newcomer could run beside."""
        need, devices = newcomer.shape.need, newcomer.devices
        others = [at for at in range(len(self.room.gpus)) if at not in devices]
        room = self.room
        limited = (gate for gate in newcomer.shape.gates if gate in self.openings)
        spare = {gate: self.openings[gate] + self.regained[gate] - 1 for gate in limited}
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
