"""One attempt at a job, as it is handed to a keeper."""

from __future__ import annotations

from obit.model.record import Record
from obit.model.spec import JobSpec, spec_from_data

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


class Assignment(Record):
    spec: JobSpec
    id: str
    environ: dict[str, str]  # the submitter's, as are the next two
    folder: str | None = None  # None is the keeper's own
    umask: int | None = None
    submitted_at: float | None = None
    attempt: int = 1
    retries_used: int = 0
    delay: float = 0.0  # before the start; a stop during it ends the job with nothing run
    queued: bool = False  # a queue decides what follows it, even where a front watches its keeper
    array_id: str | None = None
    array_index: int | None = None
    at_once: int | None = None  # how many of the array's tasks a cluster may run together
    values: dict[str, str] = {}  # for placeholders that the keeper does not know
    # Run in a fork of the keeper in place of the one step's command, and given its environment.
    leader: Callable[[dict[str, str]], int] | None = None


def assignment_from_data(data: dict[str, Any]) -> Assignment:
    """The inverse of `codec.dumps`."""
    return Assignment(**{**data, "spec": spec_from_data(data["spec"])})
