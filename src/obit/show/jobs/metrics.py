"""The queue in Prometheus's text format, version 0.0.4."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator, Mapping

from obit.model.reasons import Kind, State
from obit.model.text import storable
from obit.queue.client import Client
from obit.queue.history import History
from obit.queue.replies import Status
from obit.queue.unresponsive import NoAnswer, tell

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_UNITS = {"cpus": ("cpus", "CPUs"), "memory": ("memory_bytes", "Memory"), "gpus": ("gpus", "GPUs")}


def prometheus_text(client: Client) -> str:
    """It starts no daemon. Every metric is a gauge, since `obit clean` lowers the counts."""
    try:
        status = client.status()
    except NoAnswer as error:
        tell(str(error))
        status = None
    lines = [*_gauge("up", "Whether the queue's daemon answers.", {"": status is not None})]
    lines += _of_jobs(History(client.home))
    lines += _of_daemon(Status.from_data(status)) if status else ()
    return "".join(line + "\n" for line in lines)


def _of_jobs(history: History) -> Iterator[str]:
    states = Counter({_labels(state=state): 0 for state in State})
    # A series that appears with its first job would hide that job from delta().
    usual = [(State.SUCCEEDED, Kind.EXITED), *((kind.state, kind) for kind in Kind)]
    endings = Counter({_labels(state=state, reason=kind): 0 for state, kind in usual})
    for state, reason, count in history.counts():
        states[_labels(state=state)] += count
        if State.read(state).ended:
            endings[_labels(state=state, reason=reason or "unknown")] += count
    yield from _gauge("jobs", "Jobs by state. Each task of an array counts as one.", states)
    yield from _gauge("endings", "Ended jobs by state and reason.", endings)
    killed = history.escalations()
    yield from _gauge("escalations", "Stopped or failed jobs whose grace ran out.", {"": killed})
    oldest = history.longest_queued()
    age = round(max(time.time() - oldest, 0), 3) if oldest else 0
    yield from _gauge("oldest_queued_seconds", "The age of the oldest queued job.", {"": age})


def _of_daemon(status: Status) -> Iterator[str]:
    yield from _gauge("info", "The daemon's version.", {_labels(version=status.version): 1})
    for key, (unit, noun) in _UNITS.items():
        has, held = getattr(status.capacity, key), getattr(status.reserved, key)
        yield from _gauge(f"capacity_{unit}", f"{noun} that the queue has.", {"": has})
        yield from _gauge(f"reserved_{unit}", f"{noun} that running jobs hold.", {"": held})
    paused = {
        _labels(queue=name): status.paused or name in status.paused_queues for name in status.queues
    }
    yield from _gauge("paused", "Whether a queue is paused.", paused)
    problems = {"": len(status.problems)}
    yield from _gauge("problems", "Faults that keep the queue from its work.", problems)


def _gauge(name: str, about: str, values: Mapping[str, float]) -> Iterator[str]:
    yield f"# HELP obit_{name} {about}"
    yield f"# TYPE obit_{name} gauge"
    yield from (f"obit_{name}{labels} {value + 0}" for labels, value in values.items())


def _labels(**labels: str) -> str:
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})
    pairs = (f'{name}="{storable(value).translate(escapes)}"' for name, value in labels.items())
    return "{" + ",".join(pairs) + "}"
