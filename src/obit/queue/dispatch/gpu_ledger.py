"""Whose each process on a GPU is, and what follows from that: peaks, idleness, and busy cards.

A process is a job's if it descends from the job's keeper. One that /proc does not show has just
ended, or has a pid of the host while obit is in a container. It stays whose it was; if it is new,
it is taken for that of the jobs that have had its card since the last reading.
"""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from math import inf
from typing import NamedTuple

from obit.linux import procfs
from obit.linux.login import user_name
from obit.queue.nvidia_smi import Context, Reading

LINGER = 15.0  # how long the driver may take to free an ended job's memory
_NOISE = 0.02  # a card is no busier than this for showing a desktop
_FIXTURES_MOST = 1 << 30
# These keep a context for as long as they run, of up to about 600 MiB, and compute nothing.
_FIXTURES = (
    *("nvidia-cuda-mps-server", "Xorg", "Xwayland", "gnome-shell", "gnome-remote-desktop-daemon"),
    *("kwin_wayland", "kwin_x11", "plasmashell", "nxnode.bin", "dcvagent", "rustdesk", "sunshine"),
)


class Holding(NamedTuple):
    """A running attempt that has GPUs."""

    key: str  # names the attempt
    gpus: tuple[int, ...]
    keeper: int | None  # its pid, once that is known


class Ledger:
    def __init__(self, peaks: dict[str, int]) -> None:
        self.peaks = peaks  # the most memory that each running attempt has had, on all its GPUs
        self.users: tuple[tuple[int, str], ...] = ()  # the busy GPUs, with whose process is there
        self.leaving: frozenset[int] = frozenset()  # those that an ended job's process is still on
        self._ended: dict[str, tuple[tuple[int, ...], float]] = {}  # its GPUs, and when
        self._owners: dict[int, tuple[int | None, frozenset[str]]] = {}  # by pid, with its start
        self._idle_since: dict[tuple[str, int], float] = {}
        self._began = self._read = -inf  # the times of the last reading

    def release(self, key: str, gpus: tuple[int, ...], now: float) -> None:
        self._ended = {k: end for k, end in self._ended.items() if now - end[1] < LINGER}
        self._ended[key] = gpus, now
        self.peaks.pop(key, None)

    @property
    def uncleared(self) -> frozenset[int]:
        """The GPUs that an ended job is still on, or may be, since no reading has followed."""
        unread = {gpu for had, when in self._ended.values() if when >= self._began for gpu in had}
        return self.leaving | unread

    def idle(self, key: str, gpu: int) -> float:
        """For how many seconds the readings have shown the attempt making no use of the GPU."""
        return self._read - self._idle_since.get((key, gpu), self._read)

    def enter(
        self,
        reading: Reading,
        holdings: Sequence[Holding],
        began: float,
        now: float,
        tolerated: float,
    ) -> None:
        """Others may have `tolerated` bytes on a GPU before it is busy."""
        owners = {each.pid: self._owners_of(each, holdings) for each in reading.contexts}
        memory, present, leaving = Counter[str](), set[tuple[str, int]](), set[int]()
        strangers: defaultdict[int, list[Context]] = defaultdict(list)
        for context in reading.contexts:
            keys, there = owners[context.pid][1], set(context.devices)
            holders = [each for each in holdings if each.key in keys and there & set(each.gpus)]
            if any(now - self._ended[key][1] < LINGER for key in keys & self._ended.keys()):
                leaving |= there
            elif holders:
                present |= {(each.key, gpu) for each in holders for gpu in there}
                if len(holders) == 1 and context.memory is not None:
                    memory[holders[0].key] += context.memory
            elif not _is_fixture(context):
                for gpu in there:
                    strangers[gpu].append(context)
        users = {
            (gpu, _user_of(context.pid))
            for gpu, contexts in strangers.items()
            if sum(inf if each.memory is None else each.memory for each in contexts) > tolerated
            for context in contexts
        }
        self.users, self.leaving, self._owners = tuple(sorted(users)), frozenset(leaving), owners
        self.peaks = {
            key: peak
            for key, _, _ in holdings
            if (peak := max(memory[key], self.peaks.get(key, 0)))
        }
        # A stranger may be doing the holder's work, as a container that Docker's daemon started.
        present |= {(each.key, gpu) for each in holdings for gpu, _ in users}
        self._idle_since = {
            (key, gpu): self._idle_since.get((key, gpu), now)
            for key, gpus, _ in holdings
            for gpu in gpus
            if (device := reading.devices.get(gpu))
            and ((key, gpu) not in present or (device.busy is not None and device.busy <= _NOISE))
        }
        self._began, self._read = began, now

    def _owners_of(
        self, context: Context, holdings: Sequence[Holding]
    ) -> tuple[int | None, frozenset[str]]:
        """The process's start, and the attempts whose it may be."""
        known = self._owners.get(context.pid)
        if process := procfs.read(context.pid):
            line = procfs.ancestors(context.pid)
            keys = frozenset(each.key for each in holdings if each.keeper in line)
            # It is still the job's when its keeper has died, and another process has adopted it.
            is_known = known is not None and known[0] == process.start
            return known if known and is_known and not keys else (process.start, keys)
        had = {key: gpus for key, (gpus, when) in self._ended.items() if when >= self._began}
        had |= {each.key: each.gpus for each in holdings}
        return known or (None, frozenset(key for key in had if {*had[key]} & {*context.devices}))


def _is_fixture(context: Context) -> bool:
    name = os.path.basename(context.program.partition(" ")[0])
    return name in _FIXTURES and (context.memory or 0) <= _FIXTURES_MOST


def _user_of(pid: int) -> str:
    try:
        return user_name(os.stat(procfs.folder(pid)).st_uid)
    except OSError:  # it has ended, or is hidden
        return "someone"
