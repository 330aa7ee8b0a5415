"""Which code a job ran."""

from obit.model.record import Record


class Git(Record):
    commit: str | None = None  # None before the repository's first
    changed: bool | None = None  # a tracked file differs from it; None if git took too long


class Snapshot(Record):
    """A frozen copy of a repository's tracked files: see keeper/snapshot.py."""

    path: str
    top: str  # of the working tree that it was taken from
    git: Git | None = None


class Origin(Record):
    """As it was when an attempt started. These are also keys of the report."""

    git: Git | None = None
    changed_scripts: tuple[str, ...] = ()  # since the job was submitted
    snapshot: str | None = None
