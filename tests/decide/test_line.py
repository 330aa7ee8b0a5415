"""The line and the planner on it, against ones that look at every task."""

import random
from collections import Counter
from math import inf

import pytest

from obit.decide import rank_tree
from obit.decide.schedule import WHOLE, Holder, Line, Machine, Need, Obstacle, Room, Shape, plan

CAPACITY = Room(8 * WHOLE, 100, (WHOLE,) * 3, {"licences": 4})


class NaivePlan:
    """The rules at the top of schedule.py, applied to each waiting task in turn."""

    def __init__(self, machine, holders, waiting, now):
        self.machine, self.now, self.holders = machine, now, list(holders)
        self.start, self.preempt, self.obstacles = [], [], {}
        for preemptible in (False, True):
            self.kept = None
            self.yielding = [h for h in holders if h.shape.preemptible and not preemptible]
            for rank, shape in sorted(waiting.items()):
                if shape.preemptible == preemptible and (obstacle := self.turn(rank, shape)):
                    self.obstacles.setdefault(shape, obstacle)
            is_quiet = not self.preempt and not any(h.leaving for h in self.yielding)
            if machine.short_of_memory and self.yielding and is_quiet:
                self.preempt.append(min(self.yielding, key=self.worth).rank)

    @staticmethod
    def worth(holder):
        return -holder.rank[0], -holder.since

    def beside(self, holders):
        room = self.machine.capacity
        for holder in holders:
            room = room.less(holder.shape.need, holder.devices)
        return room

    def closed(self, shape, holders):
        used = Counter(gate for holder in holders for gate in holder.shape.gates)
        return [gate for gate in shape.gates if used[gate] >= self.machine.limit(gate)]

    def turn(self, rank, shape):
        need, avoid = shape.need, self.machine.taken_gpus
        firm = [holder for holder in self.holders if holder not in self.yielding]
        if closed := self.closed(shape, firm):
            return Obstacle("gate", closed[0])
        if shape.preemptible and self.machine.short_of_memory:
            return Obstacle("short-of-memory")
        room = self.beside(firm)
        if lacking := room.lacks(need, avoid):
            self.kept = self.kept or self.reserve(rank, need, firm)
            return lacking
        is_bound = self.kept and not self.now + shape.span <= self.kept[1] < inf
        room = room.within(self.kept[2]) if is_bound else room
        if room.lacks(need, avoid):
            return Obstacle("reserved", self.kept[0])
        at_once = room.within(self.beside(self.holders)).place(need, avoid)
        devices = room.place(need, avoid) if at_once is None else at_once
        if is_bound:
            self.kept[2] = self.kept[2].less(need, devices)
        holder = Holder(rank, shape, devices, self.now)
        starts = at_once is not None and not self.closed(shape, self.holders)
        self.holders.append(holder)
        if starts:
            return self.start.append(holder)
        self.make_way(holder, firm)
        return Obstacle("preempting")

    def reserve(self, rank, need, firm):
        firm = sorted(firm, key=lambda holder: (holder.until, holder.since))
        for at, last in enumerate(firm):
            room = self.beside(firm[at + 1 :])
            if (devices := room.place(need, self.machine.taken_gpus)) is not None:
                return [rank, last.until, room.less(need, devices)]
        return None

    def make_way(self, newcomer, staying):
        others = [at for at in range(len(CAPACITY.gpus)) if at not in newcomer.devices]
        for holder in sorted(self.yielding, key=self.worth, reverse=True):
            if not holder.leaving and holder.rank not in self.preempt:
                closed = self.closed(newcomer.shape, [*staying, holder])
                lacking = self.beside([*staying, holder]).lacks(newcomer.shape.need, others)
                if lacking or set(closed) & set(holder.shape.gates):
                    self.preempt.append(holder.rank)
                else:
                    staying.append(holder)


def any_shape(choose, number):
    gpus = choose.choice([0, 0, 0, 0, choose.randint(1, WHOLE), WHOLE, 2 * WHOLE])
    need = Need(
        choose.choice([WHOLE, choose.randint(1, 3 * WHOLE), choose.randint(1, 9 * WHOLE)]),
        choose.choice([0, choose.randint(1, 60)]),
        gpus,
        choose.choice([(), (), (("licences", choose.randint(1, 3)),)]),
        choose.choice([None, None, (0, 1), (2,)]) if gpus else None,
    )
    gates = ("all", choose.choice(["a", "b", "c"]), *choose.choice([[], [f"array:{number}"]]))
    return Shape(need, choose.choice([inf, choose.randint(1, 40)]), choose.random() < 0.25, gates)


