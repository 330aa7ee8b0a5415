"""One job of a submit file, from the values that stand at its `queue` statement."""

import fnmatch
import os
import re
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from obit.formats.batch.commands import look_alikes
from obit.formats.batch.script import interpreter, said
from obit.formats.batch.values import LOGIN_VARIABLES, from_submitter
from obit.formats.htcondor import commands
from obit.formats.htcondor.attributes import never_defined
from obit.formats.htcondor.commands import attribute_name, parse_boolean, unquoted
from obit.formats.htcondor.library import evaluate, expression
from obit.formats.htcondor.macros import Macros
from obit.formats.htcondor.services import SCRATCH, with_services
from obit.formats.source import at
from obit.model.errors import BadInput
from obit.model.placeholders import placeholder
from obit.model.signals import parse_stop_signal
from obit.model.spec import JobSpec, Step, command_job
from obit.model.units import parse_amount, parse_duration, parse_integer, parse_size

T = TypeVar("T")

# Stands for $(Cluster) while macros are expanded, since their functions need a number.
UNKNOWN_CLUSTER = "2147470913"

_JOB_AD = "job.ad"
_SIZE = re.compile(r"(?i)[0-9.]++\s*+[KMGTP](i?B)?")
_FROM_MACHINE = re.compile(r"\$\$\((?:\[([^$]*?)\]|([\w.]++)(?::([^()]*+))?)\)")
_HERE = ("vanilla", "local", "scheduler", "standard")
_ELSEWHERE = ("docker", "container", "java", "parallel", "grid", "vm")
_REQUESTS = ("request_cpus", "request_gpus", "request_memory", "request_disk")


