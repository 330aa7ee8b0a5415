"""`obit schema`: the published JSON Schemas."""

import json
from importlib.resources import files

from obit.cli.parser import Arguments, Command
from obit.formats.schema import job_schema
from obit.model.errors import BadInput

COMMAND = Command(name="schema", usage=("report|job",))


def main(arguments: Arguments) -> int:
    if arguments.operands not in (["report"], ["job"]):
        raise BadInput("say which schema: obit schema report, or obit schema job")
    if arguments.operands == ["job"]:
        print(json.dumps(job_schema(), indent=2))
    else:
        print((files("obit") / "schemas" / "report.json").read_text(), end="")
    return 0
