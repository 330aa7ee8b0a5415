"""Why a job ends. One row of `Kind` says all that obit knows about a reason."""

from typing import NamedTuple

from obit.model.fields import Word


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
        return self in _ENDED


_ENDED = frozenset((State.SUCCEEDED, State.FAILED, State.STOPPED, State.LOST))


class Source(Word):
    """Who ended the job, in the order in which a report lists reasons."""

    ENFORCER = "enforcer"
    SUPERVISOR = "supervisor"
    JOB = "job"


class Meaning(NamedTuple):
    """The defaults also stand for a reason that only a later release knows."""

    state: State = State.FAILED  # of a job that has this as its first reason, unless it exited 0
    source: Source = Source.SUPERVISOR
    limits: tuple[str, ...] = ()  # the options that --retry-raise multiplies after it
    retried: bool = True  # False if trying again cannot mend it, so only --retry-on retries it
    continues: bool = False  # the job only lost its time, room or machine, so --continues applies
    node_went_down: bool = False  # a --preemptible job goes on after it, as after preemption
    user_may_give: bool = False  # in a request to the queue to stop a job
    client_may_give: bool = False  # in a request to a keeper, which takes a user's too
    advice: str = ""


_MEANINGS: dict[str, Meaning] = {}


def _kind(word: str, meaning: Meaning) -> str:
    _MEANINGS[word] = meaning
    return word


_STOPPED, _LOST, _ENFORCER = State.STOPPED, State.LOST, Source.ENFORCER


class Kind(Word):
    # fmt: off
    MEMORY_LIMIT = _kind("memory-limit", Meaning(
        _STOPPED, _ENFORCER, ("memory", "soft_memory", "request_memory"), client_may_give=True,
        advice="raise --memory, or set --soft-memory below it to stop with a grace first"))
    DISK_LIMIT = _kind("disk-limit", Meaning(
        _STOPPED, _ENFORCER, ("disk",),
        advice="--disk counts all that is written to the folder, by anyone"))
    CPU_TIME_LIMIT = _kind("cpu-time-limit", Meaning(
        _STOPPED, _ENFORCER, ("cpu_time",), advice="to give it longer, raise --cpu-time"))
    PROCESS_LIMIT = _kind("process-limit", Meaning(
        _STOPPED, _ENFORCER, ("processes",), advice="to allow more, raise --processes"))
    STOP_REQUESTED = _kind("stop-requested", Meaning(_STOPPED, user_may_give=True))
    WALL_TIME_LIMIT = _kind("wall-time-limit", Meaning(
        _STOPPED, limits=("time",), continues=True, user_may_give=True,
        advice="to give it longer, raise --time"))
    STALLED = _kind("stalled", Meaning(
        _STOPPED, limits=("idle_timeout",),
        advice="if it only buffers its output, try PYTHONUNBUFFERED=1 or stdbuf -oL;"
        " --before-stop can show where it hung"))
    POLICY = _kind("policy", Meaning(_STOPPED, user_may_give=True))
    PREEMPTED = _kind("preempted", Meaning(_STOPPED, continues=True, user_may_give=True))
    NODE_SHUTDOWN = _kind("node-shutdown", Meaning(
        _STOPPED, continues=True, node_went_down=True, client_may_give=True,
        advice="a queued job with --continues N or --preemptible goes on after the boot"))
    START_TIMEOUT = _kind("start-timeout", Meaning(
        _STOPPED, limits=("start_timeout",),
        advice="the job must send READY=1 to $NOTIFY_SOCKET; see sd_notify(3)"))
    LAUNCH_FAILED = _kind("launch-failed", Meaning(retried=False))
    LIMITS_FAILED = _kind("limits-failed", Meaning(retried=False))
    TOO_MANY_FAILURES = _kind("too-many-failures", Meaning())
    DEPENDENCY_FAILED = _kind("dependency-failed", Meaning())
    RANK_FAILED = _kind("rank-failed", Meaning(client_may_give=True))
    PROCESS_CRASHED = _kind("process-crashed", Meaning())
    LEFTOVERS = _kind("leftovers", Meaning(
        advice="end the script with `wait`, or use --leftovers wait"))
    SUPERVISOR_LOST = _kind("supervisor-lost", Meaning(_LOST))
    NODE_FAILED = _kind("node-failed", Meaning(
        _LOST, continues=True, node_went_down=True, client_may_give=True))
    EXITED = _kind("exited", Meaning(source=Source.JOB))
    SIGNALLED = _kind("signalled", Meaning(source=Source.JOB))
    # fmt: on

    @property
    def meaning(self) -> Meaning:
        return _MEANINGS.get(self) or Meaning()

    @property
    def source(self) -> Source:
        return self.meaning.source

    @property
    def state(self) -> State:
        """The state of a job that has this as its first reason, unless it exited 0."""
        return self.meaning.state


UNFINISHED = tuple(state for state in State if not state.ended)
