"""A log's lines in their colours: for rich, for a terminal and for a page."""

from __future__ import annotations

import html
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from importlib.resources import files

from rich.ansi import AnsiDecoder
from rich.color import Color, ColorSystem
from rich.style import Style
from rich.text import Text

from obit.show.logs.line import Line, Pen

# Blinking and concealment are left out.
_ATTRIBUTES = ("bold", "dim", "italic", "underline", "reverse", "strike")
_NAMED_COLOURS = 16  # log.css has these
_FOUND = Style(color="black", bgcolor="bright_yellow", reverse=False, dim=False)


@lru_cache(maxsize=4096)
def _style(pen: Pen) -> Style:
    decoder = AnsiDecoder()
    decoder.decode_line("".join(f"\x1b[{_with_semicolons(codes)}m" for codes in pen))
    asked = decoder.style
    attributes = {name: getattr(asked, name) or None for name in _ATTRIBUTES}
    colour, ground = (c if c and not c.is_default else None for c in (asked.color, asked.bgcolor))
    return Style(color=colour, bgcolor=ground, **attributes)


def _with_semicolons(codes: str) -> str:
    """rich reads `38;2;R;G;B`, and not the standard's `38:2::R:G:B`."""
    colours = re.compile(r"[34]8:[0-9:]*")
    return colours.sub(lambda found: found[0].replace("::", ":").replace(":", ";"), codes)


def _pieces(line: Line, sought: str) -> Iterator[tuple[str, Pen, bool]]:
    """The line's runs, divided where a match begins or ends, each with whether it is in one."""
    edges: list[int] = []
    if sought:
        matches = re.finditer(f"(?:{re.escape(sought)})+", line.text, re.IGNORECASE)
        edges = [edge for match in matches for edge in match.span()][::-1]
    start = 0
    for text, pen in line.runs:
        place = 0
        while edges and edges[-1] < start + len(text):
            if (edge := edges[-1] - start) > place:
                yield text[place:edge], pen, len(edges) % 2 == 1
            place = edges.pop() - start
        yield text[place:], pen, len(edges) % 2 == 1
        start += len(text)


def as_text(line: Line, sought: str = "") -> Text:
    """For rich, with the matches of `sought` marked."""
    if line.is_heading:
        return Text.assemble((f"── {line.text} ──", "bold"))
    pieces = _pieces(line, sought)
    return Text.assemble(*((text, _FOUND if found else _style(pen)) for text, pen, found in pieces))


def as_ansi(line: Line) -> str:
    """For a terminal. Its only escapes are colours, and it leaves none in force."""
    return "".join(_style(pen).render(text) if pen else text for text, pen in line.runs)


def as_html(line: Line, sought: str = "") -> str:
    """Markup with classes and no style attribute. `style_sheet` has the classes."""
    if line.is_heading:
        return f'<b class="log-heading">{html.escape(line.text)}</b>'
    parts = []
    for text, pen, found in _pieces(line, sought):
        part, classes = html.escape(text), _classes(pen)
        if found:
            part = f"<mark>{part}</mark>"
        parts.append(f'<span class="{classes}">{part}</span>' if classes else part)
    return "".join(parts)


@lru_cache(maxsize=4096)
def _classes(pen: Pen) -> str:
    style = _style(pen)
    names = [name for name in _ATTRIBUTES if getattr(style, name)]
    sides = ("bg", "fg") if style.reverse else ("fg", "bg")
    for side, colour in zip(sides, (style.color, style.bgcolor), strict=True):
        if colour:
            names.append(f"{side}{colour.downgrade(ColorSystem.EIGHT_BIT).number}")
    return " ".join(f"log-{name}" for name in names)


def style_sheet(lines: Iterable[Line] | None = None) -> str:
    """The rules for an element of the class `obit-log` that holds these lines, or any lines."""
    used = {name for line in lines or () for run in line.runs for name in _classes(run.pen).split()}
    rules = [files(__package__).joinpath("log.css").read_text()]
    for number in range(256):
        named = number < _NAMED_COLOURS
        value = f"var(--log-{number})" if named else Color.from_ansi(number).get_truecolor().hex
        for name, what in ((f"log-fg{number}", "color"), (f"log-bg{number}", "background")):
            if lines is None or name in used:
                rules.append(f".{name} {{ {what}: {value}; }}\n")
    return "".join(rules)
