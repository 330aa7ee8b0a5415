"""Which unfinished jobs follow which, so that an ending costs no more than its own dependents."""

from __future__ import annotations

from collections.abc import Iterator

from obit.model.arrays import Dependency
from obit.model.reasons import State
from obit.queue.protocol import NO_INDEX, parse_id
from obit.queue.state.jobs import JobEntry

Link = tuple[JobEntry, Dependency]  # a job, and one of those that it follows


class Dependents:
    """A link lasts until the job that follows has ended, since the other may be rerun."""

    def __init__(self) -> None:
        self._links: dict[int, dict[int, dict[Link, None]]] = {}  # by job and index

    def add(self, job: JobEntry) -> None:
        for dependency in job.spec.after:
            number, index = parse_id(dependency.id)
            self._links.setdefault(number, {}).setdefault(index, {})[job, dependency] = None

    def remove(self, job: JobEntry) -> None:
        for dependency in job.spec.after:
            number, index = parse_id(dependency.id)
            by_index = self._links.get(number, {})
            by_index.get(index, {}).pop((job, dependency), None)
            if not by_index.get(index, True):
                del by_index[index]
            if not by_index:
                self._links.pop(number, None)

    def of_tasks(self, number: int, indices: range) -> list[Link]:
        by_index = self._links.get(number, {})
        few = indices if len(indices) < len(by_index) else filter(indices.__contains__, by_index)
        return [link for index in few for link in by_index.get(index, ())]

    def of_whole(self, number: int) -> list[Link]:
        return list(self._links.get(number, {}).get(NO_INDEX, ()))

    def of_any_part(self, number: int) -> Iterator[Link]:
        return (link for links in self._links.get(number, {}).values() for link in links)


def unmet_links(*jobs: JobEntry) -> list[Link]:
    """All that these jobs wait for, for `review`."""
    return [(job, entry) for job in jobs for entry in job.waits_for]


def unmet(dependency: Dependency, state: State | None) -> str | None:
    """What the job that is depended on did, if the dependency can no longer be met."""
    if state is None:
        return None if dependency.on == "any" else "has been forgotten, with how it ended"
    unwanted = "failure" if state is State.SUCCEEDED else "success"
    return _DID.get(state) if dependency.on == unwanted else None


_DID = {
    State.SUCCEEDED: "succeeded",
    State.FAILED: "failed",
    State.STOPPED: "was stopped",
    State.LOST: "was lost",
}
