"""Which unfinished jobs follow which, so that an ending costs no more than its own dependents."""

from __future__ import annotations

from collections.abc import Iterator

from obit.model.arrays import Dependency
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
