"""qsub"""

import os

from obit.api.interactive import on_terminal, run_in_turn
from obit.compat import Refusal
from obit.compat.jobs import Jobs
from obit.compat.pbs.words import USAGE, exit_status, job_id
from obit.formats import JobFile, pbs, read_source
from obit.formats.batch.options import Option
from obit.model.errors import BadInput
from obit.model.spec import command_job, shell_job
from obit.model.version import __version__

_INTERACTIVE = {"PBS_ENVIRONMENT": "PBS_INTERACTIVE"}


def qsub(words: list[str]) -> int:
    """qsub [-N NAME] [-l RESOURCES] [-q QUEUE] [-o PATH] [-e PATH] [-j oe] [-d DIR] [-h] [-z]
         [-t RANGE] [-K DELAY] [-v VARIABLES] [-V] [-W ATTRIBUTES] [SCRIPT | -- PROGRAM...]

    Queues a script, by default from standard input, and prints its id. Options beat #PBS lines.
    With -I, it waits its turn and gives a shell on this terminal.
    """
    options, operands = _parse(words)
    names = {option.name for option in options}
    if "version" in names:
        print(f"Version: obit {__version__}")
        return 0
    if "I" in names:
        return _interactive([option for option in options if option.name != "I"], operands)
    if operands[:1] == ["--"] and operands[1:]:
        job_file = pbs.read_command(operands[1:], options)
    else:
        job_file = pbs.read(read_source(operands[0] if operands else "-"), options, operands[1:])
    jobs = Jobs()
    number = jobs.submit(_in_default_queue(job_file, jobs))
    job = job_file.jobs[0]
    if "z" not in job.foreign["options"]:
        print(job_id(number, "" if job.array else None), flush=True)
    if job.foreign["attributes"].get("block", "").lower() != "true":
        return 0
    jobs.client.wait(ids=[number])
    status = exit_status(jobs.client.report(number))
    return 3 if status is None else status % 256


def _interactive(options: list[Option], operands: list[str]) -> int:
    """A shell, or the program after `--`, on this terminal."""
    argv = operands[1:] if operands[:1] == ["--"] else []
    program = command_job(argv) if argv else shell_job(os.environ.get("SHELL"))
    job_file = pbs.read_command(program.steps[0].argv, options)
    job = _in_default_queue(job_file, Jobs()).jobs[0].over(program.only("signal"))
    job = job.replace(stdin=None, stdout=None, stderr=None, env=job.env | _INTERACTIVE)
    job = job.replace(keep_env=job.keep_env and (*job.keep_env, "TERM"))
    announced: list[str] = []

    def tell(id: str, waiting: str) -> None:
        if not announced:
            print(f"qsub: waiting for job {job_id(id, None)} to start", flush=True)
            announced.append(id)
        if not waiting:
            print(f"qsub: job {job_id(id, None)} ready\n", flush=True)

    report = run_in_turn(job, terminal=on_terminal(), tell=tell)
    print(f"\nqsub: job {job_id(report.id, None)} completed")
    return int(report.started_at is None)


def _parse(words: list[str]) -> tuple[list[Option], list[str]]:
    """Options may follow the script's name."""
    try:
        options, operands = pbs.GRAMMAR.parse(words)
        if operands[:1] == ["--"]:
            return options, operands
        more, rest = pbs.GRAMMAR.parse(operands[1:])
    except BadInput as error:
        raise Refusal(f"{error}; see --help", USAGE) from None
    return options + more, operands[:1] + rest


def _in_default_queue(job_file: JobFile, jobs: Jobs) -> JobFile:
    """The server's default_queue goes before `batch`."""
    job = job_file.jobs[0]
    if "queue" in job.foreign or not (queue := jobs.settings.defaults.queue):
        return job_file
    env = job.env | dict.fromkeys(("PBS_QUEUE", "PBS_O_QUEUE"), queue)
    return job_file.replace(jobs=[job.replace(preferred_queue=queue, env=env)])
