"""From qsub's options and a script to a job, with the files and environment that PBS gives it."""

import os
import re
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

from obit.formats.batch.begin import pbs_begin
from obit.formats.batch.commands import look_alikes
from obit.formats.batch.options import Grammar, Option, Options
from obit.formats.batch.script import (
    check_for_others,
    directives,
    said,
    script_job,
    shares_a_file,
    split_words,
)
from obit.formats.batch.values import (
    LOGIN_VARIABLES,
    array,
    from_submitter,
    positive,
    split_list,
    umask,
    variables,
)
from obit.formats.pbs.resources import Chunk, Resources
from obit.formats.source import JobFile, Source
from obit.model.arrays import Dependency
from obit.model.errors import BadInput
from obit.model.options import parse_text
from obit.model.placeholders import module_command, placeholder
from obit.model.settings import BY_NAME
from obit.model.spec import JobSpec, Step, command_job
from obit.model.units import parse_duration, parse_integer

GRAMMAR = Grammar(
    understood="a= C= d= e= F= h j= J= K= l= L= N= o= p= q= S= t= v= V w= W= z version",
    passed_over="A= b= c= D= E f G i= I k= m= M= n P= r= R= T= u= x X",
)

_SUBMITTERS = ("HOME", "LANG", "LOGNAME", "MAIL", "PATH", "SHELL", "TZ")
_CONDITIONS = {"afterok": "success", "afternotok": "failure", "afterany": "any"}
_ATTRIBUTES = ("depend", "block", "umask", "stagein", "stageout", "max_run_subjobs")
_COPY = '[ "$1" -ef "$2" ] || exec cp -Rp -- "$1" "$2"'
_EPILOGUE_TIME = 300.0  # TORQUE's $prologalarm
_JOB_ID = re.compile(r"([0-9]+)(?:\[([0-9]*)\](?:\[[0-9]+\])?)?(?:[.@][\w.@-]+)?")


def read(source: Source, options: Sequence[Option] = (), arguments: Sequence[str] = ()) -> JobFile:
    """Read a script. `options` are from `GRAMMAR.parse`, and beat its directives."""
    warnings: list[str] = []
    prefixes = [option.value for option in options if option.name == "C"]
    prefix = prefixes[-1] if prefixes else os.environ.get("PBS_DPREFIX", "#PBS")
    request = _Request(warnings)
    for place, words in directives(source, prefix, warnings, pbs=True) if prefix else ():
        found, strays = GRAMMAR.parse_directive(words, place)
        request.take(found)
        if strays:
            warnings.append(
                f"{place}: {' '.join(strays)[:120]!r} follows no option, and is ignored"
            )
    check_for_others(source, "#SBATCH", warnings, has_own=bool(request.by_name or prefixes))
    request.take(options)
    arguments = request.get("F", lambda text: split_words(text, comments=False)) or arguments
    shell = request.text("S").partition(",")[0].partition("@")[0]
    if source.name == "standard input":
        source = source.replace(name="STDIN")
    return request.job_file(script_job(source, arguments, shell))


def read_command(argv: Sequence[str], options: Sequence[Option] = ()) -> JobFile:
    """PBS Professional's `qsub [OPTIONS] -- PROGRAM...`."""
    request = _Request([])
    request.take(options)
    return request.job_file(command_job(argv))


