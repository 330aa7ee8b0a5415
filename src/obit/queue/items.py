"""Arrays made from a list, with a task for each item."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Sequence
from itertools import islice

from obit.model.arrays import MAX_LISTED, Array
from obit.model.errors import BadInput
from obit.model.placeholders import placeholder
from obit.model.spec import JobSpec
from obit.model.text import decode_file
from obit.model.units import format_size
from obit.queue.protocol import MAX_REQUEST

SHELL_LINE = ("/bin/sh", "-c", placeholder("item"))  # the command of each task of --commands
_LINE = re.compile(rb"(?<![^\r\n])[ \t\v\f]*+[^\r\n]++")


def read_list(path: str) -> str:
    """The text of a file, or for "-" of standard input."""
    with open(sys.stdin.fileno() if path == "-" else path, "rb") as file:
        data = file.read(MAX_REQUEST + 1)
    if len(data) > MAX_REQUEST:
        raise BadInput(f"{path} is larger than the {format_size(MAX_REQUEST)} that a list may be")
    if "\0" in (text := decode_file(path, data)):
        raise BadInput(
            f"{path} holds a NUL, which no argument can; give one item or row on each line"
        )
    return text


def read_items(path: str) -> list[str]:
    """The lines of a file that are not blank, without their ends."""
    # As bytes, since str.splitlines would also split at characters that a file's name may hold.
    data = read_list(path).encode(errors="surrogateescape")
    lines = [found[0] for found in islice(_LINE.finditer(data), MAX_LISTED + 1)]
    if len(lines) > MAX_LISTED:
        raise BadInput(f"the list has more than the {MAX_LISTED} lines that it may; see --array")
    return list(map(os.fsdecode, lines))


def numbered(spec: JobSpec, count: int) -> JobSpec:
    """The job as an array of so many tasks, numbered from 1."""
    if spec.array:
        raise BadInput("a job is an array either of indices or of lines or values, not of both")
    if not 0 < count <= MAX_LISTED:
        raise BadInput(f"the list has {count} lines, and must have from 1 to {MAX_LISTED}")
    return spec.replace(array=Array(indices=tuple(range(1, count + 1))))


def over_items(spec: JobSpec, items: Sequence[str]) -> JobSpec:
    return with_item(numbered(spec, len(items)))


def with_item(spec: JobSpec, appended: bool = True) -> JobSpec:
    """The item stands for `{}`, or else is `appended`. It is one argument, or a part of one."""
    item, steps = placeholder("item"), spec.steps
    if any("{}" in word for step in steps for word in step.argv):
        steps = tuple(s.replace(argv=tuple(w.replace("{}", item) for w in s.argv)) for s in steps)
    elif appended and spec.dialect == "command":
        steps = (steps[0].replace(argv=(*steps[0].argv, item)),)
    return spec.replace(steps=steps)


def limited(spec: JobSpec, at_once: int) -> JobSpec:
    if spec.array is None or at_once < 1:
        raise BadInput("--at-once takes a number from 1 up, and needs --array or another array")
    return spec.replace(array=spec.array.replace(limit=at_once))
