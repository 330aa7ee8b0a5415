"""Which step runs next, and when the job is over.

    WAITING --(all that it is after have succeeded)--> READY --(due, and a slot)--> RUNNING
                                                         ^                             |
                                                         |             (its leader ends; then its
                                                         |                  tree is empty)
                                                         |                             |
            a daemon's success, or a failure in budget   +-----------------------------+
            a success, or an ephemeral step's last failure          SUCCEEDED <--------+
            the last failure of its budget                          FAILED <-----------+
            obit stopped it                                         STOPPED <----------+

A failure is counted when the leader ends, but the slot is held, and no later step starts, until
the run's tree is empty. Ephemeral steps may never end, so they are not given every slot. Every
operation takes time in proportion to the steps that it affects.
"""

from collections.abc import Sequence
from heapq import heappop, heappush
from typing import Literal, NamedTuple

from obit.decide.retry import backed_off
from obit.model.reasons import Kind
from obit.model.spec import Step
from obit.model.status import Exit

StepState = Literal["waiting", "ready", "running", "succeeded", "failed", "stopped"]
Queue = list[tuple[float, int, "Progress"]]  # a heap, by when each is due and then by its index


class Outcome(NamedTuple):
    """`kind` is None for a success."""

    kind: Kind | None = None
    step: str | None = None  # the step that failed
    blocked: str | None = None  # one that could not run without it


class Progress:
    __slots__ = ("failures", "index", "next", "runs", "state", "step", "unmet", "verdict")

    def __init__(self, step: Step, index: int) -> None:
        self.step, self.index = step, index
        self.state: StepState = "waiting"
        self.verdict: StepState = "waiting"  # the state that it takes when its tree is empty
        self.runs = self.failures = 0
        self.unmet = len(set(step.after))
        self.next: list[Progress] = []


class Planner:
    """Plans the ordinary steps of a job, or its final ones. The graph must be valid."""

    def __init__(self, steps: Sequence[Step], max_concurrency: int, max_failures: int) -> None:
        self.steps = {step.name: Progress(step, index) for index, step in enumerate(steps)}
        self.outcome: Outcome | None = None
        self.running = 0
        self._slots = max_concurrency or len(steps)
        self._max_failures = max_failures
        self._failed: list[Progress] = []
        self._ready: Queue = []
        self._ready_ephemerals: Queue = []
        self._ephemeral_slots = self._slots - 1  # those that are not taken
        self._unfinished = 0  # steps that the job waits for and that are ready or running
        self.halted = False
        for progress in self.steps.values():
            for name in set(progress.step.after):
                self.steps[name].next.append(progress)
            if not progress.unmet:
                self._make_ready(progress, 0.0)
        self._conclude()

    @property
    def next_start(self) -> float | None:
        """When `due` will next have something, if nothing else happens."""
        queue = self._first_queue()
        return queue[0][0] if queue else None

    def due(self, now: float) -> Step | None:
        """A step to start now, which is then taken to be running."""
        queue = self._first_queue()
        if not queue or queue[0][0] > now:
            return None
        progress = heappop(queue)[2]
        progress.state = "running"
        progress.runs += 1
        self.running += 1
        self._ephemeral_slots -= progress.step.ephemeral
        return progress.step

    def halt(self) -> None:
        """The job is being stopped: nothing more starts."""
        self.halted = True

    def leader_ended(self, name: str, exit: Exit, *, stopped: bool, failed: bool) -> None:
        progress = self.steps[name]
        step = progress.step
        progress.failures += failed
        if not failed:
            progress.verdict = "stopped" if stopped else "ready" if step.daemon else "succeeded"
        elif progress.failures != step.max_failures and exit.is_among(step.retry_on):
            progress.verdict = "ready"
        else:
            progress.verdict = "failed"
            if not step.ephemeral:
                self._failed.append(progress)
                if len(self._failed) == self._max_failures:
                    self._end(Outcome(kind=Kind.TOO_MANY_FAILURES, step=name))

    def tree_emptied(self, name: str, now: float) -> None:
        progress = self.steps[name]
        step = progress.step
        self.running -= 1
        self._ephemeral_slots += step.ephemeral
        self._unfinished -= not step.ephemeral
        progress.state = progress.verdict
        if progress.state == "ready":
            delay = backed_off(step.min_duration, step.backoff, progress.failures - 1)
            self._make_ready(progress, now + delay)
        elif progress.state == "succeeded" or (progress.state == "failed" and step.ephemeral):
            for follower in progress.next:
                follower.unmet -= 1
                if not follower.unmet:
                    self._make_ready(follower, now)
        self._conclude()

    def _first_queue(self) -> Queue:
        """The queue whose step is next to start, or an empty one if no step may."""
        if self.halted or self.running >= self._slots:
            return []
        ready, ephemerals = self._ready, self._ready_ephemerals
        if ephemerals and self._ephemeral_slots and (not ready or ephemerals[0] < ready[0]):
            return ephemerals
        return ready

    def _make_ready(self, progress: Progress, when: float) -> None:
        progress.state = "ready"
        self._unfinished += not progress.step.ephemeral
        queue = self._ready_ephemerals if progress.step.ephemeral else self._ready
        heappush(queue, (when, progress.index, progress))

    def _conclude(self) -> None:
        if self._unfinished or self.halted:
            return
        for failed in self._failed:
            for follower in failed.next:
                if not follower.step.ephemeral:
                    names = {"step": failed.step.name, "blocked": follower.step.name}
                    self._end(Outcome(kind=Kind.DEPENDENCY_FAILED, **names))
        self._end(Outcome())

    def _end(self, outcome: Outcome) -> None:
        if not self.halted:
            self.outcome = outcome
            self.halted = True
