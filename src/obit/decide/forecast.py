"""By when waiting tasks will have started, as far as time limits tell.

Every task is taken to hold its room for as long as it may, and each to start only when those ahead
of it have. A task that ends early or starts out of turn then brings no other's start later, unless
it takes room that the other needs, as one that is submitted later with a higher priority can.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterable
from math import inf

from obit.decide.schedule import Holder, Machine, Openings, Rank, Shape


def latest_starts(
    machine: Machine, holders: Iterable[Holder], waiting: Iterable[tuple[Rank, Shape]], now: float
) -> dict[Rank, float]:
    """`waiting` is in the line's order. Left out are those that no time limit makes room for."""
    room, openings = machine.capacity, Openings(machine)
    ends: list[tuple[float, Rank, Holder]] = []
    starts: dict[Rank, float] = {}

    def count(holder: Holder, sign: int) -> None:
        nonlocal room
        room = room.less(holder.shape.need, holder.devices, sign)
        openings.use(holder.shape, sign)
        if sign > 0:
            heapq.heappush(ends, (holder.until, holder.rank, holder))

    for holder in holders:
        count(holder, 1)
    for rank, shape in waiting:
        is_shut = not all(map(machine.limit, shape.gates))
        if is_shut or machine.capacity.lacks(shape.need, machine.taken_gpus):
            continue  # no ending would help it, and no room is kept for it
        need, avoid = shape.need, machine.taken_gpus
        while (devices := room.place(need, avoid)) is None or openings.closed(shape):
            until, _, ended = heapq.heappop(ends)
            if until == inf:
                return starts
            count(ended, -1)
            now = max(now, until)
        starts[rank] = now
        count(Holder(rank, shape, devices, now), 1)
    return starts
