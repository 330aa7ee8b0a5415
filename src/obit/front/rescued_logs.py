"""Takes over the capture of a job's output from a keeper that has died."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence

from obit.keeper.log import Log
from obit.keeper.output.capture import Capture
from obit.linux import pipes
from obit.model import events as ev
from obit.wire.loop import Loop


def resume_capture(
    loop: Loop, log: Log, events: Sequence[ev.Event], holders: Iterable[int]
) -> Capture:
    """The pipes that the journal names are reached through `holders`, the job's processes."""
    capture = Capture(loop, log, max_size=None)
    wanted = {e.pipe: e for e in ev.every(ev.LogOpened, events) if e.pipe}
    for pid in holders:
        for pipe, path in pipes.ends(pid, wanted):
            if pipe in wanted and (source := pipes.reopen(path, pipe)) is not None:
                opened = wanted.pop(pipe)
                capture.adopt(source, _append_to(opened.path), opened)
    return capture


def _append_to(path: str) -> int:
    try:
        return os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK, 0o666)
    except OSError:  # its folder has gone, and the job must still not block on its pipe
        return os.open(os.devnull, os.O_WRONLY)