class _Request(Options):
    def __init__(self, warnings: list[str]) -> None:
        super().__init__(warnings)
        self._resources = Resources(warnings)
        self._attributes = Options(warnings)
        self._env: dict[str, str] = {}
        self._kept: list[str] = []

    def take(self, options: Sequence[Option]) -> None:
        for option in options:
            self.add(option, instead_of=("t", "J") if option.name in ("t", "J") else ())
            if option.name in ("l", "L"):
                self._resources.add_list(option)
            elif option.name == "W":
                self._take_attributes(option)
            elif option.name == "v":
                env, kept = option.read(lambda text: variables(split_list(text)))
                self._env |= env
                self._kept += kept
            elif option.name == "q":
                self.warn_of_site_queue(option)
            elif option.name not in GRAMMAR.understood:
                self.pass_over(option)

    def _take_attributes(self, option: Option) -> None:
        # A comma parts attributes, and also the conditions within `depend`.
        for entry in re.split(r",(?=\w+=)", option.value):
            name, _, value = entry.partition("=")
            attribute = option.replace(name=name.lower(), value=value, written=f"-W {entry}")
            self._attributes.add(attribute)
            if attribute.name == "block" and attribute.place:
                self.warn(attribute, "is obeyed by qsub alone")
            elif attribute.name not in _ATTRIBUTES:
                self.pass_over(attribute)

    def job_file(self, program: JobSpec) -> JobFile:
        chunks = self._resources.chunks()
        start = placeholder("folder" if "wd" in self._resources else "env:HOME")
        job = program.replace(
            dialect="pbs",
            stdin=os.devnull,
            folder=self.get("d", self._folder) or start,
            foreign=self._foreign(),
            **look_alikes("pbs"),
            **self._resources.fields(chunks),
            **said(
                name=self.get("N", parse_text),
                preferred_queue=self.text("q").partition("@")[0] or "batch",
                account=self.text("A") or None,
                grace=self.get("K", parse_duration),
                priority=self.get("p", parse_integer),
                hold="h" in self or None,
                begin=self.get("a", lambda text: pbs_begin(text, time.time())),
                array=self.get("t", array) or self.get("J", array),
                umask=self._attributes.get("umask", umask),
                nice=self._resources.get("nice", BY_NAME["nice"].syntax.parse),
                after=self._attributes.get("depend", self._dependencies) or None,
                keep_env=None if "V" in self else (*LOGIN_VARIABLES, *self._kept),
            ),
        )
        host = placeholder("host")
        files = {**job.files, "nodes": f"{host}\n" * job.tasks}
        files["gpus"] = "".join(
            f"{host}-gpu{placeholder(f'gpu:{at}')}\n" for at in range(int(job.gpus))
        )
        if job.array and (most := self._attributes.get("max_run_subjobs", positive)):
            job = job.replace(array=job.array.replace(limit=most))
        env = self._environment(job, chunks[0] if chunks else Chunk())
        job = job.replace(env=env, files=files, **self._streams(job, env))
        if shares_a_file(job):
            self.warn(
                "o" if "o" in self and shares_a_file(job, "stdout") else "e",
                "is one file for all the array's tasks, and each empties it; put ^array_index^ in"
                " its name",
            )
        staging = [
            step
            for way in ("stagein", "stageout")
            for step in self._attributes.get(way, partial(_staging, way, env)) or ()
        ]
        job = _with_hooks(job, staging)
        return JobFile(dialect="pbs", jobs=[job], warnings=self.warnings, topics=self.topics)

    def _foreign(self) -> dict[str, Any]:
        hooks = {
            name: self._resources.get(name, from_submitter) for name in ("prologue", "epilogue")
        }
        return said(
            options=self.values(),
            resources=self._resources.values(),
            attributes=self._attributes.values(),
            queue=self.text("q").partition("@")[0] or None,
            account=self.text("A") or None,
            **hooks,
        )

    def _folder(self, text: str) -> str:
        known = {"PBS_O_WORKDIR": placeholder("folder")}
        return from_submitter(_expanded(parse_text(text), known))

    def _dependencies(self, text: str) -> tuple[Dependency, ...]:
        after = []
        for condition in filter(None, text.split(",")):
            kind, *jobs = condition.split(":")
            on: Any = _CONDITIONS.get(kind.lower().removesuffix("array"))
            if kind.lower() in ("after", "afterstart", "afterstartarray"):
                self._attributes.warn("depend", "waits here for those jobs to end, not to start")
                on = "any"
            if on is None and not kind.lower().startswith(("before", "sync", "on", "runone")):
                raise BadInput(
                    f"{kind!r} is not a condition; write afterok, afternotok or afterany"
                )
            if on is None:
                self._attributes.warn("depend", f"has {kind}, which means nothing here")
            else:
                after += [Dependency(id=obit_id(job), on=on) for job in jobs if job]
        return tuple(after)

    def _environment(self, job: JobSpec, first: Chunk) -> dict[str, str]:
        host, number, index = placeholder("host"), placeholder("array_id"), placeholder("index")
        queue = job.foreign.get("queue", "batch")
        env = {f"PBS_O_{name}": placeholder(f"env:{name}") for name in _SUBMITTERS}
        env |= {
            "ENVIRONMENT": "BATCH",
            "PBS_ENVIRONMENT": "PBS_BATCH",
            "PBS_JOBID": f"{number}[{index}].{host}" if job.array else f"{number}.{host}",
            "PBS_JOBNAME": placeholder("name") + (f"-{index}" if "t" in self else ""),
            "PBS_QUEUE": queue,
            "PBS_O_QUEUE": queue,
            "PBS_SERVER": host,
            "PBS_O_HOST": host,
            "PBS_O_WORKDIR": self.get("w", self._folder) or placeholder("folder"),
            "PBS_NODEFILE": placeholder("file:nodes"),
            "PBS_GPUFILE": placeholder("file:gpus"),
            "PBS_NUM_NODES": str(job.nodes),
            "PBS_NUM_PPN": str(first.cpus),
            "PBS_NP": str(int(job.cpus)),
            "PBS_NODENUM": "0",
            "PBS_VNODENUM": "0",
            "PBS_TASKNUM": "1",
            "NCPUS": str(first.threads or first.cpus),
        }
        if "select" in self._resources:
            env["OMP_NUM_THREADS"] = env["NCPUS"]
        if "d" in self and job.folder:
            env["PBS_O_INITDIR"] = job.folder
        if job.time:
            env["PBS_WALLTIME"] = str(int(job.time))
        if job.array:
            env |= {"PBS_ARRAYID": index, "PBS_ARRAY_INDEX": index}
            env["PBS_ARRAY_ID"] = f"{number}[].{host}"
        return env | self._env

    def _streams(self, job: JobSpec, env: dict[str, str]) -> dict[str, str]:
        stdout, stderr = (self._stream(letter, job, env) for letter in "oe")
        join = self.get("j", _join)
        return {
            "stdout": stderr if join == "eo" else stdout,
            "stderr": stdout if join == "oe" else stderr,
        }

    def _stream(self, letter: str, job: JobSpec, env: dict[str, str]) -> str:
        index = placeholder("index")
        host, path = re.findall(r"(?s)^(?:([\w.-]+):)?(.*)", self.text(letter))[0]
        path = _expanded(path, env).replace("^array_index^", index)
        if host and not path.startswith(("/", "\0")):
            path = f"{placeholder('env:HOME')}/{path}" if path else ""
        if not path or path.endswith("/") or _is_folder(path):
            default = f"{job.title.replace('/', '_')}.{letter}{placeholder('array_id')}"
            path = os.path.join(path, default + (f".{index}" if "J" in self else ""))
        # TORQUE numbers each task's file, even one that the script has named.
        numbered = "t" in self and path != os.devnull
        return from_submitter(f"{path}-{index}" if numbered else path)


