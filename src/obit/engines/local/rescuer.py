"""A rescuer: a fork of the zygote that stops the job of a worker that has died."""

from __future__ import annotations

import fcntl
import os
from contextlib import suppress

from obit.engines.local.messages import AskOrphans, Orphans, Rescued
from obit.front.rescue import Rescue
from obit.keeper.protocol import SOCKET_VARIABLE
from obit.linux import procfs
from obit.model.errors import ObitError
from obit.model.events import Ended, Event, Opened, every, last
from obit.queue.state import attempt_log
from obit.queue.state.damage import GARBLED
from obit.wire.codec import line
from obit.wire.journal import Journal
from obit.wire.sockets import Connection

_LOOK_FOR_STOPS = 0.02


def marker_of(events: list[Event]) -> str:
    """The value of $OBIT_SOCKET that the attempt's processes inherit."""
    job = last(Opened, events)
    return job.keeper.address if job else ""


def rescue_job(journal: int, zygote: Connection, *done: int) -> None:
    """Stop what is left of the journal's last attempt, and then say so on each of `done`.

    It waits for the journal's lock, so a living worker or an earlier rescuer finishes first.
    """
    fcntl.flock(journal, fcntl.LOCK_EX)
    reader = attempt_log.Reader(journal)
    events = attempt_log.last_attempt(reader.read())
    marker, unheard = marker_of(events), list(events)

    def roots() -> list[int]:
        orphans: tuple[int, ...] = ()
        with suppress(OSError, ObitError):  # the zygote has been killed too
            zygote.send(line(AskOrphans(marker=marker)))
            orphans = Orphans.from_data(zygote.receive() or {}).pids
        return list({*orphans, *procfs.marked(SOCKET_VARIABLE, marker)})

    def run(known: list[Event]) -> None:
        resumed = Journal.resumed(journal)
        resumed.events = known
        rescue = Rescue(resumed, roots)

        def pass_on_stops() -> None:
            for stop in every(attempt_log.StopForRescuer, [*unheard, *reader.read()]):
                rescue.stop(stop, stop.deadline)
            unheard.clear()
            rescue.loop.call_later(_LOOK_FOR_STOPS, pass_on_stops)

        rescue.loop.call_later(0, pass_on_stops)
        rescue.run()

    if (job := last(Opened, events)) and not last(Ended, events):
        try:
            run(events)
        except GARBLED:  # its events contradict each other, but the marker is enough
            run([job])
    with suppress(ConnectionError):  # the daemon has died, and the next will read the journal
        for fd in done:
            os.write(fd, line(Rescued(rescued=True)))
