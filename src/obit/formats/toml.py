"""obit's own job files. schemas/job.json describes the same keys, and a test holds them equal."""

from __future__ import annotations

import re
import tomllib
from typing import TYPE_CHECKING, Any

from obit.formats.source import MAX_NESTING, TOO_DEEP, JobFile, Source, at
from obit.formats.table import boolean, expect, list_of, read_table, string, typed, within, words
from obit.model.errors import BadInput, nearest
from obit.model.graph import check_step_count, check_step_name, check_steps
from obit.model.placeholders import placeholder
from obit.model.settings import BY_NAME, Setting, choice, parse_factor, parse_retry_on
from obit.model.spec import JobSpec, Step, command_job
from obit.model.units import parse_count, parse_duration, parse_size

if TYPE_CHECKING:
    from obit.formats.table import Parser

_PLACEHOLDERS = ("id", "array_id", "index", "attempt", "name", "host", "user")
_STEP_ENDINGS = ("exited", "signalled", "launch-failed")
# Without a pause, a step that is run again without limit could spin.
_PAUSE = 1.0

_PLAIN_WORDS = re.compile(r"[ \t]*+[\w./+-]++(?>([ \t]++[\w./+,:=@%-]++)*)[ \t\n]*+", re.ASCII)
# The words that only a shell can carry out, or that mean something else as a program.
_SHELL_WORDS = frozenset(
    """. alias bg break case cd command continue do done echo elif else esac eval exec exit export
    fc fg fi for getopts hash if jobs kill local pwd read readonly return set shift source then
    times trap type ulimit umask unalias unset until wait while""".split()  # noqa: SIM905
)
_STEP_TABLE = r"(?m)^\[(?:\[steps\]|steps\.[\w-]++)\]"
# tomllib takes quadratic time over the parts of one dotted key.
_DEEP_KEY = rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{MAX_NESTING}}}"""


def read(source: Source) -> JobFile:
    document = _parse(source)
    with at(source.name):
        return JobFile(dialect="toml", jobs=[_job(document)], warnings=[])


def _parse(source: Source) -> dict[str, Any]:
    if deep := re.search(_DEEP_KEY, source.text):
        raise BadInput(f"{source.line_at(deep.start())}: {TOO_DEEP}")
    if tables := len(re.findall(_STEP_TABLE, source.text)):
        with at(source.name):  # to parse too many first would take seconds
            check_step_count(tables)
    try:
        return tomllib.loads(source.text)
    except RecursionError:  # tomllib descends into each bracket
        raise BadInput(f"{source.name}: {TOO_DEEP}") from None
    except ValueError as error:  # bad syntax, or an integer of thousands of digits
        cause, _, place = str(error).partition(" (at ")
        found = re.match(r"line (\d+)", place)
        lines = source.text.rstrip("\n").split("\n")
        number = min(int(found[1]), len(lines)) if found else len(lines)
        line = lines[number - 1].strip()[:80]
        if cause.startswith(("Cannot declare", "Cannot overwrite")):
            cause = "duplicate key or step"
        elif re.fullmatch(r"""[\w-]+\s*=\s*[^"'\[{\s].*""", line):
            cause = "text needs straight quotes, as do durations and sizes with units"
        with at(source.line(number) if place else source.name):
            raise BadInput(f"not valid TOML: {cause}" + (f": {line}" if place else "")) from None


def _job(document: dict[str, Any]) -> JobSpec:
    fields = read_table(document, JOB_KEYS)
    shell = fields.pop("shell", None)
    if ("command" in fields) == ("steps" in fields):
        both = "command" in fields
        raise BadInput(
            "there are both a command and steps; make the command one of the steps"
            if both
            else 'there is nothing to run; write command = "..." or a [steps.NAME] table'
        )
    if "command" in fields:
        command = fields.pop("command")
        steps: tuple[Step, ...] = (Step(name=_name_of(command), argv=_argv(command, shell)),)
    else:
        steps = tuple(
            Step(argv=_argv(step.pop("command"), shell), **step) for step in fields.pop("steps")
        )
        within("steps", check_steps, steps)
    return JobSpec(dialect="toml", steps=steps, **fields)


def _name_of(command: str | tuple[str, ...]) -> str:
    program = command.split()[0] if isinstance(command, str) else command[0]
    return command_job([program]).title[:60] if _PLAIN_WORDS.fullmatch(program) else "job"


def _argv(command: str | tuple[str, ...], shell: tuple[str, ...] | None) -> tuple[str, ...]:
    """Like make, start no shell for a command that has nothing for a shell to do."""
    if not isinstance(command, str):
        return command
    if shell is None and _PLAIN_WORDS.fullmatch(command):
        argv = tuple(command.split())
        if argv[0] not in _SHELL_WORDS:
            return argv
    return (*(shell or ("/bin/sh",)), "-c", command)


def _command(value: object) -> str | tuple[str, ...]:
    if isinstance(expect(value, str, list), str):
        return words(value)
    argv: tuple[str, ...] = list_of(string)(value)
    if not argv or not argv[0]:
        raise BadInput("it names no program")
    return argv