class Twins:
    """A line, and the same tasks one by one."""

    def __init__(self):
        self.line, self.tasks, self.entries = Line(self.divide), {}, {}

    def add(self, rank, shape, count=1):
        self.line.add(rank, shape, count)
        self.entries[rank] = count
        self.tasks |= {(*rank[:2], rank[2] + at): shape for at in range(count)}

    def divide(self, rank):
        rest = self.entries[rank] - 1
        self.add(rank, self.tasks[rank])
        self.add((*rank[:2], rank[2] + 1), self.tasks[rank], rest)

    def discard(self, rank):
        self.line.discard(rank)
        for at in range(self.entries.pop(rank)):
            del self.tasks[(*rank[:2], rank[2] + at)]

    def compare(self):
        order = sorted(self.tasks, key=lambda rank: (self.tasks[rank].preemptible, rank))
        places = {rank: at + 1 for at, rank in enumerate(order) if rank in self.entries}
        assert len(self.line) == len(order)
        assert self.line.head(len(order)) == [(rank, self.tasks[rank]) for rank in places]
        assert {rank: self.line.place(rank) for rank in places} == places
        counts = Counter(self.tasks.values())
        assert {shape: self.line.count(shape) for shape in counts} == counts


@pytest.mark.parametrize("seed", range(12))
def test_plans_are_those_of_a_planner_that_tries_every_task(seed, monkeypatch):
    if seed % 4:  # a deep tree, whose bounds are merged all the time
        monkeypatch.setattr(rank_tree, "_WIDTH", 4)
        monkeypatch.setattr(rank_tree, "_MOST_BOUNDS", 2 * (seed % 4))
    choose, twins, holders, started = random.Random(seed), Twins(), [], 0
    usual, numbers = [any_shape(choose, 0) for _ in range(4)], iter(range(1, 10_000))
    for now in range(80):
        for _ in range(choose.choice([0, 2, 12]) if now < 50 else 0):
            rank = (choose.choice([0, 0, 0, -1, 1]), next(numbers), 0)
            shape = choose.choice([choose.choice(usual), any_shape(choose, rank[1])])
            twins.add(rank, shape, choose.choice([1, 1, 1, 4]))
        for rank in choose.sample(sorted(twins.entries), min(len(twins.entries), now // 15)):
            twins.discard(rank)
        holders = [h for h in holders if h.until > now and choose.random() < 0.7]
        gates = {"a": choose.randint(0, 3), "b": 2}
        taken, short = choose.choice([(), (), (0,), (0, 1, 2)]), choose.random() < 0.1
        machine = Machine(CAPACITY, gates, taken, short, lambda number: 1 + number % 2)
        naive = NaivePlan(machine, holders, twins.tasks, now)
        decided = plan(machine, holders, twins.line, now)
        assert (decided.start, decided.preempt) == (naive.start, naive.preempt)
        for holder in decided.start:
            twins.discard(holder.rank)
        assert {s: decided.obstacle(s) for s in twins.tasks.values()} == naive.obstacles
        for own in usual:
            rivals = {s for s, why in naive.obstacles.items() if s != own and why.kind != "gate"}
            ranks = [rank for rank, shape in twins.tasks.items() if shape in rivals]
            assert decided.rival(own) == min(ranks, default=None)
        twins.compare()
        holders = [h._replace(leaving=h.leaving or h.rank in decided.preempt) for h in holders]
        holders += decided.start
        started += len(decided.start)
    assert started > 20


DISTINCT = {
    "time limits": lambda n: Shape(Need(WHOLE), 1000 + n),
    "memory": lambda n: Shape(Need(WHOLE, 10**7 - n), 10),
    "CPUs": lambda n: Shape(Need(WHOLE + 1 + n), 10),
    "shares of a taken GPU": lambda n: Shape(Need(1, n, 1 + n % WHOLE), 10),
    "short and large, or long and small": lambda n: Shape(
        Need(WHOLE, n + n % 2 * 10**6), 10 if n % 2 else 1000 + n
    ),
    "limited arrays": lambda n: Shape(Need(WHOLE), gates=(f"array:{n}",)),
    "a paused queue": lambda n: Shape(Need(1, n), 9000 - n, gates=("paused",)),
}


@pytest.mark.parametrize("shape_of", DISTINCT.values(), ids=DISTINCT)
def test_a_plan_looks_at_few_of_many_distinct_requests(shape_of, monkeypatch):
    capacity, line, looks = Room(8 * WHOLE, 10**8, (WHOLE,)), Line(), []
    running = Holder((0, 0, 0), Shape(Need(7 * WHOLE, 10**8 - 10**5), 100), (), 0)
    line.add((0, 1, 0), Shape(Need(8 * WHOLE)))
    for n in range(8000):
        line.add((0, 2 + n, 0), shape_of(n))
    line.add(last := (0, 9999, 0), Shape(Need(WHOLE), 10))
    search = rank_tree.RankTree.search

    def counting(tree, test, after=None):
        return search(tree, lambda *found: looks.append(found) or test(*found), after)

    monkeypatch.setattr(rank_tree.RankTree, "search", counting)
    decided = plan(Machine(capacity, {"paused": 0}, (0,)), [running], line, 0)
    assert [holder.rank for holder in decided.start] == [last]
    assert len(looks) < 1000
