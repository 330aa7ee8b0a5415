"""Why a job ends, and the state in which each reason leaves it."""

from enum import StrEnum
from typing import Self


class Word(StrEnum):
    """A word of a stored format, to which a later release may add."""

    @classmethod
    def read(cls, word: str) -> Self:
        """The member for a stored word. An unknown word is kept, and equals no listed member."""
        try:
            return cls(word)
        except ValueError:
            unknown = str.__new__(cls, word)
            unknown._name_, unknown._value_ = word, word
            return unknown


class State(Word):
    QUEUED = "queued"
    HELD = "held"
    RUNNING = "running"
    STOPPING = "stopping"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    STOPPED = "stopped"
    LOST = "lost"

    @property
    def ended(self) -> bool:
        return self in (State.SUCCEEDED, State.FAILED, State.STOPPED, State.LOST)


class Source(Word):
    """Who ended the job, in the order in which a report lists reasons."""

    ENFORCER = "enforcer"
    SUPERVISOR = "supervisor"
    JOB = "job"


class Kind(Word):
    MEMORY_LIMIT = "memory-limit"
    DISK_LIMIT = "disk-limit"
    CPU_TIME_LIMIT = "cpu-time-limit"
    PROCESS_LIMIT = "process-limit"
    STOP_REQUESTED = "stop-requested"
    WALL_TIME_LIMIT = "wall-time-limit"
    STALLED = "stalled"
    POLICY = "policy"
    PREEMPTED = "preempted"
    START_TIMEOUT = "start-timeout"
    LAUNCH_FAILED = "launch-failed"
    LIMITS_FAILED = "limits-failed"
    TOO_MANY_FAILURES = "too-many-failures"
    DEPENDENCY_FAILED = "dependency-failed"
    RANK_FAILED = "rank-failed"
    LEFTOVERS = "leftovers"
    SUPERVISOR_LOST = "supervisor-lost"
    NODE_FAILED = "node-failed"
    EXITED = "exited"
    SIGNALLED = "signalled"

    @property
    def source(self) -> Source:
        if self in _ENFORCED:
            return Source.ENFORCER
        return Source.JOB if self in (Kind.EXITED, Kind.SIGNALLED) else Source.SUPERVISOR

    @property
    def state(self) -> State:
        """The state of a job that has this as its first reason, unless it exited 0."""
        if self in (Kind.SUPERVISOR_LOST, Kind.NODE_FAILED):
            return State.LOST
        return State.STOPPED if self in _STOPS else State.FAILED


_ENFORCED = {Kind.MEMORY_LIMIT, Kind.DISK_LIMIT, Kind.CPU_TIME_LIMIT, Kind.PROCESS_LIMIT}
_STOPS = _ENFORCED | {
    Kind.STOP_REQUESTED,
    Kind.WALL_TIME_LIMIT,
    Kind.STALLED,
    Kind.POLICY,
    Kind.PREEMPTED,
    Kind.START_TIMEOUT,
}
