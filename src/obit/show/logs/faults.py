"""Says what is missing from a log."""

from collections.abc import Iterator

from obit.model.report import LogFile
from obit.model.units import format_size


def log_faults(log: LogFile) -> Iterator[str]:
    """A sentence for each way in which the file lacks some of what the job wrote."""
    if log.dropped:
        yield f"--max-log dropped {format_size(log.dropped)} from the middle of {log.path}"
    if log.lost:
        yield f"{format_size(log.lost)} could not be written to {log.path}: {log.error}"
    elif log.error:
        yield f"{log.path} may lack some output: {log.error}"
