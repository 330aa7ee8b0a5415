"""The waiting tasks, in the order in which the scheduler takes them.

Tasks of one shape differ only in their order, so if the first cannot start, none can. Only the
first of each shape is found by a search, which passes over most of those that fail its test. So no
operation's cost grows much with the length of the line, or with the number of its shapes.
"""

from __future__ import annotations

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from heapq import merge
from itertools import chain, islice

from obit.decide.rank_tree import Entry, RankTree, Test
from obit.decide.shapes import Kind, Rank, Shape, kind_of


class _Alike:
    """The ranks of one shape's entries, in order."""

    __slots__ = ("_gone", "_ranks", "count")

    def __init__(self) -> None:
        self._ranks: list[Rank] = []
        self._gone = 0  # at the front, where each deletion would move all the rest
        self.count = 0  # of tasks

    def first(self) -> Rank | None:
        return self._ranks[self._gone] if self._ranks else None

    def add(self, rank: Rank) -> None:
        insort(self._ranks, rank, self._gone)

    def remove(self, rank: Rank) -> None:
        if self._ranks[self._gone] == rank:
            self._gone += 1
        else:
            del self._ranks[bisect_left(self._ranks, rank, self._gone)]
        if self._gone >= min(len(self._ranks), 1000):
            del self._ranks[: self._gone]
            self._gone = 0


class Line:
    """An entry stands for neighbouring tasks of one job, and has the rank of the first."""

    def __init__(self, divide: Callable[[Rank], None] | None = None) -> None:
        """`divide` is to add an entry anew as two: its first task, and the rest."""
        self._divide = divide
        self._entries: dict[Rank, Entry] = {}
        self._trees = RankTree(), RankTree()  # the ordinary tasks, and the preemptible ones
        self._shapes: dict[Shape, _Alike] = {}
        self._kinds: Counter[Kind] = Counter()  # of shapes

    def __len__(self) -> int:
        return sum(map(len, self._trees))

    def add(self, rank: Rank, shape: Shape, count: int = 1) -> None:
        """It replaces an entry of the same rank."""
        self.discard(rank)
        if (alike := self._shapes.get(shape)) is None:
            alike = self._shapes[shape] = _Alike()
            self._kinds[kind_of(shape)] += 1
        first, tree = alike.first(), self._trees[shape.preemptible]
        alike.add(rank)
        alike.count += count
        entry = self._entries[rank] = Entry(shape, count)
        tree.insert(rank, entry)
        if first is None or rank < first:
            tree.mark(rank, entry)
            if first:
                tree.unmark(first, self._entries[first])

    def discard(self, rank: Rank) -> None:
        """Remove a whole entry."""
        if (entry := self._entries.pop(rank, None)) is None:
            return
        alike, tree = self._shapes[entry.shape], self._trees[entry.shape.preemptible]
        alike.remove(rank)
        alike.count -= entry.count
        if (first := alike.first()) is None:
            del self._shapes[entry.shape]
            self._kinds[kind := kind_of(entry.shape)] -= 1
            if not self._kinds[kind]:
                del self._kinds[kind]
        elif rank < first:
            tree.mark(first, self._entries[first])
        tree.remove(rank, entry)

    def take(self, rank: Rank) -> None:
        """Remove the first task of an entry."""
        if self._entries[rank].count > 1:
            assert self._divide
            self._divide(rank)
        self.discard(rank)

    def place(self, rank: Rank) -> int | None:
        """1 for the task that is taken first. None for a rank that no entry has."""
        if (entry := self._entries.get(rank)) is None:
            return None
        ordinary, preemptible = self._trees
        if entry.shape.preemptible:
            return len(ordinary) + preemptible.before(rank) + 1
        return ordinary.before(rank) + 1

    def head(self, count: int) -> list[tuple[Rank, Shape]]:
        """The first entries."""
        return list(islice(chain(*self._trees), count))

    def count(self, shape: Shape) -> int:
        return alike.count if (alike := self._shapes.get(shape)) else 0

    def first(self, shape: Shape) -> Rank | None:
        return alike.first() if (alike := self._shapes.get(shape)) else None

    def kinds(self) -> Collection[Kind]:
        return self._kinds.keys()

    def firsts(self, test: Test) -> Iterator[tuple[Rank, Shape]]:
        """By rank, the first entry of each shape, if it passes. The line must not change meanwhile.

        If a task passes, so must one of a lower rank, and one that asks less.
        """
        return merge(*(tree.search(test) for tree in self._trees))

    def next_first(
        self, test: Test, preemptible: bool, after: Rank | None
    ) -> tuple[Rank, Shape] | None:
        """Of `firsts`, the next that is preemptible or the next that is not."""
        return next(self._trees[preemptible].search(test, after), None)
