"""Jobs that have been cleaned, and whose rows are yet to be deleted. Clients see none of them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable

from obit.queue.state.database import CannotStore
from obit.queue.state.store import Store
from obit.wire.loop import Loop, Timer

_ROWS_AT_ONCE = 2000
_PAUSE = 5.0  # after the disk had no room for a deletion


class Forgotten:
    def __init__(self, store: Store, loop: Loop, all_is_stored: Callable[[], bool]) -> None:
        self._store, self._loop, self._all_is_stored = store, loop, all_is_stored
        self._numbers: set[int] = set(store.get("forgotten", []))
        self.needed: Counter[int] = Counter()  # a job's rows stay while anything counts itself here
        self._next: Timer | None = None

    def __contains__(self, number: int) -> bool:
        return number in self._numbers

    def __bool__(self) -> bool:
        return bool(self._numbers)

    def add(self, numbers: Iterable[int]) -> list[int]:
        """Returns the list to be stored."""
        self._numbers.update(numbers)
        if self._next:
            self._next.cancel()
            self._next = None
        return sorted(self._numbers)

    def purge(self) -> None:
        """Delete some rows, in a transaction that may fail harmlessly, and the rest bit by bit."""
        if self._next or not self._numbers or not self._all_is_stored():
            return
        if not (going := [number for number in self._numbers if not self.needed[number]]):
            return
        try:
            with self._store.transaction():
                left = self._numbers.difference(self._store.delete(going, _ROWS_AT_ONCE))
                self._store.put("forgotten", sorted(left))
        except CannotStore:
            self._next = self._loop.call_later(_PAUSE, self._go_on)
        else:
            self._numbers = left
            self._next = self._loop.call_later(0, self._go_on) if left else None

    def _go_on(self) -> None:
        self._next = None
        self.purge()
