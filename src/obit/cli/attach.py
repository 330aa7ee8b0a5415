"""obit attach"""

from obit.api.interactive import attach
from obit.cli.choice import only_id
from obit.cli.parser import Arguments, Command
from obit.front.attachment import DETACH_KEY_NAME
from obit.linux.streams import say
from obit.show.why.obituary import obituary

COMMAND = Command(
    name="attach",
    usage=("ID",),
    about="Joins this terminal to that of a job which was submitted with --tty: its recent output,"
    f" your keys, Ctrl-C and the window's size. {DETACH_KEY_NAME} detaches, and the job runs on."
    " If the job ends meanwhile, it exits as obit run would.",
)


def main(arguments: Arguments) -> int:
    id = only_id(arguments, "attach")
    if (report := attach(id)) is None:
        say(f"detached; obit attach {id} joins it again")
        return 0
    say(*obituary(report, with_id=True))
    return report.exit_status
