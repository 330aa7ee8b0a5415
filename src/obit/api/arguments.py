"""What the API's callers pass, made into a JobSpec."""

import os
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any, Literal, TypedDict

from obit.model.errors import BadInput
from obit.model.graph import check_steps
from obit.model.settings import parse_setting, spec_from_settings
from obit.model.spec import JobSpec, command_job

PathLike = str | os.PathLike[str]
Command = Sequence[PathLike] | JobSpec
Duration = float | str | timedelta
Size = int | str
Signal = int | str


class Settings(TypedDict, total=False):
    """The options of `obit run`, with `_` for `-`. A number is seconds or bytes."""

    name: str
    log_dir: PathLike
    max_log: Size | None
    tty: bool
    nice: int | None
    sample: bool
    crashes: str
    trace: bool
    on_end: str
    on_end_timeout: Duration
    grace: Duration
    signal: Signal
    scope: Literal["cascade", "tree", "leader"]
    hold_back: Duration
    leftovers: Literal["stop", "wait", "fail"]
    before_stop: str
    before_stop_timeout: Duration
    to: Literal["handlers", "leader", "tree"]
    time: Duration | None
    warn: str | tuple[Signal, float | str] | None
    cpu_time: Duration | None
    memory: Size | None
    soft_memory: Size | None
    disk: Size | None
    processes: int | None
    start_timeout: Duration | None
    idle_timeout: Duration | None
    enforcement: Literal["auto", "cgroup", "proc"]
    retries: int
    retry_on: str | Sequence[str]
    retry_delay: Duration
    retry_backoff: float
    retry_raise: float


def as_words(values: Iterable[PathLike]) -> list[str]:
    if isinstance(values, str | bytes):
        raise BadInput(f"{values!r} is one string; give a list, such as ['sh', '-c', ...]")
    try:
        found = list(map(os.fsdecode, values))
    except TypeError as error:  # a number, most likely
        raise BadInput(f"arguments must be strings or paths: {error}") from None
    if any("\0" in word for word in found):
        raise BadInput("an argument cannot hold a NUL")
    return found


def plain(value: object) -> object:
    if isinstance(value, timedelta):
        return value.total_seconds()
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def setting(name: str, value: object) -> Any:
    """One setting, checked and parsed. None stays None."""
    return parse_setting(name, plain(value))


def check_stream(name: str, stream: Any) -> None:
    try:
        fd = stream if stream is None or isinstance(stream, int) else stream.fileno()
        if fd is not None and fd >= 0:
            os.fstat(fd)
    except (AttributeError, OSError, ValueError):  # a file's name, a StringIO, or a closed file
        raise BadInput(f"{name}: {stream!r} is not an open file or descriptor") from None


def spec_of(
    command: Command, env: Mapping[str, str] | None, settings: Mapping[str, object]
) -> JobSpec:
    if not isinstance(command, JobSpec):
        if not (argv := as_words(command)):
            raise BadInput("the command is empty")
        command = command_job(argv)
    else:
        check_steps(command.steps)
    spec = spec_from_settings({name: plain(value) for name, value in settings.items()}).over(
        command
    )
    if not env:
        return spec
    try:
        names, values = as_words(env), as_words(env.values())
    except BadInput as error:
        raise BadInput(f"env: {error}") from None
    if bad := [name for name in names if not name or "=" in name]:
        raise BadInput(f"{bad[0]!r} cannot be the name of a variable")
    return spec.replace(env={**spec.env, **dict(zip(names, values, strict=True))})
