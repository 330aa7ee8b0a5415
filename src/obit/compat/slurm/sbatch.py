"""sbatch"""

from obit.compat.jobs import LIVE, WAITING, Jobs
from obit.compat.slurm.fields import VERSION
from obit.formats import JobFile, Topic, read_source, slurm
from obit.model.arrays import Dependency
from obit.model.errors import BadInput
from obit.model.text import printable


def sbatch(words: list[str]) -> int:
    """sbatch [OPTIONS] [SCRIPT [ARGUMENTS]]
           sbatch [OPTIONS] --wrap COMMAND

    Queues a script, by default from standard input. Options beat #SBATCH lines.
      --parsable    print the id alone
      -W, --wait    exit when the job has ended, with its code
      --test-only   read the script, and queue nothing
    """
    options, operands = slurm.GRAMMAR.parse(words)
    given = {option.name: option.value for option in options}
    operands = operands[1:] if operands[:1] == ["--"] else operands
    if "version" in given or "help" in given:
        print(VERSION if "version" in given else f"usage: {sbatch.__doc__}")
        return 0
    if "wrap" in given and operands:
        raise BadInput("Script arguments not permitted with --wrap option")
    path = operands[0] if operands else "-"
    source = slurm.wrapped(given["wrap"]) if "wrap" in given else read_source(path)
    job_file = slurm.read(source, options, operands[1:])
    given = job_file.jobs[0].foreign["options"]
    if "test-only" in given:
        return 0
    jobs = Jobs()
    try:
        number = jobs.submit(_after_namesakes(job_file, jobs), quiet="quiet" in given)
    except BadInput as error:
        raise BadInput(f"Batch job submission failed: {error}") from None
    if "parsable" in given or "quiet" not in given:
        print(number if "parsable" in given else f"Submitted batch job {number}", flush=True)
    if "wait" not in given or not jobs.client.wait(ids=[number])["status"]:
        return 0
    return max(job.exit.code or 1 for job in jobs.find(number))


def _after_namesakes(job_file: JobFile, jobs: Jobs) -> JobFile:
    """`--dependency=singleton` waits for the queue's earlier jobs of the same name."""
    (spec,) = job_file.jobs
    if "singleton" not in spec.foreign["options"].get("dependency", "").lower():
        return job_file
    name = printable(spec.title)
    earlier = {job.number for job in jobs.queued((*WAITING, *LIVE)) if job.name == name}
    after = (*spec.after, *(Dependency(id=str(number), on="any") for number in sorted(earlier)))
    return job_file.without(Topic.SINGLETON).replace(jobs=[spec.replace(after=after)])
