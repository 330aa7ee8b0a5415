"""The tasks that wait for a time of day: for their --begin, or for the end of a retry's delay."""

from __future__ import annotations

import heapq
import time
from collections.abc import Callable

from obit.queue.state.jobs import Task
from obit.wire.loop import Loop, Timer

# The loop's timers do not follow a clock that is set, nor count the time of a suspended machine.
_LOOK_AT_THE_CLOCK = 2.0


class Timetable:
    def __init__(self, loop: Loop, on_due: Callable[[list[Task]], None]) -> None:
        self._loop, self._on_due = loop, on_due
        self._times: dict[Task, float] = {}
        self._tasks: dict[float, dict[Task, None]] = {}  # by time, which an array's tasks share
        self._heap: list[float] = []
        self._timer: Timer | None = None

    def add(self, task: Task, when: float) -> None:
        """`when` is a Unix time."""
        self.discard(task)
        is_new = when not in self._tasks
        self._times[task], self._tasks.setdefault(when, {})[task] = when, None
        if is_new:
            heapq.heappush(self._heap, when)
            if self._heap[0] == when:
                self._set_timer()

    def discard(self, task: Task) -> None:
        if (when := self._times.pop(task, None)) is not None:
            del self._tasks[when][task]
            if not self._tasks[when]:
                del self._tasks[when]

    def _set_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        while self._heap and self._heap[0] not in self._tasks:
            heapq.heappop(self._heap)
        if self._heap:
            delay = min(self._heap[0] - time.time(), _LOOK_AT_THE_CLOCK)
            self._timer = self._loop.call_later(delay, self._ring)

    def _ring(self) -> None:
        due: list[Task] = []
        while self._heap and self._heap[0] <= time.time():
            due += self._tasks.pop(heapq.heappop(self._heap), ())
        for task in due:
            del self._times[task]
        self._set_timer()
        if due:
            self._on_due(due)
