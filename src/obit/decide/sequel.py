"""What a stop, or a job's companion, has said is to follow an attempt."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    Event = dict[str, Any]

# From the least final to the most. "retry" leaves it to the job's own rule for retries.
SEQUELS = ("retry", "requeue", "hold", "end")


def sequel_of(events: Iterable[Event]) -> Event:
    """The event whose `then` stands, or {}.

    Of several stops, the most final counts. A `sequel` event is written in the knowledge of those
    before it, so it takes their place.
    """
    standing: Event = {}
    for event in events:
        if event["event"] == "sequel" or (
            "then" in event
            and (not standing or SEQUELS.index(event["then"]) > SEQUELS.index(standing["then"]))
        ):
            standing = event
    return standing
