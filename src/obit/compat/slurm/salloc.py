"""salloc"""

import os
import sys
from collections.abc import Sequence

from obit.api.interactive import on_terminal, run_in_turn
from obit.compat import complain
from obit.formats import slurm
from obit.formats.batch.options import Option
from obit.linux.streams import reserve_standard_descriptors
from obit.model.reasons import State
from obit.model.report import Report
from obit.model.spec import JobSpec, command_job, shell_job
from obit.model.text import printable


def salloc(words: list[str]) -> int:
    """salloc [-n TASKS] [-c CPUS] [--gres GPUS] [--mem SIZE] [-t TIME] [-J NAME] [COMMAND...]

    Waits for its turn in the queue, and runs the command, or a shell, as a Slurm job on this
    terminal. It takes sbatch's options.
    """
    reserve_standard_descriptors()
    options, argv = slurm.GRAMMAR.parse(words)
    argv = argv[1:] if argv[:1] == ["--"] else argv
    program = command_job(argv) if argv else shell_job(os.environ.get("SHELL"))
    waited: list[str] = []

    def tell(id: str, waiting: str) -> None:
        if waiting and not waited:
            _say(f"Pending job allocation {id}", f"job {id} queued and waiting for resources")
            waited.append(id)
        elif not waiting:
            _say(f"Granted job allocation {id}")

    report = run_in_turn(as_slurm_job(program, options), terminal=on_terminal(), tell=tell)
    _say(f"Relinquishing job allocation {report.id}")
    return status_of("salloc", report)


def as_slurm_job(program: JobSpec, options: Sequence[Option]) -> JobSpec:
    """A job with what sbatch's options ask for, whose streams go to no file."""
    job = slurm.read(slurm.wrapped(""), options, environ={}).jobs[0]
    name = job.name if any(option.name == "job-name" for option in options) else program.title
    return program.over(job).replace(name=name, stdin=None, stdout=None, stderr=None)


def status_of(command: str, report: Report) -> int:
    """The job's own status. An ending that was not its own doing is said."""
    if report.state in (State.STOPPED, State.LOST) or report.started_at is None:
        complain(command, report.reasons[0].message)
    return report.exit.status or report.exit_status


def _say(*lines: str) -> None:
    for line in lines:
        print(f"salloc: {printable(line)}", file=sys.stderr, flush=True)