def _shell(value: object) -> tuple[str, ...]:
    shell = _command(value)
    return tuple(shell.split()) if isinstance(shell, str) else shell


def _names(value: object) -> tuple[str, ...]:
    names = [value] if isinstance(expect(value, str, list), str) else value
    return tuple(dict.fromkeys(list_of(words)(names)))


def _path(value: object) -> str:
    def fill(found: re.Match[str]) -> str:
        if found[1] is None:
            return found[0][0]
        if found[1] not in _PLACEHOLDERS:
            hint = nearest(found[1], _PLACEHOLDERS) or f"; there are {', '.join(_PLACEHOLDERS)}"
            raise BadInput(f"the template {found[0]} cannot be filled{hint}")
        return placeholder(found[1], int(found[2] or 0))

    return re.sub(r"\{\{|\}\}|\{(\w+)(?::(\d\d?))?\}", fill, words(value))


def _env(value: object) -> dict[str, str]:
    def variable(entry: object) -> str:
        expect(entry, str, int, float, bool)
        return string(entry) if isinstance(entry, str) else str(entry).lower()

    table = expect(value, dict)
    for name in table:
        if not name or "=" in name or "\0" in name:
            raise BadInput(f"{name!r} cannot name an environment variable")
    return {name: within(name, variable, entry) for name, entry in table.items()}


def _step_endings(value: str | list[str | int]) -> tuple[str, ...]:
    endings = parse_retry_on(value)
    for ending in endings:
        if ending not in _STEP_ENDINGS and not ending.startswith("exit:"):
            raise BadInput(f"{ending} ends the whole job; put it in the job's own retry_on")
    return endings


def _step(value: object) -> dict[str, Any]:
    """The fields of a Step, with its command still as written."""
    if not isinstance(value, dict):
        return {"command": _command(value)}
    fields = read_table(value, STEP_KEYS, required=("command",))
    for one, other in (("retries", "max_failures"), ("retry_delay", "min_duration")):
        if one in fields and other in fields:
            raise BadInput(f"{one} and {other} say the same thing; keep one")
    if "retries" in fields:
        fields["max_failures"] = fields.pop("retries") + 1
    if "retry_delay" in fields:
        fields.update(min_duration=fields.pop("retry_delay"), backoff=JobSpec.retry_backoff)
    if "retry_backoff" in fields:
        fields["backoff"] = fields.pop("retry_backoff")
    if fields.get("retry_on") and fields.get("max_failures", 1) == 1:
        raise BadInput("retry_on says when to retry; give retries too")
    if fields.get("daemon") or fields.get("max_failures") == 0:
        fields.setdefault("min_duration", _PAUSE)
    return fields


def _listed_step(value: object) -> dict[str, Any]:
    fields = _step(expect(value, dict))
    if "name" not in fields:
        raise BadInput("the key 'name' is missing")
    return fields


def _steps(value: Any) -> list[dict[str, Any]]:
    check_step_count(len(expect(value, dict, list)))
    if isinstance(value, list):
        return list(list_of(_listed_step)(value))
    steps = []
    for name, entry in value.items():
        steps.append(within(name, _step, entry))
        if steps[-1].setdefault("name", name) != name:
            raise BadInput(f"step {name!r} has a second name; remove its name key")
    return steps


def _setting(setting: Setting) -> Parser:
    if not setting.value:
        return boolean
    if setting.value.endswith(",..."):
        return typed(setting.parse, str, int, list) if setting.name == "after" else _retry_on
    if setting.value in ("D", "SIZE", "N", "X"):
        return typed(setting.parse, str, int, float)
    if setting.name in ("signal", "array"):
        return typed(setting.parse, str, int)
    return typed(setting.parse, str)


_retry_on = typed(parse_retry_on, str, list)
_count = typed(parse_count, int, str)
_duration = typed(parse_duration, str, int, float)
_size = typed(parse_size, str, int, float)

_SHARED_KEYS: dict[str, Parser] = {
    "command": _command,
    "max_failures": _count,
    "env": _env,
    "folder": _path,
    "stdout": _path,
    "stderr": _path,
}
STEP_KEYS: dict[str, Parser] = {
    **_SHARED_KEYS,
    "name": typed(check_step_name, str),
    "after": _names,
    "retries": _count,
    "retry_on": typed(_step_endings, str, list),
    "retry_delay": _duration,
    "retry_backoff": typed(parse_factor, str, int, float),
    "min_duration": _duration,
    "daemon": boolean,
    "ephemeral": boolean,
    "final": boolean,
    "output": typed(choice("output", "auto|console|file|both|none", "").parse, str),
    "rotate_size": _size,
    "rotate_backups": _count,
}
JOB_KEYS: dict[str, Parser] = {
    **{name: _setting(setting) for name, setting in BY_NAME.items()},
    **_SHARED_KEYS,
    "steps": _steps,
    "shell": _shell,
    "max_concurrency": _count,
    "finalization_wait": _duration,
    "keep_env": _names,
    "stdin": _path,
    "append": boolean,
    "log_dir": _path,
}
