"""The two ways in which Slurm's commands lay out a table."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence

from obit.compat.options import Given
from obit.model.errors import BadInput

# squeue and sinfo: a format such as `%.8j`

_CELL = re.compile(r"%(\.?)([0-9]{0,4})(.)")


def as_format(fields: Iterable[str], letters: Mapping[str, str], subject: str) -> str:
    """The fields of --Format as a format: `name:.8|` is `%.8j|`. `letters` has each name's."""
    cells = []
    for field in fields:
        name, sized, rest = field.partition(":")
        size, suffix = re.findall(r"(?s)(\.?[0-9]*)(.*)", rest)[0] if sized else ("20", "")
        if name.lower() not in letters:
            raise BadInput(f"Invalid {subject} format specification: {name}")
        cells.append(f"%{size}{letters[name.lower()]}{suffix}")
    return "".join(cells)


def check_format(layout: str, letters: Iterable[str], subject: str) -> None:
    for _, _, letter in _CELL.findall(layout):
        if letter not in ("%", *letters):
            raise BadInput(f"Invalid {subject} format specification: {letter}")


def formatted(layout: str, text_of: Callable[[str], object]) -> str:
    """One line. `text_of` gives the text for a letter."""

    def cell(found: re.Match[str]) -> str:
        right, width, letter = found.groups()
        if letter == "%":
            return "%"
        text, size = str(text_of(letter)), int(width or 0)
        return f"{text:{'>' if right else '<'}{size}.{size}}" if size else text

    return _CELL.sub(cell, layout)


# sacct, sacctmgr and sshare: columns such as `Account%30`

Column = tuple[str, int]  # the heading, and the width, which is negative for the left


def column(field: str, widths: Mapping[str, int]) -> Column | None:
    """Of two names that an abbreviation fits, the earlier is meant."""
    if found := re.fullmatch(r"(\w+)(?:%(-?[0-9]{1,4}))?", field.strip()):
        for name, width in widths.items():
            if name.lower().startswith(found[1].lower()):
                return name, int(found[2] or width)
    return None


def print_table(columns: Sequence[Column], rows: Sequence[Sequence[str]], given: Given) -> None:
    """By the options --noheader, --parsable, --parsable2 and --delimiter."""
    headings = [name for name, _ in columns]
    if given.keys() & {"parsable", "parsable2"}:
        mark = given.last("delimiter", "|")
        for row in rows if "noheader" in given else [headings, *rows]:
            print(mark.join(row) + mark * ("parsable2" not in given))
        return
    rule = ["-" * abs(width) for _, width in columns]
    for row in rows if "noheader" in given else [headings, rule, *rows]:
        print("".join(_cell(text, width) for text, (_, width) in zip(row, columns, strict=True)))


def _cell(text: str, width: int) -> str:
    if len(text) > abs(width) > 0:
        text = text[: abs(width) - 1] + "+"
    return (text.ljust(-width) if width < 0 else text.rjust(width)) + " "
