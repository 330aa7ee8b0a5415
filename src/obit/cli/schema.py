"""`obit schema`: the published JSON Schemas."""

from importlib.resources import files

from obit.cli.parser import Arguments, Command
from obit.model.errors import BadInput

COMMAND = Command(name="schema", usage=("report|job",))


def main(arguments: Arguments) -> int:
    if arguments.operands not in (["report"], ["job"]):
        raise BadInput("say which schema: obit schema report, or obit schema job")
    print((files("obit") / "schemas" / f"{arguments.operands[0]}.json").read_text(), end="")
    return 0
