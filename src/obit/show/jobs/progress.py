"""The progress bar of `obit wait`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from obit.model.reasons import State
from obit.show.jobs.table import tally


@contextmanager
def progress_bar() -> Iterator[Callable[[Mapping[str, int]], None]]:
    """Gives a function that takes the counts by state. One job alone gets no bar."""
    columns = (
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.description}"),
    )
    progress = Progress(
        *columns, console=Console(stderr=True), transient=True, refresh_per_second=4
    )
    bar = progress.add_task("")

    def show(counts: Mapping[str, int]) -> None:
        if (total := sum(counts.values())) > 1:
            ended = sum(count for state, count in counts.items() if State(state).ended)
            progress.update(bar, total=total, completed=ended, description=tally(counts))
            progress.start()

    try:
        yield show
    finally:
        if progress.live.is_started:
            progress.stop()
