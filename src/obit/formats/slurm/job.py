"""From sbatch's options and a script to a job."""

import os
import re
import time
from collections.abc import Mapping, Sequence
from typing import Any

from obit.formats.batch.begin import slurm_begin
from obit.formats.batch.commands import look_alikes
from obit.formats.batch.options import Option, Options
from obit.formats.batch.script import check_for_others, directives, said, script_job, shares_a_file
from obit.formats.batch.values import LOGIN_VARIABLES, array, split_list, umask, variables
from obit.formats.slurm.environment import environment, file_name
from obit.formats.slurm.from_pbs import options_from_pbs
from obit.formats.slurm.grammar import GRAMMAR, OLD_NAMES, from_environment
from obit.formats.slurm.ids import obit_id
from obit.formats.slurm.resources import MEMORY_OPTIONS, resources
from obit.formats.source import MAX_FILE, JobFile, Source, Topic, at
from obit.model.arrays import Dependency
from obit.model.errors import BadInput
from obit.model.options import parse_text
from obit.model.placeholders import placeholder
from obit.model.signals import parse_signal
from obit.model.spec import JobSpec
from obit.model.units import format_duration, parse_count, parse_integer

_DEFAULT_LEAD = 60
_DEFAULT_NICE = 100
_MAY_BE_EMPTY = ("array", "chdir", "error", "input", "job-name", "output")
_RIVALS = (MEMORY_OPTIONS, ("requeue", "no-requeue"), ("nice", "priority"))
# Each condition's nearest here, and how that differs.
_CONDITIONS: dict[str, tuple[Any, str]] = {
    "afterok": ("success", ""),
    "afternotok": ("failure", ""),
    "afterany": ("any", ""),
    "afterburstbuffer": ("any", ""),
    "after": ("any", "waits here for those jobs to end, not to start"),
    "aftercorr": ("success", "waits here for the whole array, not for one task of it"),
}


def wrapped(command: str) -> Source:
    """The script of `--wrap`. Directives within the command are not read."""
    return Source(name="wrap", text=f"#!/bin/sh\n:\n{command}\n")


def read(
    source: Source,
    options: Sequence[Option] = (),
    arguments: Sequence[str] = (),
    environ: Mapping[str, str] = os.environ,
) -> JobFile:
    """Read a script.

    `options` are from `GRAMMAR.parse`. They beat SBATCH_* variables, which beat the script.
    """
    request = Options([])
    only_its_own = any(option.name == "ignore-pbs" for option in options)
    reads_pbs = not only_its_own and not re.search(r"(?m)^#SBATCH\b", source.text)
    if reads_pbs:
        _take(request, list(options_from_pbs(source, request)))
    for place, words in directives(source, "#SBATCH", request.warnings, pbs=False):
        found, strays = GRAMMAR.parse_directive(words, place)
        if strays and strays[0].lower() in ("hetjob", "packjob", ":"):
            raise BadInput(f"{place}: obit does not run heterogeneous jobs; submit each part alone")
        if strays:
            raise BadInput(
                f"{place}: {strays[0][:80]!r} follows no option; quote a value that has spaces, "
                "put none around =, and begin a comment with #"
            )
        _take(request, found)
    if not reads_pbs or not request.by_name:
        has_own = only_its_own or bool(request.by_name)
        check_for_others(source, "#PBS", request.warnings, has_own=has_own)
    _take(request, [*from_environment(environ), *options])
    if source.name == "standard input":
        source = source.replace(name="sbatch")
    job = _job(script_job(source, arguments), request, environ)
    if shares_a_file(job) and not job.append:
        request.warn(
            "output" if "output" in request and shares_a_file(job, "stdout") else "error",
            "is one file for all the array's tasks, and each empties it; put %a in its name, or"
            " add --open-mode=append",
        )
    return JobFile(dialect="slurm", jobs=[job], warnings=request.warnings, topics=request.topics)


def _take(request: Options, options: Sequence[Option]) -> None:
    for given in options:
        option = given.replace(name=OLD_NAMES.get(given.name, given.name))
        if option.name in _MAY_BE_EMPTY and not option.value:
            request.warn(option, "is empty, and is ignored")
            continue
        rivals = next((group for group in _RIVALS if option.name in group), ())
        for rival in rivals:
            if option.place and rival != option.name and rival in request:
                request.warn(rival, f"is ignored, as --{option.name} takes its place")
        request.add(option, instead_of=rivals)
        if option.name == "partition":
            request.warn_of_site_queue(option)
        elif option.name not in GRAMMAR.understood:
            request.pass_over(option, GRAMMAR.hint(option))


