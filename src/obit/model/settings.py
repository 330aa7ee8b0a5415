"""The settings of a job that people write by name.

The command line, the TOML format, the queue's configuration and the Python API all read through
these tables, so a setting is spelt and checked in one way everywhere.
"""

from __future__ import annotations

from obit.model.errors import BadInput, nearest
from obit.model.signals import parse_signal, signal, signal_name
from obit.model.spec import JobSpec
from obit.model.units import (
    format_duration,
    parse_amount,
    parse_count,
    parse_duration,
    parse_integer,
    parse_size,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any


class Setting:
    """`name` is a JobSpec's field. `value` names what it takes, and is empty for a flag."""

    __slots__ = ("help", "name", "parse", "value")

    def __init__(self, name: str, value: str, parse: Callable[[Any], Any], help: str) -> None:
        self.name, self.value, self.parse, self.help = name, value, parse, help


def choice(name: str, words: str, help: str) -> Setting:
    def parse(value: str) -> str:
        word = str(value).lower()
        if word not in words.split("|"):
            raise BadInput(f"{value!r} is not one of {words.replace('|', ', ')}")
        return word

    return Setting(name, words, parse, help)


def parse_text(value: object) -> str:
    if not isinstance(value, str) or not value or "\0" in value:
        raise BadInput(f"{value!r} is not usable text: it is empty, holds a NUL or is no string")
    return value


def _positive(parse: Callable[[Any], float]) -> Callable[[Any], float]:
    def parse_positive(value: object) -> float:
        number = parse(value)
        if not number:
            raise BadInput(f"{value!r} would end the job at once; leave it out for no limit")
        return number

    return parse_positive


def parse_factor(value: str | float) -> float:
    factor = parse_amount(value)
    if factor < 1:
        raise BadInput(f"{value!r} is less than 1")
    return factor


def parse_stop_signal(value: str | int) -> int:
    number = parse_signal(value)
    if number in (signal.SIGSTOP, signal.SIGCONT):
        raise BadInput(f"{signal_name(number)} cannot ask a job to end")
    return number


def _parse_warning(value: str | tuple[str | int, str | float]) -> tuple[int, float]:
    parts = value.split("@") if isinstance(value, str) else value
    if len(parts) != 2:
        raise BadInput(f"{value!r} is not a signal and a duration; write USR1@5m")
    return parse_signal(parts[0]), parse_duration(parts[1])


def parse_retry_on(value: str | list[str | int]) -> tuple[str, ...]:
    """Reason kinds and `exit:N`, from a list or from one string with commas."""
    from obit.model.reasons import Kind

    conditions = []
    for entry in value.split(",") if isinstance(value, str) else value:
        word = str(entry).strip().lower()
        code = word.removeprefix("exit:")
        if code.isascii() and code.isdigit() and len(code) < 4 and 0 < int(code) < 256:
            word = f"exit:{int(code)}"
        elif word not in (kinds := [kind.value for kind in Kind]):
            hint = nearest(word, kinds)
            raise BadInput(f"{entry!r} is neither a reason nor exit:N with N from 1 to 255{hint}")
        conditions.append(word)
    return tuple(conditions)


def _parse_nodes(value: str | int) -> int:
    if not (count := parse_count(value)):
        raise BadInput("a job needs at least one node")
    return count


def _parse_sbatch(value: str) -> str:
    """sbatch would take a word that is no option for the script to run."""
    import shlex

    try:
        words = shlex.split(parse_text(value))
    except ValueError:  # shlex's only complaints
        raise BadInput("a quote is not closed, or a backslash ends the options") from None
    for word in words:
        if word[:1] != "-" or not word.strip("-"):
            raise BadInput(f"{word!r} is not an option; join each to its value, as in --qos=long")
        name = word.partition("=")[0] if word[:2] == "--" else word[:2]
        if name in ("--array", "-a", "--clusters", "-M", "--test-only", "--wait", "-W", "--wrap"):
            raise BadInput(f"with {name}, obit could not follow the job; leave it out")
    return value


_span = _positive(parse_duration)
_room = _positive(parse_size)

# fmt: off
STOP = (
    Setting("grace", "D", parse_duration, "time from the stop signal to SIGKILL (default 30s)"),
    Setting("signal", "SIG", parse_stop_signal, "the stop signal (default TERM)"),
    choice("scope", "cascade|tree|leader", "who gets the stop signal (default cascade)"),
    Setting("hold_back", "D", parse_duration,
            "how long a parent has to stop its own children (default half the grace)"),
    choice("leftovers", "stop|wait|fail", "what to do if the leader leaves others (default stop)"),
    Setting("before_stop", "CMD", parse_text, "run this shell command first, with $OBIT_PIDS"),
    Setting("before_stop_timeout", "D", _span, "how long that command may take (default 10s)"),
    choice("to", "handlers|leader|tree", "who gets other signals (default handlers)"),
)
LIMITS = (
    Setting("time", "D", _span, "wall time"),
    Setting("warn", "SIG@D", _parse_warning, "send SIG this long before the time limit"),
    Setting("cpu_time", "D", _span, "CPU time of all processes together"),
    Setting("memory", "SIZE", _room, "memory at which the job is killed at once"),
    Setting("soft_memory", "SIZE", _room, "memory at which the job is stopped with its grace"),
    Setting("disk", "SIZE", _room, "growth of the working folder, whoever writes"),
    Setting("processes", "N", _positive(parse_count), "processes at one time (not threads)"),
    Setting("start_timeout", "D", _span, "time to announce READY=1 by the sd_notify protocol"),
    Setting("idle_timeout", "D", _span, "time without output"),
    choice("enforcement", "auto|cgroup|proc", "how limits are held (default auto)"),
)
RETRIES = (
    Setting("retries", "N", parse_count, "start the job again up to N times"),
    Setting("retry_on", "REASON|exit:N,...", parse_retry_on,
            "only after these endings (default any failure)"),
    Setting("retry_delay", "D", parse_duration, "wait before the first retry (default 0)"),
    Setting("retry_backoff", "X", parse_factor, "multiply that wait at each retry (default 2)"),
    Setting("retry_raise", "X", parse_factor, "multiply the limit that was hit (default 1)"),
)
GENERAL = (
    Setting("name", "NAME", parse_text, "what to call the job"),
    Setting("log_dir", "DIR", parse_text, "write output to DIR/STEP/RUN/stdout and stderr"),
    Setting("sample", "", bool, "record memory, CPU and processes for the timeline"),
    Setting("on_end", "CMD", parse_text, "run this shell command last, with the report as input"),
    Setting("on_end_timeout", "D", _span, "how long that command may take (default 60s)"),
)
REQUESTS = (
    Setting("cpus", "N", parse_amount, "CPUs to reserve, or a fraction of one (default 1)"),
    Setting("gpus", "N", parse_amount, "GPUs to reserve, or a fraction of one"),
    Setting("request_memory", "SIZE", parse_size, "memory to reserve (default --memory)"),
    Setting("queue", "NAME", parse_text, "a queue named in config.toml"),
    Setting("priority", "N", parse_integer, "higher starts first (default 0)"),
    Setting("preemptible", "", bool, "run on spare capacity, and give way when it is needed"),
    Setting("hold", "", bool, "wait for `obit release`"),
    Setting("array", "1-500%8", lambda value: _arrays().parse_array(value),
            "one task for each index, and how many at once"),
    Setting("after", "ID[:success|failure|any],...",
            lambda value: _arrays().parse_dependencies(value), "wait for other jobs to end"),
    Setting("continues", "N", parse_count,
            "queue it again, up to N times, after its time limit or preemption"),
    choice("engine", "local|slurm", "where it runs (default local)"),
    Setting("nodes", "N", _parse_nodes, "Slurm nodes, on each of which a command runs once"),
    Setting("partition", "NAME", parse_text, "Slurm's partition"),
    Setting("account", "NAME", parse_text, "the Slurm account to charge"),
    Setting("sbatch", "OPTIONS", _parse_sbatch, "further options for sbatch: '--qos=long -Cavx2'"),
)
# fmt: on
RUN = (*STOP, *LIMITS, *RETRIES, *GENERAL)
BY_NAME = {setting.name: setting for setting in (*RUN, *REQUESTS)}


def _arrays() -> Any:
    from obit.model import arrays

    return arrays


def spec_from_settings(values: Mapping[str, object]) -> JobSpec:
    """A spec with only these fields given. A value of None is one that was not said."""
    fields = {}
    for name, value in values.items():
        if name not in BY_NAME:
            raise BadInput(f"there is no setting {name!r}{nearest(name, list(BY_NAME))}")
        setting = BY_NAME[name]
        if value is None:
            continue
        try:
            if isinstance(value, bool) == bool(setting.value):
                raise TypeError
            fields[name] = setting.parse(value)
        except BadInput as error:
            raise BadInput(f"{name}: {error}") from None
        except TypeError:  # a parser was handed a type that it does not read
            raise BadInput(f"{name}: {value!r} is of the wrong type") from None
    return JobSpec(**fields)


def check_together(spec: JobSpec) -> None:
    """Refuse settings that contradict each other, once every source has been merged."""
    if spec.warn is not None:
        if spec.time is None:
            raise BadInput("--warn counts back from the time limit; give --time too")
        if spec.warn[1] >= spec.time:
            limit = format_duration(spec.time)
            raise BadInput(f"--warn would come before the job starts: its time limit is {limit}")
    if spec.retry_on and not spec.retries:
        raise BadInput("--retry-on says when to retry; give --retries too")
