"""`trim = true`: a request that was written for a cluster is cut down to this machine."""

from __future__ import annotations

from collections.abc import Sequence

from obit.decide.schedule import WHOLE, Need, Room
from obit.model.spec import JobSpec
from obit.model.units import format_size
from obit.queue.state.jobs import need_of


def trimmed(spec: JobSpec, room: Room, held: Sequence[Need], gpus_known: bool) -> JobSpec:
    """The job with no more than `room`, and a note if that is less than it asked for.

    `held` is what the jobs that submitted it have. It is left to them, unless it is nearly all:
    jobs that reserved nothing would all start at once. Limits stay as they were asked for.
    """
    need, changes, words = need_of(spec), dict[str, float](), []
    cpus = room.cpus - sum(each.cpus for each in held)
    cpus = cpus if cpus >= WHOLE else room.cpus
    memory = room.memory - sum(each.memory for each in held)
    memory = memory if memory > room.memory // 10 else room.memory
    if need.cpus > cpus > 0:
        changes["cpus"] = cpus / WHOLE
        words.append(f"CPUs from {spec.cpus:g} to {cpus / WHOLE:g}")
    if need.memory > memory > 0:
        changes["request_memory"] = memory
        words.append(f"memory from {format_size(need.memory)} to {format_size(memory)}")
    if gpus_known and need.gpus > WHOLE * len(room.gpus):
        changes["gpus"] = float(len(room.gpus))
        words.append(f"GPUs from {spec.gpus:g} to {len(room.gpus)}")
    if not changes:
        return spec
    beside = ", beside the job that submitted it" if held else ""
    note = f"the request was trimmed to fit this machine{beside}: {', '.join(words)}"
    return spec.replace(notes=(*spec.notes, note), **changes)