def _job(program: JobSpec, request: Options, environ: Mapping[str, str]) -> JobSpec:
    nice = request.get("nice", lambda text: parse_integer(text or _DEFAULT_NICE))
    written = request.values()  # a real sbatch would refuse what `resources` adds to them
    job = program.replace(
        dialect="slurm",
        foreign=said(
            options=written,
            queue=request.text("partition").partition(",")[0] or None,
            account=request.text("account") or None,
            requeue="no-requeue" not in request,
        ),
        **look_alikes("slurm"),
        **resources(request),
        **said(
            preferred_queue=request.text("partition").partition(",")[0] or None,
            partition=request.text("partition") or None,
            account=request.text("account") or None,
            name=request.get("job-name", parse_text),
            folder=request.get("chdir", parse_text),
            array=request.get("array", array),
            after=request.get("dependency", lambda text: _dependencies(request, text)) or None,
            hold="hold" in request or None,
            begin=request.get("begin", lambda text: slurm_begin(text, time.time())),
            priority=request.get("priority", _priority) if nice is None else -nice,
            append=request.get("open-mode", appends),
        ),
    )
    exported, kept = request.get("export", _exports) or ({}, None)
    if "export-file" in request:
        exported = (request.get("export-file", _exported_file) or {}) | exported
        kept = kept if "export" in request else []
    if "SLURM_UMASK" in environ:
        with at("SLURM_UMASK"):
            job = job.replace(umask=umask(environ["SLURM_UMASK"]))
    if kept is not None:
        slurms = [name for name in environ if re.match("SLURM_(?!ARRAY_|RESTART_COUNT)", name)]
        job = job.replace(keep_env=(*LOGIN_VARIABLES, *kept, *slurms))
    return job.replace(
        env=exported | environment(job, request),
        retry_env={"SLURM_RESTART_COUNT": placeholder("restarts")},
        **_streams(job, request),
        **_warning(job, request),
    )


def _streams(job: JobSpec, request: Options) -> dict[str, str]:
    def path(name: str, default: str) -> str:
        pattern = request.get(name, parse_text) or default
        return os.devnull if pattern.lower() == "none" else file_name(pattern, bool(job.array))

    default = "slurm-%A_%a.out" if job.array else "slurm-%j.out"
    return {
        "stdin": path("input", os.devnull),
        "stdout": path("output", default),
        "stderr": path("error", request.text("output", default)),
    }


def appends(mode: str) -> bool:
    """True if `--open-mode` says to append. Slurm reads only its first letter."""
    if not mode.lower().startswith(("a", "t")):
        raise BadInput(f"{mode!r} is not a mode; write append or truncate")
    return mode.lower().startswith("a")


def _priority(text: str) -> int:
    return (1 << 32) - 2 if text.upper() == "TOP" else parse_count(text)


def _exports(text: str) -> tuple[dict[str, str], list[str] | None]:
    """The variables to set, and the submitter's to keep, or None for all of them."""
    parts = split_list(text)
    env, kept = variables(part for part in parts if part.upper() not in ("ALL", "NONE", "NIL"))
    return env, None if any(part.upper() == "ALL" for part in parts) else kept


def _exported_file(name: str) -> dict[str, str]:
    """Variables with a NUL between them, from a file or from a descriptor of that number."""
    try:
        with open(f"/dev/fd/{name}" if name.isdigit() else name, "rb") as file:
            entries = os.fsdecode(file.read(MAX_FILE)).split("\0")
    except OSError as error:
        raise BadInput(error.strerror) from None
    return {key: value for key, equals, value in (e.partition("=") for e in entries) if equals}


def _signal(text: str) -> tuple[bool, int, float]:
    """`[R][B]:SIG[@SECONDS]`: whether it is for the batch shell, the signal, and how early."""
    flags, _, rest = text.rpartition(":")
    name, at, lead = rest.partition("@")
    if flags.upper().strip("BR:"):
        raise BadInput("write USR1@60, or B:USR1@60 for the batch shell")
    return "B" in flags.upper(), parse_signal(name), parse_count(lead) if at else _DEFAULT_LEAD


def _warning(job: JobSpec, request: Options) -> dict[str, Any]:
    if not (asked := request.get("signal", _signal)):
        return {}
    batch, number, lead = asked
    foreign = {**job.foreign, "signal": {"number": number, "lead": lead, "batch": batch}}
    if job.time is None:
        request.warn("signal", "is never sent, as the job has no --time")
        return {"foreign": foreign}
    if lead >= job.time:
        # Slurm sends it at once, which would kill a script that has yet to set its trap.
        lead = job.time / 2
        request.warn("signal", f"is earlier than the start; it comes after {format_duration(lead)}")
    return {
        "foreign": foreign,
        "warn": (number, float(lead)),
        "to": "leader" if batch else "handlers",
    }


def _dependencies(request: Options, text: str) -> tuple[Dependency, ...]:
    if "?" in text:
        request.warn("dependency", "waits here for all of its conditions, not for any one")
    after = []
    for condition in filter(None, re.split("[,?]", text)):
        kind, *jobs = condition.lower().split(":")
        if kind == "singleton":
            request.warn(
                "dependency", "has singleton, which is obeyed by sbatch alone", Topic.SINGLETON
            )
            continue
        if kind[:1].isdigit():
            kind, jobs = "afterany", [kind, *jobs]
        if kind not in _CONDITIONS or not jobs:
            raise BadInput("write afterok:ID, afternotok:ID or afterany:ID")
        on, difference = _CONDITIONS[kind]
        if difference:
            request.warn("dependency", difference)
        after += [Dependency(id=obit_id(job), on=on) for job in jobs]
    return tuple(after)
