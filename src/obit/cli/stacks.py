"""`obit stacks`: where a running job's Python processes are."""

from obit.api.stacks import stacks_of
from obit.cli.ids import one_id
from obit.cli.parser import Arguments, Command
from obit.linux.streams import say
from obit.model.errors import BadInput
from obit.model.text import printable

COMMAND = Command(
    name="stacks",
    usage=("ID",),
    about="Says what each process waits for, and under each that runs Python prints the stack of"
    " every thread. The job is not paused. It needs py-spy, which the extra `stacks` installs."
    "\n\nExits 1 if no stack could be read.",
    options={},
)


def main(arguments: Arguments) -> int:
    if len(arguments.operands) != 1:
        raise BadInput("obit stacks takes one job, as in: obit stacks 17")
    id = one_id(arguments.operands[0])
    printed, errors = False, list[str]()
    for found in stacks_of(id):
        wait = found.wait
        rank = "" if wait.rank is None else f"rank {wait.rank}: "
        print(printable(f"{rank}{wait.command} (pid {wait.pid}) is {wait.describe()}"))
        for line in found.lines:
            print(f"  {printable(line)}")
        printed |= bool(found.lines)
        errors += [found.error] if found.error else []
    if errors or not printed:
        say(*dict.fromkeys(errors or [f"no process of job {id} runs Python"]))
    return int(not printed)
