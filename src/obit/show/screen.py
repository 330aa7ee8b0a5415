"""Sections of text on standard output, whatever its width and encoding."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from textwrap import TextWrapper

from obit.model.text import printable

_IN_ASCII = str.maketrans("━┅═●◆✕─├┤└│▁▂▃▄▅▆▇█", "-.=o*X-+|`|_.,:;+*#")
_NARROWEST, _WIDEST = 30, 140


def width() -> int:
    return min(max(shutil.get_terminal_size((100, 24)).columns, _NARROWEST), _WIDEST)


def laid_out(headline: str, sections: Mapping[str, Sequence[str]]) -> list[str]:
    """Lines that are safe to print. An empty section is left out."""
    lines = [headline]
    for heading, rows in sections.items():
        if rows:
            lines += ["", *([heading] if heading else []), *(f"  {row}" for row in rows)]
    return [printable(line).rstrip() for line in lines]


def wrapped(sentences: Iterable[str]) -> list[str]:
    """Sentences wrapped to the terminal's width. Off a terminal each stays one line, for grep."""
    if not sys.stdout.isatty():
        return list(sentences)
    wrapper = TextWrapper(width() - 2, subsequent_indent="  ", break_on_hyphens=False)
    return [line for words in sentences for line in wrapper.wrap(printable(words))]


def show(lines: Iterable[str]) -> None:
    text = "".join(line + "\n" for line in lines)
    if not sys.stdout.encoding.lower().startswith("utf"):
        text = text.translate(_IN_ASCII)
    sys.stdout.buffer.write(text.encode(sys.stdout.encoding, "backslashreplace"))
