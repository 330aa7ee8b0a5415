"""Many streams on one console, each line whole and labelled with its stream's prefix.

    consoles = open_consoles(wake)
    labeller = consoles[1].labeller("train | ")
    labeller.feed(data) ... labeller.finish()

Off a terminal, the only bytes added are the prefixes and the newlines that end unfinished lines.
"""

from __future__ import annotations

import os
from collections.abc import Callable

from obit.keeper.output.outlet import Outlet
from obit.model.text import printable

# Unfinished lines are held back until together they come to HOLD_LIMIT. Then a long one is let
# out as it comes, and is broken only if another stream has a line to write before it ends.
HOLD_LIMIT = 8 << 20
_LONG_LINE = 65536
_LONG_BAR = 4096

_COLOURS = (36, 33, 32, 35, 34, 96, 93, 92, 95, 94)  # no red, which would read as an error
_ERASE_ROW = b"\r\x1b[K"


class Console:
    """One destination, and what stands on its last line."""

    def __init__(self, outlet: Outlet) -> None:
        self.outlet = outlet
        self.is_terminal = os.isatty(outlet.fd)
        self.can_redraw = self.is_terminal and os.environ.get("TERM") != "dumb"
        self.held = 0  # the bytes that its labellers are holding back
        self.unfinished_by: object = None  # who wrote the last line, if it has no newline yet
        self._bar_shown = False
        self._colours: dict[str, int] = {}

    def labeller(self, prefix: str) -> Labeller:
        label = printable(prefix).encode()
        if label and self.can_redraw and not os.environ.get("NO_COLOR"):
            colour = self._colours.setdefault(prefix, _COLOURS[len(self._colours) % len(_COLOURS)])
            label = b"\x1b[%dm%b\x1b[0m" % (colour, label)
        self.outlet.by_line = True
        return Labeller(self, label)

    def write(self, data: bytes, author: object = "unlabelled") -> None:
        """Write bytes as they are, on a new line if another author has left one unfinished."""
        self._make_way(author)
        self.outlet.write(data)
        self.unfinished_by = None if data.endswith(b"\n") else author

    def show_bar(self, bar: bytes) -> None:
        """Show a row of a terminal until something else is written."""
        self._make_way(None)
        # Wrapping is off meanwhile, since a bar that took two rows could not be erased.
        self.outlet.write(b"\x1b[?7l%b\x1b[?7h" % bar)
        self._bar_shown = True

    def _make_way(self, author: object) -> None:
        if self._bar_shown:
            self.outlet.write(_ERASE_ROW)
            self._bar_shown = False
        elif self.unfinished_by not in (None, author):
            self.outlet.write(b"\n")
            self.unfinished_by = None


class Labeller:
    """Turns one stream's bytes into whole lines on a console."""

    def __init__(self, console: Console, label: bytes) -> None:
        self._console = console
        self._label = label
        self._held = bytearray()
        self._let_out = False  # the start of the present line has been written

    def feed(self, data: bytes) -> None:
        console, held = self._console, self._held
        console.held -= len(held)
        if end := data.rfind(b"\n") + 1:
            self._write(bytes(held) + data[:end])
            held.clear()
        held += data[end:]
        if console.can_redraw and not self._let_out:
            self._show_progress()
        if held and (
            console.unfinished_by is self
            or (len(held) > _LONG_LINE and console.held + len(held) > HOLD_LIMIT)
        ):
            self._write(bytes(held))
            held.clear()
        console.held += len(held)

    def finish(self) -> None:
        """The stream has ended: its last line gets the newline that it lacks."""
        if self._held or self._let_out:
            self.feed(b"\n")

    def _write(self, text: bytes) -> None:
        label, continues = self._label, self._console.unfinished_by is self
        if self._let_out and not continues:
            text = text.removeprefix(b"\n")  # the line that broke in has supplied one
        self._let_out = bool(text) and not text.endswith(b"\n")
        if not text:
            return
        text = text[:-1].replace(b"\n", b"\n" + label) + text[-1:]
        if self._console.can_redraw and b"\r" in text:
            # What follows a carriage return would overwrite the label.
            text = text.replace(b"\r", b"\r" + label).replace(b"\r" + label + b"\n", b"\r\n")
        self._console.write(text if continues else label + text, self)

    def _show_progress(self) -> None:
        """Show the last frame of a progress bar, which redraws itself after a carriage return."""
        held = self._held
        if b"\r" not in held:
            return
        drawn = held.rstrip(b"\r")
        start = drawn.rfind(b"\r") + 1
        if 0 < len(drawn) - start <= _LONG_BAR:
            self._console.show_bar(self._label + drawn[start:])
            del held[: max(start - 1, 0)]


def open_consoles(wake: Callable[[], None]) -> dict[int, Console]:
    """The consoles of descriptors 1 and 2, which are one and the same if their file is."""
    out = Console(Outlet(1, wake))
    return {1: out, 2: out if os.path.sameopenfile(1, 2) else Console(Outlet(2, wake))}
