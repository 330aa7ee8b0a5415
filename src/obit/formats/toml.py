"""obit's own job files. schema.py describes the same keys, and a test holds them equal."""

from __future__ import annotations

import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from typing import Any

from obit.formats.shell import argv_of, name_of
from obit.formats.source import MAX_NESTING, TOO_DEEP, JobFile, Source, at
from obit.formats.table import (
    Parser,
    boolean,
    expect,
    list_of,
    read_table,
    string,
    typed,
    within,
    words,
)
from obit.model.errors import BadInput, nearest
from obit.model.graph import check_step_count, check_step_name, check_steps
from obit.model.options import ENDINGS, FACTOR, FLAG, Option, choice
from obit.model.placeholders import placeholder
from obit.model.settings import BY_NAME
from obit.model.spec import JobSpec, Step
from obit.model.units import parse_count, parse_duration, parse_size

_PLACEHOLDERS = ("id", "array_id", "index", "attempt", "name", "host", "user")
_STEP_ENDINGS = ("exited", "signalled", "launch-failed")
# Without a pause, a step that is run again without limit could spin.
_PAUSE = 1.0

# What other tools call a key, where its spelling would suggest none or the wrong one.
_ELSEWHERE_CALLED = {
    "command": ("run", "script", "cmdline", "exec"),
    "after": ("needs", "depends", "depends_on", "deps", "requires"),
    "folder": ("cwd", "dir", "workdir", "working_dir", "working_directory"),
    "time": ("timeout", "walltime", "time_limit"),
    "memory": ("ram",),
    "env": ("environment",),
}
_OPTIONS_ONLY = (
    *("report", "preserve_status", "enforce"),
    *("each_line", "each_row", "grid", "at_once", "dry_run"),
)
_MOVE_UP = "a key of the whole job goes above the first [table]"

_STEP_TABLE = r"(?m)^\[(?:\[steps\]|steps\.[\w-]++)\]"
# tomllib takes quadratic time over the parts of one dotted key.
_DEEP_KEY = rf"""(?>\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*"|'[^'\n]*+')[ \t]*+){{{MAX_NESTING}}}"""


def read(source: Source) -> JobFile:
    document = _parse(source)
    with at(source.name):
        job = _job(document)
    # Its first step's name would mislead: "fetch failed: step train failed".
    if len(job.steps) > 1 and job.name is None:
        file = os.path.basename(source.name) if source.name != "standard input" else "job"
        job = job.replace(name=os.path.splitext(file)[0])
    warnings = [f"{source.name}: {warning}" for warning in _strays(document)]
    return JobFile(dialect="toml", jobs=[job], warnings=warnings)


def _parse(source: Source) -> dict[str, Any]:
    if deep := re.search(_DEEP_KEY, source.text):
        raise BadInput(f"{source.line_at(deep.start())}: {TOO_DEEP}")
    with at(source.name):  # to parse too many first would take seconds
        check_step_count(_steps_in_sight(source.text) or 1)
    try:
        return tomllib.loads(source.text, parse_float=_decimal)
    except RecursionError:  # tomllib descends into each bracket
        raise BadInput(f"{source.name}: {TOO_DEEP}") from None
    except ValueError as error:  # bad syntax, or an integer of thousands of digits
        cause, _, place = str(error).partition(" (at ")
        found = re.match(r"line (\d+)", place)
        lines = source.text.rstrip("\n").split("\n")
        number = min(int(found[1]), len(lines)) if found else len(lines)
        line = lines[number - 1].strip()[:80]
        with at(source.line(number) if place else source.name):
            words = _cause(cause, line) + (f": {line}" if place else "")
            raise BadInput(f"not valid TOML: {words}") from None


def _steps_in_sight(text: str) -> int:
    """How many steps can be counted without parsing: tables, and the lines of [steps]."""
    lines = text.partition("[steps]\n")[2].partition("\n[")[0]
    names = set(re.findall(r"(?m)^([\w-]++)[ \t]*+[=.]", lines))
    return len(re.findall(_STEP_TABLE, text)) + len(names)


def _decimal(text: str) -> float | str:
    """A decimal, kept as text if a float would change it, as it would the version 3.10."""
    return text if re.fullmatch(r"\d+\.\d+0", text) else float(text)


