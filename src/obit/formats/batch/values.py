"""Values that batch systems write alike."""

import os
import re
from collections.abc import Iterable

from obit.formats.batch.options import with_hyphens
from obit.model.arrays import Array, parse_array
from obit.model.errors import BadInput
from obit.model.placeholders import placeholder
from obit.model.units import parse_count

MAX_PROCESSORS = 1_000_000

# A job that asks for a clean environment gets these, which a login would have given it, and
# those by which a command within the job finds the same queue.
LOGIN_VARIABLES = (
    *("HOME", "LANG", "LC_ALL", "LOGNAME", "PATH", "SHELL", "TMPDIR", "TZ", "USER"),
    *("OBIT_HOME", "XDG_CONFIG_HOME", "XDG_RUNTIME_DIR", "XDG_STATE_HOME"),
)

_VARIABLE = re.compile(r"[A-Za-z_]\w*+(=|$)")


def positive(text: str) -> int:
    if not (count := parse_count(text)):
        raise BadInput("it must be at least 1")
    return bounded(count)


def bounded(count: int) -> int:
    if count > MAX_PROCESSORS:
        raise BadInput(f"{count} is more than the limit of {MAX_PROCESSORS} processors")
    return count


def array(text: str) -> Array:
    """Read an array's indices.

    As Slurm allows, ranges may be in brackets or end in a comma, and `%0` sets no cap.
    """
    ranges, _, cap = with_hyphens(text).partition("%")
    return parse_array(ranges.strip("[], ") + (f"%{cap.strip('] ')}" if cap.strip("0] ") else ""))


def split_list(text: str) -> list[str]:
    """The parts between commas that are outside quotes, without the quotes."""
    parts = re.findall(r"""(?>(?:"[^"]*+"|'[^']*+'|[^,])+)""", text)
    return [re.sub(r"""(["'])(.*?)\1""", r"\2", part.strip(), flags=re.S) for part in parts]


def variables(parts: Iterable[str]) -> tuple[dict[str, str], list[str]]:
    """From `A=1` and `B`: the variables to set, and the submitter's to keep."""
    env: dict[str, str] = {}
    kept: list[str] = []
    last = None
    for part in parts:
        name, equals, value = part.partition("=")
        if not _VARIABLE.match(part):
            if last is None:
                raise BadInput(f"{part!r} is not a variable; write NAME or NAME=VALUE")
            env[last] += f",{part}"  # the comma was in quotes, which a shell has taken off
        elif equals:
            env[last := name] = value
        else:
            kept.append(name)
    return env, kept


def from_submitter(path: str) -> str:
    """A path that starts where the job was submitted, wherever the job works."""
    if path.startswith(("/", placeholder("folder"), placeholder("env:HOME"))):
        return path
    return os.path.join(placeholder("folder"), path)


def umask(text: str) -> int:
    if not re.fullmatch("0?[0-7]{1,3}", text):
        raise BadInput(f"{text!r} is not a umask; write up to three octal digits, as in 027")
    return int(text, 8)
