"""What a task asks of the scheduler, and which of two tasks asks less."""

from __future__ import annotations

from math import inf
from typing import NamedTuple

WHOLE = 1000  # CPUs and GPUs are counted in thousandths, so that fractions add up exactly
ARRAY_GATE = "array:"  # followed by the number of the one job that has this gate

Rank = tuple[int, int, int]  # minus the priority, the job's number, the task's index
Devices = tuple[int, ...]


class Need(NamedTuple):
    cpus: int
    memory: int = 0
    gpus: int = 0  # a share of one device, or a number of whole ones
    counted: tuple[tuple[str, int], ...] = ()  # the user's own resources, by name
    among: Devices | None = None  # the only devices that it may be given


class Shape(NamedTuple):
    need: Need
    span: float = inf  # the longest that it can hold its room: its time limit and its stop
    preemptible: bool = False
    gates: tuple[str, ...] = ()  # each limits how many tasks run at once, as of an array


def is_within(small: Shape, large: Shape) -> bool:
    """Whether `small` asks for nothing that `large` does not, and so can start where that can."""
    (cpus, memory, gpus, counted, among), span, _, gates = small
    need = large.need
    return (
        span <= large.span
        and memory <= need.memory
        and cpus <= need.cpus
        and gpus <= need.gpus
        and (among is None or among == need.among)
        and (gates == large.gates or set(gates).issubset(large.gates))
        and (not counted or all(n <= dict(need.counted).get(name, -1) for name, n in counted))
    )


def common_part(one: Shape, other: Shape) -> Shape:
    """A shape that is within both."""
    a, b, counts = one.need, other.need, dict(other.need.counted)
    need = Need(
        min(a.cpus, b.cpus),
        min(a.memory, b.memory),
        min(a.gpus, b.gpus),
        tuple((name, min(n, counts[name])) for name, n in a.counted if name in counts),
        a.among if a.among == b.among else None,
    )
    gates = tuple(gate for gate in one.gates if gate in other.gates)
    return Shape(need, min(one.span, other.span), one.preemptible, gates)


class Kind(NamedTuple):
    """What is left of a shape without its amounts and its array. A queue has few kinds."""

    has_gpus: bool
    preemptible: bool
    gates: tuple[str, ...]


def kind_of(shape: Shape) -> Kind:
    gates = tuple([gate for gate in shape.gates if not gate.startswith(ARRAY_GATE)])
    return Kind(shape.need.gpus > 0, shape.preemptible, gates)
