"""`obit events`: changes of state, as JSON lines."""

import time

from obit.cli.choice import chosen
from obit.cli.parser import Arguments, Command, flag
from obit.model.options import DURATION, Option
from obit.queue.client import Client
from obit.queue.events import Feed
from obit.queue.protocol import format_id, parse_id
from obit.wire import codec

COMMAND = Command(
    name="events",
    usage=("[OPTIONS] [ID...]",),
    about="The past comes first, oldest first. With ids, --follow ends when those jobs have.",
    options={
        "Options": (
            flag("follow", "go on printing events as they come"),
            Option("since", DURATION, "only this much of the past; 0 for none"),
        )
    },
    short={"-f": "follow"},
)


def main(arguments: Arguments) -> int:
    client, options = Client(), arguments.options
    since = time.time() - options["since"] if "since" in options else 0
    ids = [format_id(*parse_id(id)) for id in chosen(arguments).ids]
    # The daemon refuses an unknown id, and first records what ended while none was running.
    client.page(limit=1, ids=ids)
    feed, follows = Feed(client, ids, since), "follow" in options
    for event in feed.follow() if follows else feed.past():
        print(codec.dumps(event), flush=follows)
    return 0
