"""Reads the fields of task requests. Nothing that a client sends may upset the keeper."""

from __future__ import annotations

import os

from obit.model.errors import BadInput, ObitError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from obit.keeper.channel import Message

_HIGHEST_DESCRIPTOR = 1023


def _is_word(value: object) -> bool:
    try:
        if not isinstance(value, str) or "\0" in value:
            return False
        return value.isascii() or bool(os.fsencode(value))
    except UnicodeEncodeError:  # a surrogate that stands for no byte
        return False


def integer(request: Message, name: str) -> int:
    value = request.get(name)
    if type(value) is not int or not 0 <= value < 1 << 31:
        raise BadInput(f"{name}: {value!r} is not a whole number from 0 up")
    return value


def text(request: Message, name: str) -> str | None:
    value = request.get(name)
    if value is not None and not _is_word(value):
        raise BadInput(f"{name}: {value!r} is not usable text")
    return value


def command(request: Message) -> list[str]:
    argv = request.get("argv")
    if not isinstance(argv, list) or not argv or not all(map(_is_word, argv)):
        raise BadInput("argv: give a list of one or more strings, none with a NUL")
    return argv


def environment(request: Message, inherited: dict[str, str]) -> dict[str, str | None]:
    """As changes to what a task would inherit from the job."""
    env = request.get("env", {})
    if not isinstance(env, dict):
        raise BadInput("env: give an object of names and values")
    changes = {name: value for name, value in env.items() if inherited.get(name, 0) != value}
    for name, value in changes.items():
        if not (name and _is_word(name) and "=" not in name and (value is None or _is_word(value))):
            raise BadInput(f"env: {name!r} cannot be set to {value!r}")
    if request.get("clear_env"):
        changes |= dict.fromkeys(inherited.keys() - env.keys())
    return changes


def descriptors(request: Message, received: list[int]) -> dict[int, int]:
    """By the number that the task knows each by. 0, 1 and 2 are /dev/null unless given."""
    targets = request.get("targets", [])
    if not isinstance(targets, list) or not all(
        type(target) is int and 0 <= target <= _HIGHEST_DESCRIPTOR for target in targets
    ):
        raise BadInput(f"targets: give a list of numbers from 0 to {_HIGHEST_DESCRIPTOR}")
    if not len(targets) == len(set(targets)) == len(received):
        raise BadInput(f"targets: give one number for each descriptor; {len(received)} arrived")
    fds = dict(zip(targets, received, strict=True))
    if missing := {0, 1, 2} - fds.keys():
        try:
            fds |= dict.fromkeys(missing, os.open(os.devnull, os.O_RDWR))
        except OSError as error:  # the keeper is out of descriptors
            raise ObitError(f"cannot start a task: {error.strerror}") from None
    return fds
