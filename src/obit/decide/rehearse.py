"""What a stop would do, found by playing `stop.Cascade` forward on a snapshot.

Nobody can know how long a handler takes, so here none ever finishes. A process ends only if it
would die of its signal, or is a filter whose input has ended. Each time is therefore the latest at
which the real stop would send that signal.
"""

from __future__ import annotations

import signal
from copy import copy
from dataclasses import dataclass, field
from typing import Literal

from obit.decide import programs
from obit.decide.stop import MOMENT, Cascade, Hold
from obit.model.process import Process, parents_first
from obit.model.stop import Rules

Table = dict[int, Process]
Response = Literal["handles", "traps", "cleans-up", "ignores", "dies"]


@dataclass
class Scene:
    """One tree, as a stop would find it."""

    table: Table
    leader: int | None = None
    step: str | None = None
    launches: dict[int, list[int]] = field(default_factory=dict)  # by the pid of `obit mpiexec`


@dataclass
class Forecast:
    process: Process
    signal: int
    response: Response
    at: float | None = None  # None: obit sends it nothing while what holds it lives
    hold: Hold | None = None
    holder: Process | None = None


def response_to(process: Process, number: int) -> Response:
    if number == signal.SIGKILL:
        return "dies"
    if process.ignores(number):
        return "ignores"
    if not process.handles(number):
        return "dies"
    if programs.catches_everything(process) and programs.only_seems_to_handle(process, number):
        return "cleans-up"
    return "traps" if programs.is_shell(process) else "handles"


def forecast(scene: Scene, rules: Rules) -> dict[int, Forecast]:
    """What a stop would do to each process, by pid, parents first."""
    play = _Play(scene, rules)
    if rules.signal == signal.SIGKILL:
        for entry in play.forecasts.values():
            entry.at = 0.0
        return play.forecasts
    for now in _moments(rules.grace, play.cascade.hold_back):
        while play.turn(now):
            pass
    return play.forecasts


def _moments(grace: float, hold_back: float) -> list[float]:
    """Every time at which a hold can lapse by itself."""
    starts = [start + wait for start in (0.0, hold_back) for wait in (0, MOMENT)]
    times = {t for s in starts for t in (s, s + MOMENT, s + 4 * MOMENT, (s + grace) / 2)}
    return sorted(now for now in {*times, grace * 0.9} if now < grace or not now)


class _Play:
    def __init__(self, scene: Scene, rules: Rules) -> None:
        self._rules, self._scene = rules, scene
        self._alive = {pid: copy(process) for pid, process in scene.table.items()}
        self._ledger: dict[tuple[int, int], int] = {}
        self.cascade = Cascade(rules, self._ledger, scene.leader)
        self._launches: dict[int, tuple[Cascade, float, set[int]]] = {}
        self.forecasts: dict[int, Forecast] = {}
        for process in parents_first(scene.table):
            number = self.cascade.signal_for(process)
            self.forecasts[process.pid] = Forecast(process, number, response_to(process, number))

    def turn(self, now: float) -> bool:
        """Play one round of the stop. Returns False once nothing more happens at this time."""
        plan = self.cascade.plan(self._alive, now)
        sends, held = plan.sends, plan.held
        for cascade, began, members in self._launches.values():
            part = cascade.plan({p: self._alive[p] for p in members & {*self._alive}}, now - began)
            held = {pid: hold for pid, hold in held.items() if pid not in members} | part.held
            sends = sends + part.sends
        for process, number in sends:
            self._ledger[process.identity] = number
            entry = self.forecasts[process.pid]
            entry.at = now
            if not now:
                entry.hold = entry.holder = None
            if process.pid in self._scene.launches:
                self._stop_launch(process.pid, now)
        for pid, (hold, holder) in held.items():
            entry = self.forecasts[pid]
            if not now or entry.hold is None:
                entry.hold, entry.holder = hold, self._scene.table[holder]
        ended = [] if sends else [pid for pid in self._alive if self._ends(pid, held.get(pid))]
        for pid in ended:
            del self._alive[pid]
        return bool(sends or ended)

    def _stop_launch(self, launcher: int, now: float) -> None:
        """The keeper itself stops the ranks of obit's own launcher."""
        members = set(self._scene.launches[launcher])
        for process in parents_first(self._alive):
            if process.ppid in members:
                members.add(process.pid)
        scope = "tree" if self._rules.scope == "tree" else "cascade"
        rules = self._rules.replace(grace=self._rules.grace - now, scope=scope)
        self._launches[launcher] = Cascade(rules, self._ledger), now, members

    def _ends(self, pid: int, hold: tuple[Hold, int] | None) -> bool:
        entry, process = self.forecasts[pid], self._alive[pid]
        if entry.at is not None or (hold and hold[0] is Hold.LAUNCHER):
            return entry.response in ("dies", "cleans-up")
        return hold == (Hold.DRAINING, pid) and programs.is_filter(process)
