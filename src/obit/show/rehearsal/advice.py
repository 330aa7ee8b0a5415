"""What a rehearsal means for the job, what to change, and what it leaves open."""

from __future__ import annotations

import signal
from collections.abc import Callable, Iterator

from obit.decide import programs
from obit.decide.rehearse import Forecast
from obit.decide.stop import Hold
from obit.model.process import Process
from obit.model.signals import signal_name
from obit.model.stop import Rules
from obit.model.units import format_duration
from obit.show.names import name_processes

_OTHER_SIGNALS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGINT, signal.SIGHUP)
# These catch SIGTERM whether or not the program that they run has a handler.
_RUNTIMES = ("java", "node", "nodejs")


def _who(entries: list[Forecast]) -> str:
    return name_processes([entry.process for entry in entries])


class Advisor:
    """Turns the forecast for each process into sentences about the whole job."""

    def __init__(self, forecasts: dict[int, Forecast], rules: Rules) -> None:
        self._all, self._rules = forecasts, rules
        self._name, self._grace = signal_name(rules.signal), format_duration(rules.grace)
        self._savers = self._those(lambda e: e.response == "handles" and _does_the_work(e.process))
        self._traps = self._those(lambda e: e.response == "traps" and not only_seems_to_trap(e))
        self._deaf = self._those(lambda e: e.response == "ignores" and e.at is not None)
        # Slurm's srun has a fork of its own beneath it.
        sruns = self._those(lambda entry: entry.process.program == "srun")
        pids = {entry.process.pid for entry in sruns}
        self._sruns = [entry for entry in sruns if entry.process.ppid not in pids]

    def _those(self, test: Callable[[Forecast], object]) -> list[Forecast]:
        return list(filter(test, self._all.values()))

    def _ancestors(self, entry: Forecast) -> Iterator[int]:
        while parent := self._all.get(entry.process.ppid):
            yield (entry := parent).process.pid

    def verdict(self) -> str:
        if not self._all:
            return "no process is running at this moment"
        if self._rules.signal == signal.SIGKILL or not self._rules.grace:
            return "everything would be killed at once, with no chance to save"
        reached = [e for e in self._savers if e.at is not None or e.hold is not Hold.LEADER]
        if reached:
            deaf = f", but {_who(self._deaf)} would have to be killed" if self._deaf else ""
            return f"{_who(reached)} can save, with up to {self._grace} before SIGKILL{deaf}"
        if self._sruns:
            return f"the tasks of {_who(self._sruns)} would get {self._name} by way of Slurm"
        if self._traps:
            return f"only the trap of {_who(self._traps)} can save anything"
        if self._deaf:
            return f"nothing would be saved, and the stop would take all of the {self._grace}"
        return f"nothing handles {self._name}, so the job would die at once and save nothing"

    def advice(self) -> list[str]:
        if self._rules.signal == signal.SIGKILL or not self._rules.grace:
            return ["give it a --grace, and a --signal that can be handled"]
        return [*self._about_handlers(), *self._about_holds(), *self._about_scope()]

    def _about_handlers(self) -> Iterator[str]:
        if self._deaf:
            yield (
                f"{_who(self._deaf)} would ignore {self._name} until SIGKILL comes at"
                f" {self._grace}; add a handler, or try another --signal"
            )
        workers = self._those(lambda e: e.response == "dies" and _does_the_work(e.process))
        savers = {entry.process.pid for entry in self._savers}
        workers = [entry for entry in workers if savers.isdisjoint(self._ancestors(entry))]
        for number in _OTHER_SIGNALS:
            if able := [entry for entry in workers if _listens_for(entry.process, number)]:
                name = signal_name(number)
                yield (
                    f"{_who(able)} would die of {self._name}, but can handle {name};"
                    f" try --signal {name[3:]}"
                )
                return
        if workers:
            yield (
                f"{_who(workers)} would die of {self._name}; if there is work to save,"
                " add a handler that saves it and exits"
            )

    def _about_holds(self) -> Iterator[str]:
        kept = [e for e in self._savers if e.hold is Hold.ANCESTOR and e.at]
        if kept and (holder := kept[0].holder):
            left = format_duration(self._rules.grace - (kept[0].at or 0))
            yield (
                f"unless {holder} passes {self._name} on or ends, {_who(kept)} will have only"
                f" {left} to save; if it does neither, try --hold-back 0"
            )
        needed = self._those(
            lambda e: e.response == "dies" and e.hold is Hold.ANCESTOR and e.holder and e.at
        )
        savers = [entry.process for entry in self._savers]
        if needed := [entry for entry in needed if entry.holder in savers]:
            yield (
                f"{_who(needed)} would die at {format_duration(needed[0].at or 0)}; if"
                f" {needed[0].holder} needs longer than that to save, raise --hold-back"
            )

    def _about_scope(self) -> Iterator[str]:
        if self._rules.scope == "leader":
            if unreached := [e for e in self._savers if e.hold is Hold.LEADER]:
                yield (
                    f"{_who(unreached)} will get nothing while the leader lives, unless it passes"
                    f" {self._name} on; try --scope cascade"
                )
        elif self._rules.scope == "tree":
            savers = {entry.process.pid for entry in self._savers}
            needed = self._those(
                lambda e: e.response == "dies" and savers & {e.process.ppid, *e.process.writers}
            )
            if needed:
                yield f"{_who(needed)} would die before the saving is done; try --scope cascade"

    def unknowns(self) -> list[str]:
        found = []
        if handlers := self._savers or self._traps:
            found.append(
                f"whether {_who(handlers)} will save, and in how long;"
                " obit rehearse --stop-after D -- COMMAND measures that"
            )
        holders = {e.holder.pid for e in self._all.values() if e.holder and e.hold is Hold.ANCESTOR}
        if parents := self._those(lambda entry: entry.process.pid in holders):
            found.append(
                f"whether {_who(parents)} will pass the signal on; a child that is told late, and"
                " outlasts its parent or the hold-back, gets it twice"
            )
        if self._traps:
            found.append(
                f"whether the trap of {_who(self._traps)} ends with `exit`; if not, the script"
                " goes on, and only SIGKILL reaches its next command"
            )
        if self._sruns:
            found.append(
                f"whether the tasks of {_who(self._sruns)} handle {self._name}, since they are"
                " Slurm's children; obit rehearse --pid PID tells of each, on its node"
            )
        if runtimes := [entry for entry in self._savers if entry.process.program in _RUNTIMES]:
            found.append(f"whether {_who(runtimes)} has a handler besides its runtime's own")
        return [*found, "what the job will start, and which handlers it will set, before a stop"]


def only_seems_to_trap(entry: Forecast) -> bool:
    """A shell catches SIGINT whether or not its script has a trap."""
    interrupted = entry.response == "traps" and entry.signal == signal.SIGINT
    return interrupted and "trap" not in " ".join((entry.process.script, *entry.process.argv))


def _does_the_work(process: Process) -> bool:
    helps = programs.starts_work(process) or programs.is_filter(process)
    return not helps and programs.launcher_way(process, signal.SIGTERM, 0) is None


def _listens_for(process: Process, number: int) -> bool:
    # Python catches SIGINT in every program, only to raise KeyboardInterrupt.
    by_default = number == signal.SIGINT and process.program.startswith("python")
    seeming = by_default or programs.only_seems_to_handle(process, number)
    return process.handles(number) and not seeming
