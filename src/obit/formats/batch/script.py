"""A batch script: the directives at its head, and the job that runs a copy of it."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from typing import Any

from obit.formats.foreign import refuse_foreign, warn_of_foreign
from obit.formats.source import Source, abridged, at
from obit.model.errors import BadInput
from obit.model.placeholders import placeholder
from obit.model.spec import JobSpec, Step, command_job

_LONGEST_DIRECTIVE = 1 << 17
_TYPOGRAPHY = str.maketrans(
    {"\u201c": '"', "\u201d": '"', "\u200b": ""} | dict.fromkeys("\xa0\u2009\u202f\u3000", " ")
)


def directives(
    source: Source, prefix: str, warnings: list[str], *, pbs: bool
) -> Iterator[tuple[str, list[str]]]:
    """The place and words of each directive that the real system would read.

    PBS, unlike Slurm, lets a directive be indented and go on after a backslash.
    """
    command = 0
    lines = enumerate(source.text.split("\n"), 1)
    for number, line in lines:
        text = line.strip()
        if not text.upper().startswith(prefix.upper()) or re.match(r"\w", text[len(prefix) :]):
            if not command and text and text[0] not in ("#:" if pbs else "#"):
                command = number
            continue
        place = source.line(number)
        if command:
            cause = f"it comes after the first command, on line {command}"
        elif not text.startswith(prefix):
            cause = f"a directive begins with {prefix}, in capitals"
        elif not pbs and not line.startswith(prefix):
            cause = "a directive must start in the first column"
        else:
            while pbs and text.endswith("\\") and len(text) <= _LONGEST_DIRECTIVE:
                text = text[:-1] + next(lines, (0, ""))[1].strip().removeprefix(prefix)
            with at(place):
                words = split_words(text[len(prefix) :].removesuffix("\\"))
            yield place, words
            continue
        warnings.append(f"{place}: {abridged(text, 120)} is ignored: {cause}")


def check_for_others(source: Source, prefix: str, warnings: list[str], *, has_own: bool) -> None:
    """Warn of directives for other systems, since a script is read for only one.

    Raises BadInput if it has none of its own, and is for a system that obit does not read.
    """
    other = re.search(rf"(?m)^{prefix}\b", source.text)
    if not has_own and not other:
        refuse_foreign(source)
    if other:
        warnings.append(f"{source.line_at(other.start())}: {prefix} lines are ignored")
    warn_of_foreign(source, warnings)


def split_words(text: str, comments: bool = True) -> list[str]:
    """Words as a shell splits them, up to a `#` that is outside quotes."""
    if len(text) > _LONGEST_DIRECTIVE:
        raise BadInput(f"the directive is longer than the limit of {_LONGEST_DIRECTIVE} characters")
    try:
        return shlex.split(text.translate(_TYPOGRAPHY), comments=comments)
    except ValueError:  # shlex's only complaints
        raise BadInput("a quote is not closed, or a backslash ends the line") from None


def interpreter(text: str) -> tuple[str, ...]:
    """What a `#!` line names. As for the kernel, all after the program is one argument."""
    line = text.lstrip().partition("\n")[0]
    return tuple(line[2:].strip().split(None, 1)) if line.startswith("#!") else ()


def script_job(source: Source, arguments: Sequence[str], shell: str = "") -> JobSpec:
    """Runs the script as it is now. The copy is given to its interpreter, so needs no x bit."""
    default = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
    program = interpreter(source.text) or (shell or default,)
    argv = (*program, placeholder("file:script"), *arguments)
    step = Step(name=command_job([source.name]).title, argv=argv)
    return JobSpec(steps=(step,), files={"script": source.text})


def said(**fields: Any) -> dict[str, Any]:
    """The fields that are not None, so that a spec holds only what its file said."""
    return {name: value for name, value in fields.items() if value is not None}


def shares_a_file(job: JobSpec, *streams: str) -> bool:
    """True if several tasks of an array write to one file: by default, by either stream."""
    paths = [getattr(job, stream) for stream in streams or ("stdout", "stderr")]
    several = job.array is not None and job.array.size > 1
    return several and any(
        path and not path.startswith("/dev/") and ":index\0" not in f"{job.folder}{path}"
        for path in paths
    )
