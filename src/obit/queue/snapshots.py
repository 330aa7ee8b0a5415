"""The client's part in `--snapshot`: it takes each copy, and deletes it when the job is cleaned."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from obit.keeper import snapshot
from obit.model.errors import BadInput
from obit.model.origin import Snapshot
from obit.queue.requests import Submit
from obit.queue.unresponsive import tell


@contextmanager
def with_snapshots(request: Submit) -> Iterator[Submit]:
    """The request with a copy for each job that asks for one. A refusal deletes them again."""
    context, taken, specs = request.context, list[Snapshot](), []
    try:
        for spec, scripts in zip(request.specs, request.scripts, strict=True):
            if spec.snapshot:
                if not (request.together and taken):
                    taken.append(snapshot.take(context.folder, context.environ))
                live = [path for path in scripts if snapshot.frozen_path(taken[-1], path) == path]
                tell(*(f"warning: git does not track {path}, so it is not frozen" for path in live))
            specs.append(spec.replace(frozen=taken[-1]) if spec.snapshot else spec)
        yield request.replace(specs=specs)
    except BadInput:
        for each in taken:
            snapshot.discard(each, "")
        raise


def discard_all(snapshots: Mapping[str, Snapshot]) -> None:
    """`snapshots` is by job."""
    for job, each in snapshots.items():
        tell(*snapshot.discard(each, job))
