"""Sends the message of `--notify`, through Apprise. The daemon runs it, so that it never waits.

Standard input has a Notification. Why it was not sent goes to standard output, and never the URL.
"""

import os
import signal
import sys
from typing import Any

from obit.model.errors import BadInput
from obit.model.text import printable
from obit.model.units import format_duration
from obit.queue.replies import Notification, Row
from obit.show.jobs.causes import by_cause
from obit.show.jobs.table import tally
from obit.wire import codec

_PATIENCE = 60


def sender_for(url: str) -> Any:
    """Raises BadInput, in words that do not give the URL away."""
    try:
        import apprise
    except ImportError:
        raise BadInput("--notify needs Apprise; install obit with its extra, notify") from None
    sender = apprise.Apprise()
    if not sender.add(url):
        raise BadInput("--notify: Apprise cannot use that URL; see its list of services")
    return sender


def message(row: Row) -> tuple[str, str]:
    """The title and the body."""
    title = f"obit: job {row.id} ({row.name}) on {row.host or os.uname().nodename}: {row.state}"
    if row.tasks:
        lines = [tally(row.tasks), by_cause(row.causes, row.tasks)]
    else:
        took = "" if row.wall is None else f", after {format_duration(row.wall)}"
        lines = [f"{row.message}{took}", row.cause.message if row.cause else ""]
    lines.append(f"obit why {row.id}")
    return printable(title), "\n".join(printable(line) for line in lines if line)


def main() -> None:
    signal.alarm(_PATIENCE)
    order = Notification.from_data(codec.loads(sys.stdin.buffer.read()))
    title, body = message(order.row)
    try:
        sent = sender_for(order.url).notify(title=title, body=body, body_format="text")
    except BadInput as error:
        print(error, flush=True)
        os._exit(1)
    if not sent:
        print("the service could not be reached, or refused it", flush=True)
    os._exit(not sent)
