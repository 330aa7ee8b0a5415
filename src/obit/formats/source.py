"""What goes into a reader, and what comes out of it."""

import os
from enum import auto
from types import TracebackType

from obit.model.errors import BadInput
from obit.model.fields import Word
from obit.model.record import Record
from obit.model.settings import requests_as_limits
from obit.model.spec import JobSpec
from obit.model.text import decode_file
from obit.model.units import format_size

MAX_FILE = 16 << 20
MAX_NESTING = 100
TOO_DEEP = f"values are nested too deeply; the limit is {MAX_NESTING} levels"

_LONGEST_CAUSE = 600
_MOST_WARNINGS = 200


class Source(Record):
    name: str  # for messages, and a job's default name
    text: str  # lines end in "\n", and bytes that are not UTF-8 are lone surrogates
    run_commands: bool = False  # whether reading it may run the commands that it names

    def line(self, number: int) -> str:
        """The place of a line, as a message gives it."""
        return f"{self.name}: line {number}"

    def line_at(self, offset: int) -> str:
        return self.line(self.text.count("\n", 0, offset) + 1)


class Topic(Word):
    """What a warning is about, for a caller that can obey what the reader could not."""

    UNKNOWN_HERE = auto()  # an option that only the file's own system can obey
    SITE_QUEUE = auto()
    SINGLETON = auto()


class JobFile(Record):
    dialect: str
    jobs: list[JobSpec]  # an array is one job
    warnings: list[str]
    topics: dict[str, Topic] = {}  # of each warning that has one

    def without(self, *topics: Topic) -> "JobFile":
        """The same file, less the warnings about these."""
        return self.replace(warnings=[w for w in self.warnings if self.topics.get(w) not in topics])

    def with_few_warnings(self) -> "JobFile":
        """The same file with each warning once, and not so many that they bury what follows."""
        warnings = list(dict.fromkeys(self.warnings))
        if len(warnings) > _MOST_WARNINGS:
            warnings[_MOST_WARNINGS:] = [f"and {len(warnings) - _MOST_WARNINGS} more warnings"]
        return self.replace(warnings=warnings)

    def enforced(self) -> "JobFile":
        """The same file, with each request for memory or disk made a limit where there is none."""
        return self.replace(jobs=[job.over(requests_as_limits(job)) for job in self.jobs])


class at:
    """Puts a place in front of any BadInput raised within: `with at("job.pbs: line 3"):`."""

    def __init__(self, place: str) -> None:
        self._place = place

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if isinstance(error, BadInput):
            raise BadInput(f"{self._place}: {abridged(str(error))}") from None


def abridged(text: str, limit: int = _LONGEST_CAUSE) -> str:
    """The text with its middle cut out if it is long. A value at fault may be megabytes."""
    return text if len(text) <= limit else f"{text[: limit // 2]} ... {text[-limit // 3 :]}"


def read_source(path: str) -> Source:
    """Read a file, or standard input for "-"."""
    name = "standard input" if path == "-" else os.fspath(path)
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
            data = file.read(MAX_FILE + 1)
    except OSError as error:  # missing, unreadable or a folder
        raise BadInput(f"{name}: {error.strerror}") from None
    return source_from_bytes(name, data)


def source_from_bytes(name: str, data: bytes) -> Source:
    """A Source that is the same however an editor saved the file. Raises BadInput."""
    if len(data) > MAX_FILE:
        raise BadInput(f"{name}: the file is larger than the limit of {format_size(MAX_FILE)}")
    text = decode_file(name, data)
    if "\n" not in text.rstrip("\n"):
        # In a file with other line ends, a lone CR is data, as in a progress bar's printf.
        text = text.replace("\r", "\n")
    source = Source(name=name, text=text.removesuffix("\x1a"))  # DOS's end-of-file mark
    if "\0" in text:
        place = source.line_at(text.index("\0"))
        raise BadInput(f"{place}: there is a NUL byte, so this is not text; save it as UTF-8")
    if not source.text.strip():
        raise BadInput(f"{name}: the file is empty")
    return source
