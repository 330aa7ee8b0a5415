"""Words for a GPU's use and holders, which `top`, `web`, `ls` and `daemon status` share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from obit.model.text import printable
from obit.model.units import format_duration, format_size
from obit.queue.replies import Gpu

IDLE = 30.0  # seconds without use after which a job is marked
_MOST_NAMED = 4


@dataclass(frozen=True)
class Card:
    """One GPU, as safe text."""

    label: str
    name: str
    busy: float | None
    use: str
    holders: str
    wasted: bool  # a job holds it and leaves it idle

    @classmethod
    def of(cls, gpu: Gpu, unknown: bool) -> Card:
        use = [] if gpu.busy is None else [f"{gpu.busy:.0%}"]
        if gpu.used is not None and gpu.memory:
            use.append(f"{format_size(gpu.used)} of {format_size(gpu.memory)}")
        holders = [f"job {job.id}{_idle(job.idle)}" for job in gpu.jobs[:_MOST_NAMED]]
        if more := len(gpu.jobs[_MOST_NAMED:]):
            holders.append(f"{more} more")
        holders += [f"{user}, outside the queue" for user in gpu.users]
        return cls(
            label=f"GPU {gpu.number}",
            name=printable(gpu.name or ""),
            busy=gpu.busy,
            use=", ".join(use),
            holders=printable("; ".join(holders)) or ("unknown" if unknown else "free"),
            wasted=any(job.idle >= IDLE for job in gpu.jobs),
        )

    @property
    def words(self) -> str:
        return "; ".join(filter(None, (self.name, self.use, self.holders)))


def numbered(gpus: Sequence[int]) -> str:
    return f"GPU{'s' * (len(gpus) > 1)} {', '.join(map(str, gpus))}"


def held(gpus: Sequence[int], idle: Sequence[float]) -> str:
    """Such as "on GPUs 0, 1; GPU 1 IDLE for 5 min". `idle` has the seconds for each."""
    unused = {gpu: seconds for gpu, seconds in zip(gpus, idle, strict=False) if seconds >= IDLE}
    if not unused or len(unused) == len(gpus):
        return f"on {numbered(gpus)}" + (f",{_idle(min(unused.values()))}" if unused else "")
    return f"on {numbered(gpus)}; {numbered([*unused])}{_idle(min(unused.values()))}"


def _idle(seconds: float) -> str:
    return f" IDLE for {format_duration(int(seconds))}" if seconds >= IDLE else ""
