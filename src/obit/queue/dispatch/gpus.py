"""Which GPUs there are and who is on them, kept up to date by `nvidia-smi` in a thread.

A look is taken before a GPU is handed out, every few seconds while a job holds one, and when a
client asks for the queue's status. After one that failed, nothing is known to be free.
"""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from math import inf

from obit.model.report import Report
from obit.queue.dispatch.gpu_ledger import Holding, Ledger
from obit.queue.nvidia_smi import NvidiaSmi, Reading
from obit.queue.state.jobs import Task
from obit.wire.loop import Loop, Timer

_PATIENCE = 20.0  # without nvidia-persistenced, each run wakes every card
_FIRST_PATIENCE = 0.8  # all that the daemon ever waits itself
_FRESH = 1.0
_WHILE_LEAVING = 0.25
_LONGEST_PAUSE = 5.0
_LONGEST_RETRY = 60.0
_SILENT = "nvidia-smi has given no answer yet"

log = logging.getLogger(__name__)


def _key(task: Task) -> str:
    return f"{task.id}/{task.attempt}"


def _uuids(reading: Reading) -> dict[int, str]:
    return {number: device.uuid for number, device in reading.devices.items()}


class Gpus:
    def __init__(self, loop: Loop, on_news: Callable[[], None], peaks: dict[str, int]) -> None:
        """`on_news` is called after each look. `peaks` are the last daemon's."""
        self._loop, self._smi, self._ledger = loop, NvidiaSmi(_PATIENCE), Ledger(peaks)
        self._on_news = on_news
        self.holders: Callable[[], Mapping[Task, int | None]] = dict  # with their keepers' pids
        self.tolerated: float = 0  # how much memory others may have on a GPU that counts as free
        self.seen: Reading | None = None  # by the last look that succeeded
        self.problem: str | None = None  # why what is on the GPUs is unknown
        self.renamed = False  # the last look found other UUIDs than the one before
        self.looks = 0  # how many have been finished
        self._finished, self._pause = -inf, _FRESH
        self._took = 0.0  # by the last look that succeeded
        self._overdue: Timer | None = None  # is there during a look
        self._timer: Timer | None = None  # for the next
        self._waiting: list[Callable[[], None]] = []

    def present(self, configured: tuple[int, ...] | None = None) -> tuple[int, ...]:
        """The numbers of all GPUs, or of those in config.toml, with a split card's instances.

        The first call waits a moment for the first look.
        """
        if self._smi.program and configured != () and not (self.looks or self._overdue):
            self._look_at_once()
        if self.seen is None:
            return configured or ()
        cards, devices = self.seen.cards, self.seen.devices
        if configured is None:
            return tuple(devices)
        found = {number for number, device in devices.items() if device.card in configured}
        return tuple(sorted(found.union(number for number in configured if number not in cards)))

    @property
    def uncounted(self) -> bool:
        """True if there is an nvidia-smi that has yet to say which GPUs there are."""
        return self.seen is None and self.problem is not None

    @property
    def unknown(self) -> bool:
        """True if no GPU may be handed out until nvidia-smi answers."""
        return self.problem is not None and self.tolerated < inf

    @property
    def users(self) -> tuple[tuple[int, str], ...]:
        """Each GPU that is busy with a process of no job that holds it, and that process's user."""
        return self._ledger.users

    @property
    def taken(self) -> frozenset[int]:
        return frozenset(gpu for gpu, _ in self.users)

    @property
    def leaving(self) -> frozenset[int]:
        """The GPUs on which an ended job still has a process."""
        return self._ledger.leaving

    @property
    def peaks(self) -> dict[str, int]:
        return self._ledger.peaks

    def ready(self, gpus: Collection[int]) -> bool:
        """Whether a look is recent enough to hand these out by, and found no ended job on them."""
        if self._smi.program is None or self.tolerated == inf:
            return True
        fresh = time.monotonic() - self._finished < _FRESH
        return fresh and not self.problem and self.are_left(gpus)

    def are_left(self, gpus: Collection[int]) -> bool:
        """False while a look may yet show an ended job's processes on one of these."""
        cannot_tell = self._smi.program is None or self.problem is not None
        return cannot_tell or self.tolerated == inf or self._ledger.uncleared.isdisjoint(gpus)

    @property
    def recent(self) -> bool:
        """Whether a look has ended in the last few seconds."""
        return time.monotonic() - self._finished < 2 * _LONGEST_PAUSE

    def names(self, gpus: Iterable[int]) -> str:
        """For a job's variables. CUDA knows a MIG instance only by its UUID."""
        devices = self.seen.devices if self.seen else {}
        return ",".join(
            devices[gpu].uuid if gpu in devices and devices[gpu].is_instance else str(gpu)
            for gpu in gpus
        )

    def idle(self, task: Task, gpu: int) -> float:
        """For how many seconds a running task has left one of its GPUs unused."""
        return 0 if self.problem else self._ledger.idle(_key(task), gpu)

    def in_report(self, task: Task, report: Report) -> Report:
        """The attempt's report, with its GPUs and the most memory that it had on them."""
        if not task.gpus:
            return report
        devices = self.seen.devices if self.seen else {}
        uuids = [devices[gpu].uuid for gpu in task.gpus if gpu in devices]
        return report.replace(
            devices=task.gpus,
            device_uuids=uuids if len(uuids) == len(task.gpus) else (),
            usage=report.usage.replace(peak_gpu_memory=self.peaks.get(_key(task))),
        )

    def watch(self) -> None:
        """A task has been given GPUs. The looks begin close together, for a short one's sake."""
        self._pause = _FRESH
        self._look_in(_FRESH)

    def release(self, task: Task) -> None:
        if task.gpus:
            self._ledger.release(_key(task), task.gpus, time.monotonic())
            self._look_in(0)

    def refresh(self, then: Callable[[], None]) -> None:
        """For a client: call `then` once what is known is recent, or nvidia-smi has proved slow."""
        age = time.monotonic() - self._finished
        if not (self.looks and self._smi.program) or age < 2 * _FRESH:
            then()
            return
        self.look()
        if self.problem or self.recent or self._took > _FIRST_PATIENCE:
            then()
        else:
            self._waiting.append(then)

    def look(self) -> None:
        """Bring all up to date, and then call `on_news`."""
        if self.leaving and time.monotonic() - self._finished < _WHILE_LEAVING:
            self._look_in(_WHILE_LEAVING)
        else:
            self._begin(self._read)

    def _read(self) -> Reading:
        return self._smi.read() if self._smi.program else Reading({}, {}, ())

    def _begin(self, read: Callable[[], Reading]) -> None:
        if not self._overdue:
            patience = max(_FIRST_PATIENCE, 3 * self._took)
            self._overdue = self._loop.call_later(patience, self._give_up_waiting)
            self._loop.in_thread(read, partial(self._looked, time.monotonic()))

    def _give_up_waiting(self) -> None:
        """The look goes on, but nothing else waits for it."""
        self.problem = self.problem or _SILENT
        self._tell()

    def _tell(self) -> None:
        self._on_news()
        self.renamed = False
        while self._waiting:
            self._waiting.pop()()

    def _look_at_once(self) -> None:
        readings: list[Reading] = []
        over = threading.Event()

        def read() -> Reading:
            try:
                readings.append(self._read())
            finally:
                over.set()
            return readings[0]

        self._begin(read)
        over.wait(_FIRST_PATIENCE)
        if readings:
            self.seen = readings[0]
        else:
            self.problem = _SILENT

    def _look_in(self, seconds: float) -> None:
        def ring() -> None:
            self._timer = None
            self.look()

        when = time.monotonic() + seconds
        if self._smi.program and (self._timer is None or when < self._timer.when):
            if self._timer:
                self._timer.cancel()
            self._timer = self._loop.call_at(when, ring)

    def _looked(self, began: float, reading: Reading | OSError) -> None:
        if self._overdue:
            self._overdue.cancel()
        self._overdue, self._finished = None, time.monotonic()
        self.looks += 1
        holdings = self._holdings()
        if isinstance(reading, OSError):
            if str(reading) != self.problem:
                log.warning("%s", reading)
            self.problem = str(reading)
        else:
            self.renamed = self.seen is None or _uuids(self.seen) != _uuids(reading)
            self.seen, self.problem, self._took = reading, None, self._finished - began
            self._ledger.enter(reading, holdings, began, self._finished, self.tolerated)
        if self._ledger.uncleared and not self.problem:
            self._look_in(_WHILE_LEAVING * bool(self.leaving))
        elif holdings or self.problem:
            self._look_in(self._pause)
            self._pause = min(1.5 * self._pause, _LONGEST_PAUSE if holdings else _LONGEST_RETRY)
        else:
            self._pause = _FRESH
        self._tell()

    def _holdings(self) -> Sequence[Holding]:
        return [Holding(_key(task), task.gpus, keeper) for task, keeper in self.holders().items()]
