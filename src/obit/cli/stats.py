"""`obit stats`: how jobs have ended, and what they needed."""

import json
import time

from obit.cli.choice import FILTERS, JSON, chosen
from obit.cli.parser import Arguments, Command
from obit.model.errors import BadInput
from obit.model.fold import timestamp
from obit.model.options import DURATION, Option
from obit.queue.client import Client
from obit.queue.history import History
from obit.show import screen
from obit.show.jobs.statistics import statistics
from obit.show.jobs.stats_table import stats_lines

COMMAND = Command(
    name="stats",
    usage=("[OPTIONS] [ID...]",),
    about="Each attempt that has ended counts, until obit clean forgets its job.",
    options={
        "Choosing jobs": (
            *FILTERS,
            Option("since", DURATION, "attempts that ended within this time"),
        ),
        "Output": (JSON,),
    },
)


def main(arguments: Arguments) -> int:
    client, options, choice = Client(), arguments.options, chosen(arguments)
    # The daemon refuses an unknown id, and first records what ended while none was running.
    client.page(limit=1, ids=choice.ids)
    if choice.where:
        choice = choice.replace(ids=tuple(row.id for row in client.ask_rows(choice)))
        if not choice.ids:
            raise BadInput("no task has those values; see obit ls --tasks")
    since = max(time.time() - options["since"], 0) if "since" in options else 0
    earliest = timestamp(since) or ""
    attempts = History(client.home).attempts(
        choice.ids, since=since, name=choice.name, queue=choice.queue
    )
    ended = ((each, each.report) for each in attempts if each.report)
    found = statistics(
        (attempt.name, attempt.spec, report, len(attempt.indices))
        for attempt, report in ended
        if (report.ended_at or earliest) >= earliest
        and (not choice.states or report.state in choice.states)
    )
    if "json" in options:
        print(json.dumps(found.to_data(), indent=2))
    else:
        screen.show(stats_lines(found))
    return 0
