"""The `queue` statement: how many jobs, and the variables of each."""

import glob
import os
import re
from collections.abc import Callable, Iterator

from obit.formats.htcondor.library import evaluate
from obit.model.errors import BadInput
from obit.model.record import Record

_KEYWORD = re.compile(r"(?i)(?<![^\s,])(in|from|matching)(?![^\s(\[])")
_NAME = re.compile(r"[A-Za-z_][\w.]*")
_SLICE = re.compile(r"\[ *(-?[0-9]{1,9})? *: *(-?[0-9]{1,9})? *(?:: *(-?[0-9]{1,9})? *)?\]")
_SEPARATOR = re.compile(r"\s*+,\s*+|\s++")


class Queue(Record):
    count: int  # jobs for each row
    names: tuple[str, ...] = ()
    rows: list[tuple[int, str]] = [(0, "")]  # each with its index before any slice

    def items(self) -> Iterator[tuple[int, int, dict[str, str]]]:
        """Each job's row, step and variables. The last variable takes all that is left of a row."""
        for index, row in self.rows:
            splits = len(self.names) - 1
            values = _SEPARATOR.split(row, maxsplit=splits) if splits > 0 else [row]
            item = dict.fromkeys(self.names, "") | dict(zip(self.names, values, strict=False))
            for step in range(self.count):
                yield index, step, item


def parse_queue(text: str, text_of: Callable[[str], str]) -> Queue:
    """`[count] [names in|from|matching [slice] items]`. `text_of` reads what `from` names."""
    keyword = _KEYWORD.search(text)
    if not keyword:
        return Queue(count=_count(text))
    head = text[: keyword.start()].replace(",", " ").split()
    names: list[str] = []
    while head and _NAME.fullmatch(head[-1]):
        names.append(head.pop().lower())
    names.reverse()
    rest = text[keyword.end() :].strip()
    form = keyword[1].lower()
    if kind := re.match(r"(?i)(files|dirs|any|table)\s++" if form != "in" else "(?!)", rest):
        form, rest = kind[1].lower(), rest[kind.end() :]
    chosen, rest = _slice(rest)
    rows = _rows(form, rest, text_of)
    if form == "table" and not names and rows:
        names = _SEPARATOR.split(rows.pop(0).lower())
    return Queue(
        count=_count(" ".join(head)),
        names=tuple(names) or ("item",),
        rows=list(enumerate(rows))[chosen],
    )


def _count(text: str) -> int:
    count = evaluate(text.strip() or "1", {})
    if type(count) is not int or count < 0:
        raise BadInput(f"{text!r} is not a number of jobs; write queue 10, or queue x in (a, b)")
    return count


def _slice(text: str) -> tuple[slice, str]:
    if not (found := _SLICE.match(text)):
        return slice(None), text
    start, stop, step = (None if part is None else int(part) for part in found.groups())
    if step is not None and step < 1:
        raise BadInput(f"the step of the slice {found[0]} must be at least 1")
    return slice(start, stop, step), text[found.end() :].strip()


def _rows(form: str, text: str, text_of: Callable[[str], str]) -> list[str]:
    if not text:
        raise BadInput("the queue statement names no items")
    if text.startswith("("):
        if not text.endswith(")"):
            raise BadInput("a list of items ends with ), and nothing may follow it")
        lines = [line for line in text[1:-1].split("\n") if not line.lstrip().startswith("#")]
    else:
        lines = (text_of(text) if form in ("from", "table") else text).split("\n")
    if form in ("from", "table"):
        return [line.strip() for line in lines if line.strip()]
    words = " ".join(lines).replace(",", " ").split()
    if form == "in":
        return words
    wanted = {"files": os.path.isfile, "dirs": os.path.isdir}.get(form, os.path.exists)
    paths = (path for pattern in words for path in sorted(glob.glob(pattern)) if wanted(path))
    return list(dict.fromkeys(path.rstrip("/") or path for path in paths))
