"""Thermos tasks as JSON, alone or inside Aurora jobs. A task is a job, and a process a step."""

from __future__ import annotations

import json
from itertools import pairwise
from typing import Any

from obit.formats.source import TOO_DEEP, JobFile, Source, abridged, at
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
from obit.formats.templates import Templates
from obit.model.arrays import parse_array
from obit.model.errors import BadInput, nearest
from obit.model.graph import check_step_count, check_step_name, check_steps
from obit.model.options import choice
from obit.model.spec import JobSpec, Step
from obit.model.units import parse_amount, parse_count, parse_duration, parse_integer, parse_size

Scopes = tuple[dict[str, Any], ...]

_MIN_DURATION = 5.0
_LOG_SIZE = 100 << 20
_LOG_FOLDER = ".logs"
_AURORA_KEYS = ("task", "name", "instances", "instance", "max_task_failures", "priority")
# The rest of Aurora's schema, which is for its scheduler.
_SCHEDULER_KEYS = (
    *("role", "cluster", "environment", "contact", "tier", "production", "service", "announce"),
    *("cron_schedule", "cron_collision_policy", "update_config", "health_check_config"),
    *("lifecycle", "container", "metadata", "task_links", "executor_config", "enable_hooks"),
    *("partition_policy", "sla_policy"),
)


def _whole(parse: Parser) -> Parser:
    """A parser that takes 3.0 for 3, since some writers of JSON have only floats."""
    return typed(lambda n: parse(int(n) if n % 1 == 0 else n), int, float)


_count = _whole(parse_count)
_seconds = typed(parse_duration, int, float)
_bytes = typed(parse_size, int, float)
_amount = typed(parse_amount, int, float)

_RESOURCES = {"cpu": _amount, "ram": _bytes, "disk": _bytes, "gpu": _amount}
_REQUESTS = {"cpu": "cpus", "ram": "request_memory", "disk": "request_disk", "gpu": "gpus"}
_LOGGER: dict[str, Parser] = {
    "destination": typed(choice("file", "console", "both", "none").parse, str),
    "mode": typed(choice("standard", "rotate").parse, str),
    "rotate": lambda value: read_table(value, {"log_size": _bytes, "backups": _count}),
}
_PROCESS: dict[str, Parser] = {
    "name": words,
    "cmdline": string,
    "max_failures": _count,
    "daemon": boolean,
    "ephemeral": boolean,
    "min_duration": _seconds,
    "final": boolean,
    "logger": lambda value: read_table(value, _LOGGER),
    "resources": lambda value: read_table(value, _RESOURCES),
}
_TASK: dict[str, Parser] = {
    "name": words,
    "processes": typed(list, list),
    "constraints": list_of(lambda value: read_table(value, {"order": list_of(words)})),
    "resources": lambda value: read_table(value, _RESOURCES),
    "max_failures": _count,
    "max_concurrency": _count,
    "finalization_wait": _seconds,
    "user": string,
}


def read(source: Source) -> JobFile:
    document = _parse(source)
    reader = _Reader()
    with at(source.name):
        if isinstance(document, dict) and "jobs" in document:
            jobs = within("jobs", list_of(reader.job), document["jobs"])
        elif isinstance(document, list):
            jobs = list_of(reader.job)(document)
        else:
            jobs = [reader.job(document)]
        if not jobs:
            raise BadInput("there is no job in it")
    warnings = [f"{source.name}: {warning}" for warning in dict.fromkeys(reader.warnings)]
    return JobFile(dialect="thermos", jobs=list(jobs), warnings=warnings)


def _parse(source: Source) -> Any:
    try:
        return json.loads(source.text, object_pairs_hook=_without_duplicates)
    except json.JSONDecodeError as error:
        place = f"{source.line(error.lineno)}, column {error.colno}"
        raise BadInput(f"{place}: not valid JSON: {_cause(error)}") from None
    except RecursionError:  # the parser descends into each bracket
        raise BadInput(f"{source.name}: {TOO_DEEP}") from None
    except ValueError as error:  # a duplicate key, or an integer of thousands of digits
        raise BadInput(f"{source.name}: {error}") from None


def _cause(error: json.JSONDecodeError) -> str:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if after.startswith(("//", "/*", "#")):
        return "it cannot hold comments"
    # Python 3.13 points at such a comma, and earlier ones at the bracket after it.
    if (before.endswith(",") and after.startswith(("]", "}"))) or "trailing comma" in error.msg:
        return "remove the comma before the closing bracket"
    found = after.partition("\n")[0][:30]
    return f"{error.msg.removesuffix(' at')}, at {repr(found) if found else 'the end'}"


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table:
            raise BadInput(f"duplicate key {abridged(key, 80)!r} in one object")
        table[key] = value
    return table


