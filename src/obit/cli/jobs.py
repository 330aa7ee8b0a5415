"""The jobs that a command line of `run` or `submit` asks for."""

from __future__ import annotations

from obit.cli.parser import Arguments, flag
from obit.linux.streams import say
from obit.model.errors import BadInput
from obit.model.options import Option, text
from obit.model.settings import BY_NAME
from obit.model.spec import JobSpec, command_job

FILE_OPTIONS = (
    Option("file", text("FILE"), "a job file: TOML, Thermos, PBS, Slurm or HTCondor"),
    flag("enforce", "hold the memory and disk that a foreign job file asks for as limits"),
)


def jobs_from(arguments: Arguments) -> list[JobSpec]:
    """The command, or each job of the file, with the options laid over it."""
    options, command = arguments.options, arguments.operands
    given = JobSpec(**{name: value for name, value in options.items() if name in BY_NAME})
    if "file" not in options:
        if not command:
            raise BadInput("there is nothing to run; give -- COMMAND or --file FILE")
        if "enforce" in options:
            raise BadInput("--enforce is about a job file; give --file too")
        return [given.over(command_job(command))]
    if command:
        raise BadInput(f"give a command or --file, not both: {command[0]!r} follows the options")
    from obit.formats import Topic, read_job_file  # a plain command does without the readers

    job_file = read_job_file(options["file"], enforce="enforce" in options, run_commands=True)
    if given.engine == job_file.dialect == "slurm":  # those options go to the real sbatch
        job_file = job_file.without(Topic.UNKNOWN_HERE, Topic.SITE_QUEUE)
    say(*(f"warning: {warning}" for warning in job_file.warnings))
    if given.given("signal"):
        given = given.replace(signal_before={})
    return [given.over(spec) for spec in job_file.jobs]
