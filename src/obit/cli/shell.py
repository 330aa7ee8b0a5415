"""obit shell"""

import os

from obit.api.interactive import on_terminal, run_in_turn
from obit.cli.parser import Arguments, Command
from obit.linux.streams import reserve_standard_descriptors, say
from obit.model import settings
from obit.model.errors import BadInput
from obit.model.reasons import Kind
from obit.model.spec import JobSpec, shell_job
from obit.show.why.obituary import obituary

COMMAND = Command(
    name="shell",
    usage=("[OPTIONS]",),
    about="Waits its turn in the queue, and then gives you $SHELL with what it asked for. When the"
    " shell ends, or its terminal hangs up, all that it started is stopped.",
    options={
        "What it asks of the queue": (settings.BY_NAME["name"], *settings.IN_TURN),
        "Limits": settings.LIMITS,
    },
)


def main(arguments: Arguments) -> int:
    if arguments.operands:
        raise BadInput("obit shell takes no command; for that, use obit run -- COMMAND")
    reserve_standard_descriptors()
    spec = JobSpec(**arguments.options).over(shell_job(os.environ.get("SHELL")))
    report = run_in_turn(spec, terminal=on_terminal())
    # A shell exits with the status of its last command, which is no news.
    if report.reason is not Kind.EXITED:
        say(*obituary(report))
    return report.exit_status
