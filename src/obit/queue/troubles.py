"""What can be wrong with the daemon's own surroundings. Jobs wait until it has passed."""

from __future__ import annotations

import os
import resource
import sys
from contextlib import suppress

from obit.queue.home import Home


def moved_installation() -> str | None:
    """Words for the user, if the Python or the obit that new processes would run has gone."""
    for path in (sys.executable, os.path.dirname(__file__)):
        if not os.path.exists(path):
            return (
                f"the daemon runs from {path}, which has been moved or deleted; restart it with"
                " obit daemon stop"
            )
    return None


def own_trouble(home: Home) -> str | None:
    """Words for what keeps any job from starting. A deleted folder is first made again."""
    for folder in (home.journals, home.logs):
        if not os.path.isdir(folder):
            with suppress(OSError):  # the next line says what is wrong
                os.mkdir(folder, 0o700)
    return moved_installation() or home.unwritable()


def descriptor_limit() -> int:
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]