def _cause(complaint: str, line: str) -> str:
    if complaint.startswith(("Cannot declare", "Cannot overwrite")):
        return "duplicate key or step"
    if complaint.startswith("Unescaped"):
        return "a backslash needs 'single quotes' around its text"
    if re.fullmatch(r"(?i)[\w-]+\s*=\s*(true|false|yes|no)", line):
        return "write true or false, in lower case"
    if re.fullmatch(r"""[\w-]+\s*=\s*[^"'\[{\s].*""", line):
        return "text needs straight quotes, as do durations and sizes with units"
    return complaint


def _strays(document: dict[str, Any]) -> Iterator[str]:
    """Warn of a job's key that stands under a table, where a limit would silently be none."""
    for table, noun in (("env", "variable"), ("steps", "step")):
        entries = document.get(table)
        for key, value in entries.items() if isinstance(entries, dict) else ():
            if key.replace("-", "_") in JOB_KEYS and not isinstance(value, dict):
                yield f"{table}.{key} is read as a {noun} named {key}; {_MOVE_UP}"


def _advice(key: str, keys: Mapping[str, Parser]) -> str:
    if key in _OPTIONS_ONLY:
        return f"; give --{key.replace('_', '-')} on the command line"
    if key in JOB_KEYS:
        return f"; a step cannot have its own, and {_MOVE_UP}"
    if key in STEP_KEYS:
        return "; it is a key of a step, under [steps.NAME]"
    meant = next((name for name in keys if key in _ELSEWHERE_CALLED.get(name, ())), key)
    return nearest(meant, list(keys))


def _job(document: dict[str, Any]) -> JobSpec:
    fields = read_table(document, JOB_KEYS, advice=_advice)
    shell = fields.pop("shell", None)
    if "command" in fields and "steps" in fields:
        raise BadInput("there are both a command and steps; make the command one of the steps")
    if "command" in fields:
        command = fields.pop("command")
        name = name_of(command if isinstance(command, str) else command[0])
        steps: tuple[Step, ...] = (Step(name=name, argv=_argv(command, shell)),)
    elif "steps" in fields:
        steps = tuple(
            Step(argv=_argv(step.pop("command"), shell), **step) for step in fields.pop("steps")
        )
        within("steps", check_steps, steps)
        if all(step.ephemeral for step in steps):
            raise BadInput("steps: all are ephemeral, so the job would end before any began")
    else:
        raise BadInput(
            'there is nothing to run; write command = "..." above the first [table],'
            " or a [steps.NAME] table"
        )
    return JobSpec(dialect="toml", steps=steps, **fields)


def _argv(command: str | tuple[str, ...], shell: tuple[str, ...] | None) -> tuple[str, ...]:
    if not isinstance(command, str):
        return command
    return (*shell, "-c", command) if shell else argv_of(command)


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

    path = words(value)
    if variable := re.search(r"\$\{?[A-Z_]{2,}\}?", path):
        raise BadInput(f"{variable[0]} is not expanded in a path; there are ~, {{user}} and {{id}}")
    return os.path.expanduser(re.sub(r"\{\{|\}\}|\{(\w+)(?::(\d\d?))?\}", fill, path))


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
    endings: tuple[str, ...] = ENDINGS.parse(value)
    for ending in endings:
        if ending not in _STEP_ENDINGS and not ending.startswith("exit:"):
            raise BadInput(f"{ending} ends the whole job; put it in the job's own retry_on")
    return endings


def _step(value: object) -> dict[str, Any]:
    """The fields of a Step, with its command still as written."""
    if not isinstance(value, dict):
        return {"command": _command(value)}
    fields = read_table(value, STEP_KEYS, required=("command",), advice=_advice)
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
        if name.replace("-", "_") in JOB_KEYS and isinstance(entry, int | float):
            raise BadInput(f"{name} is no step; {_MOVE_UP}")
        steps.append(within(name, _step, entry))
        if steps[-1].setdefault("name", name) != name:
            raise BadInput(f"step {name!r} has a second name; remove its name key")
    return steps


def _setting(option: Option) -> Parser:
    return boolean if option.syntax is FLAG else typed(option.syntax.parse, *option.syntax.types)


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
    "retry_backoff": typed(FACTOR.parse, str, int, float),
    "min_duration": _duration,
    "daemon": boolean,
    "ephemeral": boolean,
    "final": boolean,
    "output": typed(choice("auto", "console", "file", "both", "none").parse, str),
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
