"""`obit check`: what a job file means."""

import json

from obit.cli.parser import Arguments, Command, flag
from obit.formats import read_job_file
from obit.linux.streams import say
from obit.model.errors import BadInput
from obit.show.check import as_data, in_words

COMMAND = Command(
    name="check",
    usage=("FILE [--json]",),
    about=(
        "FILE is obit's TOML, a Thermos task, a #PBS or #SBATCH script, or an HTCondor submit "
        "file; - is standard input. Nothing that it names is run."
    ),
    options={
        "Options": (
            flag("json", "print the jobs and warnings as JSON"),
            flag("enforce", "take another system's memory and disk requests as limits"),
        )
    },
)


def main(arguments: Arguments) -> int:
    if len(arguments.operands) != 1:
        raise BadInput("obit check takes one job file: obit check FILE")
    job_file = read_job_file(arguments.operands[0], arguments.options.get("enforce", False))
    if arguments.options.get("json"):
        print(json.dumps(as_data(job_file)))
    else:
        print("\n".join(in_words(job_file)), flush=True)
        say(*(f"warning: {warning}" for warning in job_file.warnings))
    return 0
