"""The steps of a job that has started: its batch script, and then each launch of ranks."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from obit.compat.jobs import JobView
from obit.compat.slurm import fields
from obit.model.events import RankChanged, every
from obit.model.status import Exit


@dataclass(frozen=True)
class StepUsage:
    """Times are Unix times. What was not measured is None."""

    id: str
    name: str
    state: str
    exit: Exit
    tasks: int
    cpus: int
    start: float
    end: float | None
    elapsed: float
    cpu: float | None
    peaks: tuple[int, ...] = ()  # the most memory that each task had, in the order of their ranks


def steps_of(job: JobView) -> Iterator[StepUsage]:
    """The batch step, which is where scripts look for MaxRSS, has the whole job's usage."""
    if not job.started:
        return
    usage = job.report.usage
    yield StepUsage(
        id="batch",
        name="batch",
        state=fields.accounted_state(job),
        exit=job.exit,
        tasks=1,
        cpus=int(job.row.cpus),
        start=job.started,
        end=job.ended,
        elapsed=job.wall,
        cpu=usage.cpu or 0,
        peaks=(usage.peak_memory,) if usage.peak_memory else (),
    )
    launches = defaultdict(list)
    for event in every(RankChanged, job.report.events):
        launches[event.launch].append(event)
    for number, events in sorted(launches.items()):
        yield _launch(job, number - 1, events)


def _launch(job: JobView, number: int, events: list[RankChanged]) -> StepUsage:
    """From each rank's event at its start and at its end."""
    ranks = [event for _, event in sorted({event.rank: event for event in events}.items())]
    ended = [rank.exit for rank in ranks if rank.exit]
    worst = max(ended, key=lambda exit: exit.status or 0, default=Exit())
    state = "FAILED" if worst.status else "COMPLETED"
    if len(ended) < len(ranks):
        state = fields.accounted_state(job)
    elif worst.signal or any(rank.stopped for rank in ranks):
        state = "CANCELLED"
    began, running, whole = job.started or 0, state == "RUNNING", int(job.row.cpus)
    first, last = events[0].at or 0, job.wall if running else events[-1].at or 0
    used = [rank.usage for rank in ranks if rank.usage]
    measured = len(used) == len(ranks)
    return StepUsage(
        id=str(number),
        name="srun",
        state=state,
        exit=worst,
        tasks=len(ranks),
        cpus=min(whole, sum(rank.cpus or whole for rank in ranks)),
        start=began + first,
        end=None if running else began + last,
        elapsed=max(0, last - first),
        cpu=sum(usage.cpu or 0 for usage in used) if measured else None,
        peaks=tuple(usage.peak_memory or 0 for usage in used if measured),
    )