class Description:
    """The commands in force at one `queue` statement. `job` reads them for the current item."""

    def __init__(self, macros: Macros, place: str, warnings: list[str]) -> None:
        self._macros, self._place, self._warnings = macros, place, warnings
        present = macros.entries.keys() | macros.item.keys()
        self._keys = {
            command: key
            for command, keys in commands.SPELLINGS.items()
            for key in reversed(keys)
            if key in present
        }
        self._attributes = [key for key in macros.entries if key.startswith("my.")]
        self._ad: dict[str, str] = {}

    def _label(self, key: str) -> str:
        entry = self._macros.entries.get(key)
        return entry.label if entry else f"{self._place}: {key}"

    def _warn(self, command: str, remark: str) -> None:
        self._warnings.append(f"{self._label(self._keys[command])} {remark}")

    def _get(self, command: str, parse: Callable[[str], T]) -> T | None:
        """A command's parsed value, or None if it is unset or empty."""
        if command not in self._keys or not (text := self._macros.value(self._keys[command])):
            return None
        with at(self._label(self._keys[command])):
            return parse(text)

    def job(self) -> JobSpec:
        self._ad = self._job_ad()
        self._get("universe", self._universe)
        requests = self._requests()
        program, arguments = self._command()
        launch, usable = _launch(program)
        if not usable:
            self._warn("executable", f"names {program}, which is not here")
        step = Step(name=command_job([program]).title, argv=(*launch, *arguments))
        if code := self._get("checkpoint_exit_code", self._exit_code):
            # As in HTCondor, it starts again at once and in the same folder, as the same attempt.
            step = step.replace(max_failures=0, retry_on=(f"exit:{code}",))
        for command in commands.POLICIES:
            for name in never_defined(self._get(command, str) or "", self._ad):
                self._warn(command, f"names {name[:80]}, which is always undefined here")
        job = JobSpec(
            dialect="htcondor",
            steps=(step.replace(name="job") if "\0" in program else step,),
            files={SCRATCH: "", _JOB_AD: self._ad_file()},
            env=self._environment(requests.get("cpus", 1)),
            foreign=self._foreign(program),
            **requests,
            **self._stop(),
            **look_alikes("htcondor"),
            **said(
                name=self._get("batch_name", unquoted),
                folder=self._get("initialdir", self._path),
                stdin=self._get("input", self._path) or os.devnull,
                stdout=self._get("output", self._path),
                stderr=self._get("error", self._path),
                priority=self._get("priority", self._integer),
                hold=self._get("hold", parse_boolean),
                begin=self._number("deferral_time", float),
                keep_env=self._kept(),
            ),
        )
        for command, parse in commands.TRANSFER_SWITCHES.items():
            self._get(command, parse)
        return with_services(job, program)

    def _command(self) -> tuple[str, list[str]]:
        if self._get("noop_job", self._truth):
            return "/bin/sh", ["-c", f"exit {self._get('noop_job_exit_code', self._integer) or 0}"]
        if line := self._get("shell", self._text):
            return "/bin/sh", ["-c", line]
        program = self._get("executable", self._path)
        if program is None:
            contained = self._macros.entries.keys() & {"docker_image", "container_image"}
            raise BadInput(
                f"{self._place}: there is no executable above this queue statement"
                + ("; obit runs no container, so an image's own will not do" if contained else "")
            )
        arguments = self._get("arguments", lambda text: commands.parse_arguments(self._text(text)))
        return program, arguments or []

    def _job_ad(self) -> dict[str, str]:
        """Each attribute's expression, as text."""
        numbers = self._macros.numbers
        ad = {"ClusterId": numbers["cluster"], "ProcId": numbers["process"]}
        ad |= {"NumJobStarts": "0", "RequestCpus": "1"}
        for key in self._attributes:
            # Naming an attribute is not using it: one that nothing else names earns a warning.
            if text := self._macros.raw(key):
                with at(self._label(key)):
                    ad[self._macros.entries[key].attribute] = _checked(self._macros.expand(text))
        return ad

    def _ad_file(self) -> str:
        return _with_cluster("".join(f"{name} = {text}\n" for name, text in self._ad.items()))

    def _integer(self, text: str) -> int:
        value = evaluate(text, self._ad)
        return value if type(value) is int else parse_integer(text)

    def _truth(self, text: str) -> bool:
        value = evaluate(text, self._ad)
        return bool(value) if isinstance(value, int | float) else parse_boolean(text)

    def _exit_code(self, text: str) -> int:
        if not 0 < (code := self._integer(text)) < 256:
            raise BadInput(f"{text!r} is not an exit code from 1 to 255")
        return code

    def _requests(self) -> dict[str, Any]:
        units = {"request_memory": 1 << 20, "request_disk": 1 << 10}
        # One request may be an expression over another, in either order.
        for command in _REQUESTS:
            if text := self._get(command, partial(_in, units.get(command))):
                self._ad[attribute_name(command)] = text
        return said(
            cpus=self._number("request_cpus", parse_amount),
            gpus=self._number("request_gpus", parse_amount),
            request_memory=self._number("request_memory", lambda n: parse_size(n * (1 << 20))),
            request_disk=self._number("request_disk", lambda n: parse_size(n * (1 << 10))),
        )

    def _number(self, command: str, parse: Callable[[float], T]) -> T | None:
        def number(written: str) -> T | None:
            text = self._ad.get(attribute_name(command), written)
            value = evaluate(text, self._ad)
            if value is None and not re.fullmatch(r"(?i)(?!undefined)\w+", text):
                self._warn(command, "is undefined before the job has run, and is ignored")
                return None
            if isinstance(value, bool) or not isinstance(value, int | float) or value < 0:
                raise BadInput(f"{written!r} is not a number of zero or more")
            return parse(value)

        return self._get(command, number)

    def _stop(self) -> dict[str, Any]:
        vacate = self._number("job_max_vacate_time", parse_duration)
        timeout = self._number("kill_sig_timeout", parse_duration)
        limits = [
            self._number(command, parse_duration)
            for command in ("allowed_execute_duration", "allowed_job_duration")
        ]
        return said(
            signal=self._get("kill_sig", _signal),
            grace=timeout if vacate is None else vacate,
            time=min(filter(None, limits), default=None),
        )

    def _foreign(self, program: str) -> dict[str, Any]:
        def each(names: tuple[str, ...], parse: Callable[[str], str]) -> dict[str, str]:
            return said(**{name: self._get(name, parse) for name in names if name in self._keys})

        return said(
            proc=int(self._macros.numbers["process"]),
            ad={name: _with_cluster(text) for name, text in self._ad.items()},
            executable=from_submitter(program),
            policies=each(commands.POLICIES, _checked),
            policy_details=each(commands.POLICY_DETAILS, _checked),
            transfer=each(commands.TRANSFERS, self._path),
            log=self._get("log", self._path),
            remove_signal=self._get("remove_kill_sig", _signal),
            hold_signal=self._get("hold_kill_sig", _signal),
            max_retries=self._number("max_retries", parse_integer),
            success_exit_code=self._get("success_exit_code", self._integer),
        )

    def _environment(self, cpus: float) -> dict[str, str]:
        scratch = placeholder(f"file:{SCRATCH}")
        own = self._get("environment", lambda text: commands.parse_environment(self._text(text)))
        return {
            "BATCH_SYSTEM": "HTCondor",
            "OMP_NUM_THREADS": str(max(1, int(cpus))),
            "_CONDOR_SLOT": "slot1",
            "_CONDOR_JOB_AD": placeholder(f"file:{_JOB_AD}"),
            **dict.fromkeys(("_CONDOR_SCRATCH_DIR", "TMPDIR", "TMP", "TEMP"), scratch),
            **(own or {}),
        }

    def _kept(self) -> tuple[str, ...] | None:
        """`getenv` is true, false, or patterns of names, with `!` before those to leave out."""
        text = self._get("getenv", str) or "false"
        if text.lower() in ("true", "t", "yes", "1"):
            return None
        if text.lower() in ("false", "f", "no", "0"):
            return LOGIN_VARIABLES
        patterns = re.findall(r"[^\s,;]+", text.upper())
        wanted = [pattern for pattern in patterns if pattern[0] != "!"] or ["*"]
        unwanted = [pattern[1:] for pattern in patterns if pattern[0] == "!"]
        return LOGIN_VARIABLES + tuple(
            name
            for name in os.environ
            if any(fnmatch.fnmatchcase(name.upper(), pattern) for pattern in wanted)
            and not any(fnmatch.fnmatchcase(name.upper(), pattern) for pattern in unwanted)
        )

    def _universe(self, text: str) -> None:
        if text.lower() in _ELSEWHERE:
            self._warn("universe", f"{text} means nothing here: the executable runs as it is")
        elif text.lower() not in _HERE:
            raise BadInput(f"{text!r} is not a universe; write vanilla")

    def _path(self, text: str) -> str:
        return unquoted(self._text(text))

    def _text(self, text: str) -> str:
        """The text with `$$(Attribute)` filled from the job's ad and this machine's."""

        def from_machine(found: re.Match[str]) -> str:
            machine = {
                "OpSys": '"LINUX"',
                "Arch": f'"{os.uname().machine.upper()}"',
                **{name: f"Request{name}" for name in ("Cpus", "Gpus", "Memory", "Disk")},
            }
            asked = re.sub(r"(?i)\bTARGET\.", "", found[1] or found[2] or "")
            # Among arguments, its double quotes are written as their syntax has them.
            asked = asked.replace('""', '"') if text[0] == '"' else asked.replace('\\"', '"')
            value = evaluate(asked, machine | self._ad)
            if value is None and found[3] is None:
                self._warnings.append(f"{self._place}: {found[0]} has no value here")
            return (found[3] or "") if value is None else str(value)

        return _with_cluster(_FROM_MACHINE.sub(from_machine, text) if "$$" in text else text)


def _with_cluster(text: str) -> str:
    return text.replace(UNKNOWN_CLUSTER, placeholder("array_id"))


def _checked(text: str) -> str:
    expression(text)
    return text


def _in(unit: int | None, text: str) -> str:
    """A size such as `2 GB` as a number of units, rounded up, or else an expression."""
    if unit and _SIZE.fullmatch(text):
        return str(-(-parse_size(text) // unit))
    return _checked(text)


def _signal(text: str) -> int:
    return parse_stop_signal(unquoted(text))


def _launch(program: str) -> tuple[tuple[str, ...], bool]:
    """How to start an executable, and whether it is there. HTCondor needs no x bit on a script."""
    path = from_submitter(program)
    if "\0" in program or os.access(program, os.X_OK):
        return (path,), True
    if not os.path.isfile(program):
        return (path,), False
    try:
        with open(program, "rb") as file:
            return (*interpreter(os.fsdecode(file.read(256).partition(b"\0")[0])), path), True
    except OSError:  # unreadable, which the launch will report
        return (path,), True
