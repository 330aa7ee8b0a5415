"""Entries in the order of their ranks: a B-tree that counts tasks and is searched by shape.

Each node has a few *bounds*: shapes such that one of them is within each marked shape beneath the
node. Where no bound could start, no task could, and a search passes over the whole node.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from obit.decide.shapes import Rank, Shape, common_part, is_within

# If it is true of a rank and a shape, it must be true of any lower rank and any shape within that.
Test = Callable[[Rank, Shape], bool]

_WIDTH = 32
_MOST_BOUNDS = 24  # beyond which they are merged, and a search may enter a node in vain


class Entry:
    __slots__ = ("bounds", "count", "shape")

    def __init__(self, shape: Shape, count: int) -> None:
        self.shape, self.count = shape, count
        self.bounds: tuple[Shape, ...] = ()  # its shape, if it is marked


class _Node:
    __slots__ = ("bounds", "children", "count", "ranks")

    def __init__(self, ranks: list[Rank], children: list[_Node | Entry]) -> None:
        self.ranks, self.children = ranks, children  # nothing in a child is below its rank
        self.count: int = sum(child.count for child in children)
        self.tighten()

    def tighten(self) -> None:
        shapes = [shape for child in self.children for shape in child.bounds]
        self.bounds: tuple[Shape, ...] = _bounds_of(shapes) if shapes[1:] else tuple(shapes)

    def halves(self) -> list[_Node]:
        parts = slice(_WIDTH // 2), slice(_WIDTH // 2, None)
        return [_Node(self.ranks[part], self.children[part]) for part in parts]

    def entries(self) -> Iterator[tuple[Rank, Shape]]:
        for rank, child in zip(self.ranks, self.children, strict=True):
            if isinstance(child, Entry):
                yield rank, child.shape
            else:
                yield from child.entries()

    def search(self, test: Test, after: Rank | None) -> Iterator[tuple[Rank, Shape]]:
        start = max(bisect_right(self.ranks, after) - 1, 0) if after else 0
        for rank, child in islice(zip(self.ranks, self.children, strict=True), start, None):
            if isinstance(child, Entry):
                if child.bounds and not (after and rank <= after) and test(rank, child.shape):
                    yield rank, child.shape
            elif child.bounds and any(test(rank, bound) for bound in child.bounds):
                yield from child.search(test, after)


class RankTree:
    def __init__(self) -> None:
        self._root = _Node([], [])

    def __len__(self) -> int:
        """In tasks."""
        return self._root.count

    def __iter__(self) -> Iterator[tuple[Rank, Shape]]:
        return self._root.entries()

    def search(self, test: Test, after: Rank | None = None) -> Iterator[tuple[Rank, Shape]]:
        """The marked entries that pass the test. The tree must not change meanwhile."""
        root = self._root
        if len(root.children) == 1 or any(test(root.ranks[0], bound) for bound in root.bounds):
            return root.search(test, after)
        return iter(())

    def before(self, rank: Rank) -> int:
        """How many tasks are ahead of an entry."""
        return sum(child.count for node, at in self._path(rank) for child in node.children[:at])

    def insert(self, rank: Rank, entry: Entry) -> None:
        """It is not marked yet."""
        *above, (node, _) = self._path(rank)
        at = bisect_left(node.ranks, rank)
        node.ranks.insert(at, rank)
        node.children.insert(at, entry)
        node.count += entry.count
        for parent, at in reversed(above):
            parent.count += entry.count
            if rank < parent.ranks[at]:
                parent.ranks[at] = rank
            if len(node.children) > _WIDTH:
                parent.children[at : at + 1] = halves = node.halves()
                parent.ranks.insert(at + 1, halves[1].ranks[0])
            node = parent
        if len(node.children) > _WIDTH:
            halves = node.halves()
            self._root = _Node([half.ranks[0] for half in halves], [*halves])

    def remove(self, rank: Rank, entry: Entry) -> None:
        """Nodes are not merged. One goes when it is empty."""
        path, is_empty = self._path(rank), True
        self._unmark(path, entry)
        for node, at in reversed(path):
            node.count -= entry.count
            if is_empty:
                del node.ranks[at]
                if node.children.pop(at).bounds:  # merged ones, which outlast their entries
                    node.tighten()
                is_empty = not node.children
        if is_empty:
            self._root.bounds = ()
        while len(only := self._root.children) == 1 and isinstance(only[0], _Node):
            self._root = only[0]

    def mark(self, rank: Rank, entry: Entry) -> None:
        entry.bounds = (entry.shape,)
        for node, _ in self._path(rank):
            node.bounds = _bounds_of(entry.bounds, node.bounds)

    def unmark(self, rank: Rank, entry: Entry) -> None:
        self._unmark(self._path(rank), entry)

    def _unmark(self, path: list[tuple[_Node, int]], entry: Entry) -> None:
        if not entry.bounds:
            return
        entry.bounds = ()
        for node, _ in reversed(path):
            if entry.shape in node.bounds:
                node.tighten()
                if entry.shape in node.bounds:  # its like is here too
                    return

    def _path(self, rank: Rank) -> list[tuple[_Node, int]]:
        """From the root down, each node with the position of the child that has this rank."""
        node, path = self._root, []
        while True:
            at = (bisect_right(node.ranks, rank) or 1) - 1
            path.append((node, at))
            if not node.children or isinstance(child := node.children[at], Entry):
                return path
            node = child


def _bounds_of(shapes: Iterable[Shape], bounds: tuple[Shape, ...] = ()) -> tuple[Shape, ...]:
    """`bounds`, widened to serve for these shapes too."""
    for shape in shapes:
        for bound in bounds:
            if is_within(bound, shape):
                break
        else:
            bounds = (*[bound for bound in bounds if not is_within(shape, bound)], shape)
            if len(bounds) > _MOST_BOUNDS:
                alike = sorted(bounds, key=lambda b: (b.gates, b.need.gpus, b.need[:2], b.span))
                bounds = (*map(common_part, alike[::2], alike[1::2]), alike[-1])
    return bounds
