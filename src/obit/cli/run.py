"""`obit run`: a job in the foreground."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator

from obit.cli.jobs import FILE_OPTIONS, jobs_from
from obit.cli.obituaries import REPORT, Obituaries
from obit.cli.parser import Arguments, Command, flag
from obit.cli.requests import warn_of_requests
from obit.front.main import supervise
from obit.linux.environ import environment
from obit.linux.streams import reserve_standard_descriptors
from obit.model import settings
from obit.model.assignment import Assignment
from obit.model.spec import JobSpec

COMMAND = Command(
    name="run",
    usage=("[OPTIONS] -- COMMAND...", "[OPTIONS] --file FILE"),
    about="D is 90, 1.5s, 10m, 2h30m or 01:30:00. SIZE is 512M, 4G or 4GiB. SIG is TERM, SIGTERM"
    " or 15.\n\nExits 0 if the job succeeded, with its code or 128+N if it failed, 124 at a limit,"
    " and 125 for bad input or an error of obit's.",
    options={
        "The job": (
            *FILE_OPTIONS,
            *settings.GENERAL,
            REPORT,
            flag("preserve_status", "always exit with the leader's own status"),
        ),
        "To wait its turn in the queue": settings.IN_TURN,
        "The stop": settings.STOP,
        "Limits": settings.LIMITS,
        "Retries": settings.RETRIES,
    },
    wraps=True,
)


def main(arguments: Arguments) -> int:
    reserve_standard_descriptors()
    specs = jobs_from(arguments)
    for spec in specs:
        settings.check_together(spec)
    in_turn = any(option.name in arguments.options for option in settings.IN_TURN)
    if "file" in arguments.options and not in_turn:
        warn_of_requests(specs)
    several = len(specs) > 1 or specs[0].array is not None
    obituaries = Obituaries(arguments.options.get("report"), several)
    obituaries.preserve_status = "preserve_status" in arguments.options
    if in_turn:
        from obit.cli.in_turn import run_queued  # any other run does without the queue

        return run_queued(specs, obituaries)
    several_steps = any(len(spec.own_steps) > 1 for spec in specs)
    is_read = "report" in arguments.options or any(spec.on_end for spec in specs)
    assignments = _assignments(specs, os.getpid(), asks_git=is_read)
    # Within a job of obit's, the id is a look-alike's, or that job's keeper watches the end.
    if "SLURM_JOB_ID" in os.environ and "OBIT_SOCKET" not in os.environ:
        from obit.engines.slurm.allocation import Allocation  # only Slurm's nodes need the engine

        allocation = Allocation()
        obituaries.followers.append(allocation.follow)
        assignments = map(allocation.fit, assignments)
    return supervise(assignments, obituaries, several_steps=several_steps)


def _assignments(specs: list[JobSpec], job_id: int, asks_git: bool) -> Iterator[Assignment]:
    """The jobs of a file, and the tasks of an array, are run one after another."""
    first = Assignment(
        spec=specs[0],
        id=str(job_id),
        environ=environment(),
        submitted_at=time.time(),
        asks_git=asks_git,
    )
    for position, spec in enumerate(specs):
        if spec.array is None and len(specs) == 1:
            yield first
            continue
        for index in spec.array or [position]:
            yield first.replace(
                spec=spec, id=f"{job_id}.{index}", array_id=first.id, array_index=index
            )
