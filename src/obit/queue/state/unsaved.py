"""What has changed since the last commit, and the transaction that stores it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from obit.queue.state.database import CannotStore
from obit.queue.state.jobs import JobEntry, Task
from obit.queue.state.store import Earlier, Store


class Unsaved:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.tasks: dict[Task, None] = {}
        self.jobs: set[JobEntry] = set()
        self.earlier: list[Earlier] = []
        self.meta: dict[str, object] = {}
        self._sharing: list[Callable[[], None]] = []

    def __bool__(self) -> bool:
        return bool(self.jobs or self.meta)

    @contextmanager
    def sharing_a_commit(self, write: Callable[[], None]) -> Iterator[None]:
        """`write` joins the block's first commit, or else has one of its own, which may raise."""
        self._sharing = [write]
        try:
            yield
        finally:
            unwritten, self._sharing = self._sharing, []
        if unwritten:
            with self._store.transaction():
                write()

    def save(self) -> None:
        """Raises CannotStore. It all stays here until `clear`."""
        if self._sharing:
            with suppress(CannotStore):  # there may be room for the rest alone
                self._write(*self._sharing)
                self._sharing = []
                return
        try:
            self._write()
        except CannotStore:
            if not self._store.database.make_room():
                raise
            self._write()

    def _write(self, *others: Callable[[], None]) -> None:
        with self._store.transaction():
            for write in others:
                write()
            self._store.save(self.jobs, self.tasks, self.earlier)
            for key, value in self.meta.items():
                self._store.put(key, value)

    def clear(self) -> None:
        self.tasks, self.jobs, self.earlier, self.meta = {}, set(), [], {}
