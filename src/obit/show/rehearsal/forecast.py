"""A rehearsal, in words and as JSON."""

from __future__ import annotations

import os
from collections.abc import Iterator
from itertools import groupby

from rich.cells import cell_len

from obit.api.rehearsal import Subject
from obit.decide.rehearse import Forecast, forecast
from obit.decide.stop import Hold
from obit.model.record import Data
from obit.model.signals import signal_name
from obit.model.text import printable, storable
from obit.model.units import format_duration
from obit.show.rehearsal.advice import Advisor, only_seems_to_trap
from obit.show.screen import wrapped
from obit.show.timeline.as_text import fit

_WIDEST_NAME = 34
_SMALLEST_GROUP = 4
_DEEPEST = 8
_RESPONSES = {
    "handles": "handles it",
    "traps": "runs its trap",
    "cleans-up": "runs its EXIT trap",
    "ignores": "ignores it",
    "dies": "dies of it",
}
_WAITS = {
    Hold.ANCESTOR: "when {holder} ends",
    Hold.LEADER: "when {holder} ends",
    Hold.LAUNCHER: "from {holder}, not from obit",
    Hold.CHILDREN: "after its children end",
    Hold.PIPE: "only if it outlasts its input",
    Hold.DRAINING: "only if it outlasts its input",
}


class Rehearsal:
    def __init__(self, subject: Subject) -> None:
        self._subject, self._rules = subject, subject.rules
        self._steps = [(scene.step, forecast(scene, subject.rules)) for scene in subject.scenes]
        self._all = {pid: entry for _, part in self._steps for pid, entry in part.items()}
        self._advisor = Advisor(self._all, subject.rules)

    def to_data(self) -> Data:
        rules = self._rules
        return {
            "format": 1,
            "id": self._subject.job,
            "grace": rules.grace,
            "signal": signal_name(rules.signal),
            "scope": rules.scope,
            "processes": [_data(e, step) for step, part in self._steps for e in part.values()],
            "verdict": storable(self._advisor.verdict()),
            "advice": list(map(storable, self._advisor.advice())),
            "unknown": list(map(storable, self._advisor.unknowns())),
        }

    def heading(self) -> str:
        rules = self._rules
        return printable(
            f"A stop of {self._subject.title} with {signal_name(rules.signal)}, a grace of"
            f" {format_duration(rules.grace)} and the scope {rules.scope}"
        )

    def tree(self) -> list[str]:
        rows = [("PROCESS", "PID", "GETS", "AND THEN")]
        for step, part in self._steps:
            rows += [(f"step {step}", "", "", "")] if len(self._steps) > 1 else []
            rows += _rows(part)
        rows = [(printable(name), pid, printable(gets), then) for name, pid, gets, then in rows]
        widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
        widths[0] = min(widths[0], _WIDEST_NAME)
        return ["  ".join(map(fit, row, widths)).rstrip() for row in rows]

    def sections(self) -> dict[str, list[str]]:
        return {
            "": self.tree() if self._all else [],
            "Outlook": wrapped([self._advisor.verdict()]),
            "What to change": wrapped(self._advisor.advice()),
            "What a rehearsal cannot know": wrapped(self._advisor.unknowns()),
        }


def _data(entry: Forecast, step: str | None) -> Data:
    process = entry.process
    return {
        "pid": process.pid,
        "ppid": process.ppid,
        "step": step and storable(step),
        "command": storable(process.command),
        "argv": list(map(storable, process.argv)),
        "signal": signal_name(entry.signal),
        "at": entry.at,
        "response": entry.response,
        "hold": entry.hold,
        "held_by": entry.holder and entry.holder.pid,
    }


def _rows(part: dict[int, Forecast]) -> Iterator[tuple[str, str, str, str]]:
    """Siblings that are alike and childless share a row."""
    children: dict[int | None, list[Forecast]] = {}
    for entry in part.values():
        parent = entry.process.ppid
        children.setdefault(parent if parent in part else None, []).append(entry)

    def row_key(entry: Forecast) -> object:
        if entry.process.pid in children:
            return entry.process.pid
        return entry.process.command, _gets(entry), entry.response

    def beneath(parent: int | None, stem: str) -> list[tuple[list[Forecast], str, str]]:
        groups: list[list[Forecast]] = []
        for _, same in groupby(children.get(parent, ()), row_key):
            alike = list(same)
            groups += [alike] if len(alike) >= _SMALLEST_GROUP else [[entry] for entry in alike]
        if parent is None:
            return [(group, "", "") for group in groups]
        stem = stem[-2 * _DEEPEST :]
        forks = [("├ ", "│ ")] * (len(groups) - 1) + [("└ ", "  ")]
        return [(g, stem + fork, stem + on) for g, (fork, on) in zip(groups, forks, strict=False)]

    stack = beneath(None, "")[::-1]
    while stack:
        (entry, *others), branch, stem = stack.pop()
        process = entry.process
        name = " ".join(map(_short, process.argv)).strip()
        if not name.startswith(process.command):  # as the timeline and the advice call it
            name = f"{process.command}: {name}" if name else process.command
        if others:
            name = f"{len(others) + 1} x {process.command}"
        pid = f"{process.pid}{'...' * bool(others)}"
        yield branch + name, pid, _gets(entry), _then(entry)
        stack += beneath(process.pid, stem)[::-1]


def _short(word: str) -> str:
    return os.path.basename(word) or word if word.startswith("/") and " " not in word else word


def _then(entry: Forecast) -> str:
    return "catches it" if only_seems_to_trap(entry) else _RESPONSES[entry.response]


def _gets(entry: Forecast) -> str:
    name = signal_name(entry.signal)
    if entry.hold is None or entry.holder is None:
        return f"{name} at once"
    if entry.hold is Hold.SHELL:
        return f"{name} at {format_duration(entry.at or 0)}, if in the foreground"
    words = _WAITS[entry.hold].format(holder=entry.holder.command)
    return f"{name} {words}" + (f", by {format_duration(entry.at)}" if entry.at else "")
