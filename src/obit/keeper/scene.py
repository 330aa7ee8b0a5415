"""The trees of a job as a stop would find them, for a rehearsal. Nothing here sends a signal."""

from __future__ import annotations

from obit.decide import programs
from obit.linux import survey

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from obit.keeper.job import Job
    from obit.keeper.tree import Table, Tree

_MOST_WORDS, _LONGEST_WORD = 40, 200


def look_at(tree: Tree, number: int) -> Table:
    """A stop's own snapshot, with what else it takes to say how each process would respond."""
    table = tree.snapshot(number)
    for process in table.values():
        survey.identify(process)
        if programs.is_shell(process):
            process.blocked = 0
            survey.read_script(process)
        process.argv = tuple(word[:_LONGEST_WORD] for word in process.argv[:_MOST_WORDS])
    return table


def scenes_of(job: Job, number: int) -> list[dict[str, Any]]:
    launches = [launch for launch in job.tasks.launches if not launch.over] if job.tasks else []
    return [
        {
            "step": name,
            "leader": run.pid,
            "processes": [vars(process) for process in look_at(run.tree, number).values()],
            "launches": [
                [launch.client.pid, [task.pid for task in launch.live if task.pid]]
                for launch in launches
                if launch.run is run
            ],
        }
        for name, run in job.runs.items()
    ]