class _Reader:
    def __init__(self) -> None:
        self.warnings: list[str] = []
        self._templates = Templates()

    def job(self, value: object) -> JobSpec:
        table = expect(value, dict)
        if "task" not in table and ("processes" in table or not table.keys() & _SCHEDULER_KEYS):
            return self._task(table, ())
        _check_spelling(table)
        job: JobSpec = within("task", lambda task: self._task(task, (table,)), table["task"])
        parsers = {
            "name": lambda name: self._name(name, (table,)),
            "instances": _whole(_instances),
            "instance": _count,
            "max_task_failures": _whole(parse_integer),
            "priority": _whole(parse_integer),
        }
        fields = read_table({key: table.get(key) for key in parsers}, parsers)
        if array := fields.pop("instances", None):
            fields["array"] = array
        if index := fields.pop("instance", 0):  # what Aurora hands to one instance's executor
            fields["array"] = parse_array(index)
        failures = fields.pop("max_task_failures", 1)
        if failures > 1:
            fields["retries"] = failures - 1
        elif failures < 0:
            self.warnings.append("max_task_failures: obit retries a bounded number of times only")
        if unused := [key for key in table if key not in _AURORA_KEYS and table[key]]:
            listed = abridged(", ".join(unused))
            self.warnings.append(f"these keys of an Aurora job mean nothing here: {listed}")
        return job.replace(**fields)

    def _name(self, value: object, scopes: Scopes) -> str:
        name = words(value)
        filled = self._templates.fill(name, scopes)
        if "\0" in filled:
            raise BadInput(f"unfilled template in {name!r}: a name must be known before the start")
        return filled

    def _task(self, value: Any, outer: Scopes) -> JobSpec:
        fields = read_table(value, _TASK, required=("processes",))
        scopes = (value, *outer)
        processes = fields.pop("processes")
        within("processes", check_step_count, len(processes))
        steps = within("processes", list_of(lambda p: self._process(p, scopes)), processes)
        after = self._orders(fields.pop("constraints", ()), steps, scopes)
        fields["steps"] = tuple(
            step.replace(after=tuple(after[step.name])) if after[step.name] else step
            for step in steps
        )
        check_steps(fields["steps"])
        if all(step.ephemeral for step in steps):
            self.warnings.append("all processes are ephemeral, so the task ends before any begins")
        if "name" in fields:
            fields["name"] = within("name", lambda name: self._name(name, scopes), fields["name"])
        if "finalization_wait" in fields:
            fields["grace"] = fields["finalization_wait"]
        if fields.pop("user", None):
            self.warnings.append("user means nothing here: a job runs as whoever starts it")
        if any(step.output in ("file", "both") for step in steps):
            fields["log_dir"] = _LOG_FOLDER
        requests = {_REQUESTS[key]: amount for key, amount in fields.pop("resources", {}).items()}
        return JobSpec(dialect="thermos", **fields, **requests)

    def _process(self, value: Any, outer: Scopes) -> Step:
        fields = read_table(value, _PROCESS, required=("name", "cmdline"))
        scopes = (value, *outer)
        fields["name"] = within(
            "name", lambda name: check_step_name(self._name(name, outer)), fields["name"]
        )
        command = within(
            "cmdline", lambda text: self._templates.fill(text, scopes), fields.pop("cmdline")
        )
        fields.setdefault("min_duration", _MIN_DURATION)
        if fields.pop("resources", None):
            self.warnings.append("a process's own resources mean nothing, here or in Thermos")
        if logger := fields.pop("logger", None):
            fields["output"] = logger.get("destination", "file")
            if logger.get("mode") == "rotate":
                rotate = logger.get("rotate", {})
                fields["rotate_size"] = rotate.get("log_size", _LOG_SIZE)
                fields["rotate_backups"] = rotate.get("backups", Step.rotate_backups)
        return Step(argv=("bash", "-c", command), **fields)

    def _orders(
        self, constraints: list[dict[str, Any]], steps: list[Step], scopes: Scopes
    ) -> dict[str, dict[str, None]]:
        """For each step, the steps that it waits for, as an ordered set."""
        after: dict[str, dict[str, None]] = {step.name: {} for step in steps}

        def known(value: object) -> str:
            if (name := self._name(value, scopes)) not in after:
                raise BadInput(f"unknown step {name!r}{nearest(name[:80], list(after))}")
            return name

        for index, constraint in enumerate(constraints):
            order = list(constraint.get("order", ()))
            for first, second in pairwise(
                within(f"constraints[{index}].order", list_of(known), order)
            ):
                after[second][first] = None
        return after


def _check_spelling(job: dict[str, Any]) -> None:
    """Refuse a key that is nearly a known one. Any other may hold a template's value."""
    missing = [key for key in _AURORA_KEYS if key not in job]
    for key in job:
        known = key in _AURORA_KEYS or key in _SCHEDULER_KEYS
        if not known and (hint := nearest(key[:80], missing, cutoff=0.75)):
            raise BadInput(f"unknown key {abridged(key, 80)!r}{hint}")
    if "task" not in job:
        raise BadInput("the key 'task' is missing")


def _instances(value: int) -> object:
    count = parse_count(value)
    if not count:
        raise BadInput("a job needs at least one instance")
    return parse_array(f"0-{count - 1}") if count > 1 else None
