"""Reads a job's options from names and values, as config.toml and the Python API give them."""

from collections.abc import Mapping
from typing import Any

from obit.model.errors import BadInput, nearest
from obit.model.options import FLAG, JOB_OPTIONS, Group, Option
from obit.model.spec import JobSpec
from obit.model.units import format_duration

BY_NAME: Mapping[str, Option] = JOB_OPTIONS  # complete, now that spec.py has been imported


def _of(group: Group) -> tuple[Option, ...]:
    return tuple(option for option in BY_NAME.values() if option.group is group)


GENERAL, STOP, LIMITS = _of(Group.GENERAL), _of(Group.STOP), _of(Group.LIMITS)
RETRIES, REQUESTS = _of(Group.RETRIES), _of(Group.REQUESTS)
# Any of these makes `obit run` wait its turn in the queue.
IN_TURN = tuple(
    BY_NAME[n] for n in ("gpus", "cpus", "request_memory", "resources", "queue", "priority")
)
RUN = (*STOP, *LIMITS, *RETRIES, *GENERAL)  # those that `obit run` takes


def parse_setting(name: str, value: object) -> Any:
    """One option's value, as its field of JobSpec holds it. Raises BadInput."""
    if name not in BY_NAME:
        raise BadInput(f"there is no setting {name!r}{nearest(name, BY_NAME)}")
    syntax = BY_NAME[name].syntax
    try:
        if value is not None and isinstance(value, bool) != (syntax is FLAG):
            raise TypeError
        return None if value is None else syntax.parse(value)
    except BadInput as error:
        raise BadInput(f"{name}: {error}") from None
    except TypeError:  # a parser was handed a type that it does not read
        raise BadInput(f"{name}: {value!r} is of the wrong type") from None


def spec_from_settings(values: Mapping[str, object]) -> JobSpec:
    """A spec with only these fields given. A value of None is one that was not said."""
    parsed = {name: parse_setting(name, value) for name, value in values.items()}
    return JobSpec(**{name: value for name, value in parsed.items() if value is not None})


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


def requests_as_limits(spec: JobSpec) -> JobSpec:
    """A spec with only the limits that hold a job to the memory and disk that it requests."""
    limits = JobSpec(memory=spec.request_memory) if spec.request_memory else JobSpec()
    return limits.replace(disk=spec.request_disk) if spec.request_disk else limits
