"""qsub"""

from obit.compat import Refusal
from obit.compat.jobs import Jobs
from obit.compat.pbs.words import USAGE, exit_status, job_id
from obit.formats import JobFile, pbs, read_source
from obit.formats.batch.options import Option
from obit.model.errors import BadInput
from obit.model.version import __version__


def qsub(words: list[str]) -> int:
    """qsub [-N NAME] [-l RESOURCES] [-q QUEUE] [-o PATH] [-e PATH] [-j oe] [-d DIR] [-h] [-z]
         [-t RANGE] [-K DELAY] [-v VARIABLES] [-V] [-W ATTRIBUTES] [SCRIPT | -- PROGRAM...]

    Queues a script, by default from standard input, and prints its id. Options beat #PBS lines.
    """
    options, operands = _parse(words)
    names = {option.name for option in options}
    if "version" in names:
        print(f"Version: obit {__version__}")
        return 0
    if "I" in names:
        raise Refusal("there are no interactive jobs here; use obit run -- bash", USAGE)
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
