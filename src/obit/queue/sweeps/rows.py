"""A sweep from a CSV file, as a person types it or a spreadsheet saves it."""

from __future__ import annotations

import csv
import os
import re
import unicodedata
from collections.abc import Iterator
from math import isclose

from obit.model.arrays import MAX_LISTED
from obit.model.errors import BadInput
from obit.model.sweep import BETWEEN_VALUES
from obit.model.text import counted, storable
from obit.queue.items import read_list
from obit.queue.sweeps.grid import Sweep

_SEPARATORS = ",;\t|"
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_NUMBER = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_UNIT = re.compile(r"-?|[(\[][^0-9]+[)\]]")
_TOTAL = re.compile(r"(?i)(grand )?(totals?|sum):?")
_ERRORS = {"#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"}
_DECIMAL_COMMA = re.compile(r"[-+]?[0-9][0-9. ]*,[0-9]+([eE][-+]?[0-9]+)?")


def read_rows(path: str) -> Sweep:
    """The first row names the columns. Raises BadInput, with the line."""
    text = read_list(path)
    try:
        return _sweep(text)
    except BadInput as error:
        raise BadInput(f"{'standard input' if path == '-' else path}: {error}") from None


def _sweep(text: str) -> Sweep:
    separator = _separator(text)
    rows = _rows(re.sub(r'\A"?sep=.\"?(?=[\r\n])', "", text), separator)
    first, header = next(rows, (0, []))
    named = [at for at, name in enumerate(header) if name]
    unnamed = [at for at, name in enumerate(header) if not name]
    table: dict[int, list[str]] = {}  # by line
    for line, cells in rows:
        if len(cells) <= named[-1] or any(cells[len(header) :]):
            raise BadInput(
                f"line {line} has {counted(len(cells), 'value')}, and the header on line {first}"
                f" has {counted(len(named), 'name')}; quote a value that holds {separator!r}"
            )
        if stray := [at for at in unnamed if at < len(cells) and cells[at]]:
            raise BadInput(
                f"line {line} has a value in column {stray[0] + 1}, which the header on line"
                f" {first} does not name; the first row must name every column"
            )
        if cells == header:
            raise BadInput(f"line {line} repeats the header; delete it")
        if separator != "," and (number := next(filter(_DECIMAL_COMMA.fullmatch, cells), None)):
            raise BadInput(
                f"line {line}: {number!r} may be a number with a decimal comma; write it with a"
                " point, or if the comma is meant, separate the columns by commas and quote it"
            )
        if error := next(filter(_ERRORS.__contains__, cells), None):
            raise BadInput(f"line {line} has the spreadsheet's error {error}; mend that cell")
        table[line] = [cells[at] for at in named]
        if len(table) > MAX_LISTED:
            raise BadInput(f"it has more than the {MAX_LISTED} rows that a sweep may")
    if not table:
        raise BadInput(f"it has {len(table)} rows under a header, and needs 1 to {MAX_LISTED}")
    _check_ends(table)
    return Sweep(tuple(header[at] for at in named), list(map(BETWEEN_VALUES.join, table.values())))


def _check_ends(table: dict[int, list[str]]) -> None:
    """A sheet may have units under its header, or totals at its foot. Neither is a task."""
    first, last = min(table), max(table)
    if first == last:
        return
    has_numbers = any(map(_NUMBER.fullmatch, table[last]))
    if has_numbers and all(map(_UNIT.fullmatch, table[first])):
        raise BadInput(f"line {first} looks like units, and not like a task's values; delete it")
    if len(table) > 2 and _TOTAL.fullmatch(table[last][0]):
        *above, foot = table.values()
        for cell, *column in zip(foot, *above, strict=True):
            numeric = all(map(_NUMBER.fullmatch, (cell, *column)))
            if numeric and isclose(float(cell), sum(map(float, column)), rel_tol=1e-3):
                raise BadInput(f"line {last} is the total of the rows above it; delete it")


def _value(cell: str) -> str:
    """As an argument, with the file's bytes in any locale. Only a number's digits become ASCII."""
    if (cell := cell.strip()).isascii():
        return cell
    plain = unicodedata.normalize("NFKC", cell)
    is_number = _NUMBER.fullmatch(plain) and unicodedata.east_asian_width(cell[-1]) == "F"
    return plain if is_number else os.fsdecode(cell.encode())


def _separator(text: str) -> str:
    """The one that the first line has most of, outside quotes. Excel's `sep=;` is such a line."""
    first = re.search(r"[^\r\n]*\S[^\r\n]*", text[:100_000].lstrip())
    line = first[0] if first else ""
    return max(_SEPARATORS, key=(line if "sep=" in line else re.sub(r'"[^"]*"', "", line)).count)


def _rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each that is not empty, with the line on which it begins."""
    lines = (found[0] for found in _LINE.finditer(text))  # a StringIO would be four times as large
    reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True), 1
    try:
        for row in reader:
            if storable(whole := "".join(row)) != whole:
                raise BadInput(f"line {line} is not UTF-8; save the file as CSV in UTF-8")
            if whole.strip():
                yield line, list(map(_value, row))
            line = reader.line_num + 1
    except csv.Error as error:
        raise BadInput(f"line {line} cannot be read ({error}); check its quotes") from None
