"""One non-blocking loop over descriptors and monotonic timers. It sleeps until it has work."""

from __future__ import annotations

import os
import select
import threading
from collections.abc import Callable
from heapq import heappop, heappush
from itertools import count
from time import monotonic
from typing import TypeVar

Callback = Callable[[], object]
T = TypeVar("T")

_LONGEST_SLEEP = 20 * 86400.0  # epoll counts milliseconds in an int
# The kernel lets a sleep overrun by 0.1% (0.5% when niced), so a long one is ended early.
_SLACK = 0.006


class Timer:
    __slots__ = ("callback", "when")

    def __init__(self, when: float, callback: Callback) -> None:
        self.when = when
        self.callback: Callback | None = callback

    def cancel(self) -> None:
        self.callback = None


class Loop:
    def __init__(self) -> None:
        self._epoll = select.epoll()
        self._readers: dict[int, Callback] = {}
        self._writers: dict[int, Callback] = {}
        self._timers: list[tuple[float, int, Timer]] = []  # a heap, by time and then by age
        self._ages = count()
        self._sweep_at = 64

    def add_reader(self, fd: int, callback: Callback, mask: int = select.EPOLLIN) -> None:
        self._epoll.register(fd, mask)
        self._readers[fd] = callback

    def remove_reader(self, fd: int) -> None:
        """Call it before closing the descriptor. It removes the writer too."""
        self._writers.pop(fd, None)
        if self._readers.pop(fd, None):
            self._epoll.unregister(fd)

    def set_writer(self, fd: int, callback: Callback | None) -> None:
        """For a descriptor that has a reader."""
        if callback:
            self._writers[fd] = callback
        elif not self._writers.pop(fd, None):
            return
        self._epoll.modify(fd, select.EPOLLIN | (select.EPOLLOUT if callback else 0))

    def call_at(self, when: float, callback: Callback) -> Timer:
        if len(self._timers) > self._sweep_at:
            self._timers = sorted([entry for entry in self._timers if entry[2].callback])
            self._sweep_at = 64 + 2 * len(self._timers)
        timer = Timer(when, callback)
        heappush(self._timers, (when, next(self._ages), timer))
        return timer

    def call_later(self, seconds: float, callback: Callback) -> Timer:
        return self.call_at(monotonic() + seconds, callback)

    def in_thread(self, work: Callable[[], T], then: Callable[[T | OSError], object]) -> None:
        """Do slow I/O off the loop. `then` is called on the loop, with the result or the error."""
        done, tell = os.pipe()
        outcome: list[T | OSError] = []

        def run() -> None:
            try:
                outcome.append(work())
            except OSError as error:
                outcome.append(error)
            finally:
                os.write(tell, b".")

        def finish() -> None:
            self.remove_reader(done)
            os.close(done)
            os.close(tell)
            then(outcome[0])

        self.add_reader(done, finish)
        try:
            threading.Thread(target=run, daemon=True).start()
        except RuntimeError:  # the user's limit on tasks has been reached
            run()

    def run_until(self, finished: Callable[[], object]) -> None:
        while not finished():
            for fd, ready in self._epoll.poll(self._sleep(), 64):
                if ready & select.EPOLLOUT and (writer := self._writers.get(fd)):
                    writer()
                if ready & ~select.EPOLLOUT and (reader := self._readers.get(fd)):
                    reader()
            now = monotonic()
            while self._timers and self._timers[0][0] <= now:
                if callback := heappop(self._timers)[2].callback:
                    callback()

    def _sleep(self) -> float:
        while self._timers and self._timers[0][2].callback is None:
            heappop(self._timers)
        if not self._timers:
            return -1
        wait = min(max(self._timers[0][0] - monotonic(), 0), _LONGEST_SLEEP)
        return wait * (1 - _SLACK) if wait > 0.5 else wait
