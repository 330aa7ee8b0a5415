"""A job's line in the list, what may be done to it, and the filter that chooses it."""

from __future__ import annotations

import re
from dataclasses import dataclass

from obit.model.reasons import State
from obit.model.text import counted, printable
from obit.model.units import format_duration
from obit.show.jobs.row import JobRow, LatestLine
from obit.show.jobs.table import aside, explanation, in_order
from obit.show.jobs.titles import titles

MARKS = {
    State.QUEUED: "○",
    State.HELD: "◇",
    State.RUNNING: "●",
    State.STOPPING: "◐",
    State.SUCCEEDED: "✓",
    State.FAILED: "✗",
    State.STOPPED: "■",
    State.LOST: "?",
}
FILTER_HELP = "Name, state, id, queue:NAME or lr=0.1"
TITLE_WIDTH = 40
_LONGEST_NAME = 200


@dataclass(frozen=True)
class Action:
    name: str
    key: str
    label: str
    done: str
    warning: str = ""  # an action with one is confirmed first


STOP = Action(
    "stop",
    "s",
    "Stop",
    "stopping",
    "What is running gets the stop signal and its grace. What has not started never will.",
)
KILL = Action("kill", "s", "Kill", "killing", "It loses the rest of its grace, and gets SIGKILL.")
HOLD = Action("hold", "h", "Hold", "holding")
STOP_AND_HOLD = Action(
    "stop-and-hold",
    "h",
    "Stop and hold",
    "stopping and holding",
    "It is stopped with its grace, and starts again from the beginning when it is released.",
)
RELEASE = Action("release", "r", "Release", "releasing")
RERUN = Action("rerun", "R", "Rerun", "rerunning", "It starts again, as another attempt.")
RERUN_FAILED = Action(
    "rerun-failed",
    "R",
    "Rerun failed",
    "rerunning the failed tasks of",
    "Each that failed, was stopped or was lost starts again, as another attempt.",
)


@dataclass(frozen=True)
class ListedJob:
    """One line of the list: a job, a whole array, or one task of an array."""

    id: str
    name: str
    state: State
    queue: str
    time: str
    explanation: str
    tasks: int  # 0 unless it is a whole array
    progress: float | None  # through an array's tasks, or through a running job's time limit
    actions: tuple[Action, ...]
    counts: tuple[tuple[str, int], ...]  # of an array's tasks, by state
    aside: str  # what its explanation says besides those counts
    latest: LatestLine | None

    @classmethod
    def of(cls, row: JobRow, latest: LatestLine | None = None, title: str = "") -> ListedJob:
        state, counts = State.read(printable(row.state)), row.tasks
        tasks, wall, progress = sum(counts.values()), row.wall, None
        name = title or titles([row], TITLE_WIDTH)[0]
        if tasks and not state.ended:
            progress = sum(n for word, n in counts.items() if State.read(word).ended) / tasks
        elif state is State.RUNNING and row.time and wall is not None:
            progress = min(max(wall, 0) / row.time, 1)
        if tasks:
            time = counted(tasks, "task")
        else:
            time = "" if wall is None else format_duration(_steady(wall, state))
        return cls(
            id=row.id,
            name=printable(name[:_LONGEST_NAME]),
            state=state,
            queue=printable(row.queue),
            time=time,
            explanation=printable(explanation(row)),
            tasks=tasks,
            progress=progress,
            actions=_actions(set(counts or [state]), is_array=bool(tasks)),
            counts=tuple((printable(word), n) for word, n in in_order(counts)),
            aside=printable(aside(row)),
            latest=latest,
        )

    @property
    def mark(self) -> str:
        return MARKS.get(self.state, "·")

    @property
    def has_failed_tasks(self) -> bool:
        return any(state == State.FAILED for state, _ in self.counts)

    def question(self, action: Action) -> str:
        if action is RERUN_FAILED:
            return f"Rerun the tasks of job {self.id} ({self.name}) that did not succeed?"
        whole = f"the {counted(self.tasks, 'task')} of " if self.tasks else ""
        return f"{action.label} {whole}job {self.id} ({self.name})?"


def _steady(wall: float, state: State) -> float:
    """A clock that is being watched shows whole seconds."""
    return max(wall if state.ended else int(wall), 0)


def _actions(states: set[str], is_array: bool) -> tuple[Action, ...]:
    actions = []
    if states & {State.QUEUED, State.HELD, State.RUNNING}:
        actions.append(STOP)
    elif State.STOPPING in states:
        actions.append(KILL)
    if State.QUEUED in states:
        actions.append(HOLD)
    elif State.RUNNING in states:
        actions.append(STOP_AND_HOLD)
    if State.HELD in states:
        actions.append(RELEASE)
    if is_array and states & {State.FAILED, State.STOPPED, State.LOST}:
        actions.append(RERUN_FAILED)
    elif all(State.read(state).ended for state in states):
        actions.append(RERUN)
    return tuple(actions)


@dataclass(frozen=True)
class Choice:
    """The jobs that a filter chooses, as arguments of `Client.page`."""

    ids: list[str]
    states: list[str]
    queue: str | None
    name: str | None  # a shell pattern
    where: dict[str, list[str]]


def choice(text: str) -> Choice:
    """Reads a filter. A word that is no state, id or queue is sought in the name, in any case."""
    ids, states, parts, queue = [], [], [], None
    where = {}
    for word in text.split():
        if word.lower() in MARKS:
            states.append(word.lower())
        elif re.fullmatch(r"[0-9]{1,18}(\.[0-9]{1,18})?", word):
            ids.append(word)
        elif word.startswith("queue:"):
            queue = word.removeprefix("queue:") or None
        elif value := re.fullmatch(r"([\w.-]+)=(.+)", word):
            where[value[1]] = value[2].split(",")
        else:
            parts.append("".join(map(_either_case, word.removeprefix("name:"))))
    return Choice(ids, states, queue, f"*{'*'.join(parts)}*" if parts else None, where)


def _either_case(character: str) -> str:
    other = character.swapcase()
    if other != character and len(other) == 1:
        return f"[{character}{other}]"
    return "[[]" if character == "[" else character
