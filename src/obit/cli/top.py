"""obit top"""

import os

from obit.cli.parser import Arguments, Command, flag
from obit.model.errors import OWN_ERROR, BadInput
from obit.queue.client import Client
from obit.show.live.board import Board
from obit.show.top.app import TERMINATED, Top

COMMAND = Command(
    name="top",
    usage=("[OPTIONS] [FILTER...]",),
    about="Shows the queue's jobs, and the chosen one's story, processes and log. Press ? for the"
    " keys. A FILTER is part of a name, a state, an id or queue:NAME.",
    options={"Options": (flag("light", "colours for a light terminal"),)},
)


def main(arguments: Arguments) -> int:
    if not (os.isatty(0) and os.isatty(1)):
        raise BadInput("obit top needs a terminal; obit ls prints the jobs once")
    board = Board(Client(), "obit top")
    board.start_daemon()
    # Some terminals give their colours as "foreground;background", where 7 and 15 are white.
    light = os.environ.get("COLORFGBG", "").endswith((";7", ";15"))
    app = Top(board, " ".join(arguments.operands), light or "light" in arguments.options)
    app.run()
    return app.return_code if app.return_code in (0, TERMINATED) else OWN_ERROR
