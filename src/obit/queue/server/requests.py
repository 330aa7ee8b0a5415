"""The fields of each request, and the check that a spec from a client is well formed."""

from __future__ import annotations

import signal
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from obit.model.arrays import MAX_ARRAY
from obit.model.errors import BadInput
from obit.model.placeholders import spelled_out
from obit.model.reasons import Kind, State
from obit.model.spec import MAX_STEPS, JobSpec
from obit.model.units import LARGEST, LONGEST

Seconds = Annotated[float, Meta(ge=0, le=LONGEST)]
Signal = Annotated[int, Meta(ge=1, le=int(signal.SIGRTMAX))]
Count = Annotated[int, Meta(ge=0, le=LARGEST)]
Audience = Literal["handlers", "leader", "tree"]


class Chosen(Struct, forbid_unknown_fields=True):
    ids: list[str] = []
    name: str | None = None
    states: list[State] = []
    queue: str | None = None
    all: bool = False


class Request(Struct, tag_field="op"):
    """A field that this version does not know is ignored."""


class Context(Struct):
    folder: str
    environ: dict[str, str]
    umask: Annotated[int, Meta(ge=0, le=0o777)]


class Submit(Request, tag="submit"):
    specs: Annotated[list[dict[str, Any]], Meta(min_length=1, max_length=MAX_ARRAY)]
    context: Context
    token: str
    together: bool = False
    items: list[str] | None = None
    confirm: bool = False  # wait a moment for a cluster to take the jobs


class List(Request, tag="list"):
    chosen: Chosen = msgspec.field(default_factory=Chosen)
    limit: Annotated[int, Meta(ge=1, le=10_000)] = 1000
    cursor: tuple[Count, Annotated[int, Meta(ge=-1, le=LARGEST)]] | None = None
    folded: bool = False


class ReportOf(Request, tag="report"):
    id: str


class Describe(Request, tag="describe"):
    id: str


class Wait(Request, tag="wait"):
    chosen: Chosen
    progress: bool = False


class Changes(Request, tag="changes"):
    pass


class Stop(Request, tag="stop"):
    chosen: Chosen
    grace: Seconds | None = None
    signal: Signal | None = None
    reason: Kind = Kind.STOP_REQUESTED
    message: str | None = None
    then: Literal["end", "hold", "requeue"] = "end"


class SendSignal(Request, tag="signal"):
    chosen: Chosen
    signal: Signal
    to: Audience | None = None


class Hold(Request, tag="hold"):
    chosen: Chosen


class Release(Request, tag="release"):
    chosen: Chosen


class Update(Request, tag="update"):
    chosen: Chosen
    changes: dict[str, Any]
    more_time: Seconds | None = None


class Rerun(Request, tag="rerun"):
    chosen: Chosen
    changes: dict[str, Any]
    failed: bool = False


class Clean(Request, tag="clean"):
    chosen: Chosen
    older_than: Seconds = 0
    cursor: Count = 0


class Pause(Request, tag="pause"):
    paused: bool
    queue: str | None = None


class SetDefault(Request, tag="set-default"):
    name: str
    value: Any = None
    queue: str | None = None


class Settings(Request, tag="settings"):
    pass


class Status(Request, tag="status"):
    pass


class ShutDown(Request, tag="shut-down"):
    pass


_BY_OP = {kind.__struct_config__.tag: kind for kind in Request.__subclasses__()}


def read_request(message: dict[str, Any]) -> Request:
    op = message.get("op")
    if not isinstance(op, str) or op not in _BY_OP:
        raise BadInput(
            f"the daemon knows no request {op!r:.80}; after an upgrade, run obit daemon stop"
        )
    request: Request = _convert(message, _BY_OP[op], f"the {op} request")
    return request


def read_changes(data: dict[str, Any]) -> JobSpec:
    """A spec with only some of its fields."""
    try:
        return JobSpec.from_request(data)
    except BadInput as error:
        raise BadInput(f"the job is malformed: {error!s:.300}") from None


def read_spec(data: dict[str, Any]) -> JobSpec:
    spec = read_changes(data)
    if not 0 < len(spec.steps) <= MAX_STEPS or not all(step.argv for step in spec.steps):
        raise BadInput(f"a job needs from 1 to {MAX_STEPS} steps, each with a command")
    indices = spec.array.indices if spec.array else (0,)
    if not 0 < len(indices) <= MAX_ARRAY or len(set(indices)) < len(indices):
        raise BadInput(f"an array needs from 1 to {MAX_ARRAY} indices, all different")
    try:
        for text in (spec.title, *(word for step in spec.steps for word in step.argv)):
            spelled_out(text)
    except (ValueError, OverflowError, MemoryError):  # what follows the NUL is no placeholder
        raise BadInput("a job's name and arguments cannot hold a NUL") from None
    return spec


def _convert(data: object, kind: type[Any], what: str) -> Any:
    try:
        return msgspec.convert(data, kind)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise BadInput(f"{what} is malformed: {error!s:.300}") from None
