"""Long requests are served bit by bit, so that no other client and no job waits for them.

Such a request is a generator, which yields wherever others may have a turn, and returns its reply.
A request for few tasks never yields, and so takes effect all at once.
"""

from collections.abc import Callable, Generator
from typing import TypeVar

from obit.queue.state.dependents import Link
from obit.queue.state.job_table import JobTable

T = TypeVar("T")

# It is given a function to call when the work can go on. A yield of None asks for the next turn.
Until = Callable[[Callable[[], None]], None]
Work = Generator[Until | None, None, T]

PORTION = 1000  # about how many tasks one turn deals with
JOB = 8  # for how many of those a job counts
IDS = 250  # how many ids one turn looks up


def review(table: JobTable, links: list[Link]) -> Work[None]:
    """`JobTable.review`, for any number."""
    for start in range(0, len(links), IDS):
        if start:
            yield None
        table.review(links[start : start + IDS])