def _staging(way: str, env: dict[str, str], text: str) -> list[Step]:
    """A copy for each `JOBS_FILE@HOST:STORED_FILE`. Every host is this machine."""
    steps = []
    for number, entry in enumerate(split_list(text.strip("\"'")), 1):
        if not (found := re.fullmatch(r"([^@]+)@[^:]*:(.+)", entry)):
            raise BadInput(f"{entry!r} is not FILE@HOST:FILE")
        own, stored = (
            _expanded(path, env).replace("^array_index^", placeholder("index"))
            for path in found.groups()
        )
        ends = (from_submitter(stored), own) if way == "stagein" else (own, from_submitter(stored))
        argv = ("/bin/sh", "-c", _COPY, way, *ends)
        steps.append(
            Step(name=f"{way} {number}", argv=argv, auxiliary=True, final=way != "stagein")
        )
    return steps


def _with_hooks(job: JobSpec, staging: list[Step]) -> JobSpec:
    own = job.steps[0]
    hooks = [
        Step(
            name=f"pbs-{hook}" if hook == own.name else hook,
            argv=module_command("obit.compat.pbs.hooks", hook, job.foreign[hook]),
            auxiliary=True,
            final=hook == "epilogue",
        )
        for hook in ("prologue", "epilogue")
        if hook in job.foreign
    ]
    before, after = ([step for step in staging if step.final == final] for final in (False, True))
    hooks = [*before, *hooks, *after]
    if not hooks:
        return job
    return job.replace(steps=(own, *hooks), max_concurrency=1, finalization_wait=_EPILOGUE_TIME)


def _is_folder(path: str) -> bool:
    home = os.path.expanduser("~")
    here = path.replace(placeholder("folder"), ".").replace(placeholder("env:HOME"), home)
    return "\0" not in here and os.path.isdir(here)


def _expanded(path: str, known: dict[str, str]) -> str:
    """A path with its variables expanded, as TORQUE does, but without running `$(command)`."""

    def value(found: re.Match[str]) -> str:
        name = found[1] or found[2] or "HOME"
        return known.get(name, placeholder(f"env:{name}"))

    return re.sub(r"\$(\w+)|\$\{(\w+)\}|^~(?=/|$)", value, path)


def _join(text: str) -> str:
    if text.lower() not in ("oe", "eo", "n"):
        raise BadInput("write oe, eo or n")
    return text.lower()


def obit_id(text: str) -> str:
    """`17.server` and `17[].server` are job 17, and `17[3].server` is one of its tasks."""
    if not (found := _JOB_ID.fullmatch(text)):
        raise BadInput(f"{text!r} is not a job's id; variables in a directive are not expanded")
    return f"{found[1]}.{found[2]}" if found[2] else found[1]
