"""The pane that shows a page of a log, follows it, and says when it does not."""

from __future__ import annotations

from itertools import accumulate

from rich.cells import chop_cells
from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.geometry import Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip
from textual.widgets import Input, Static

from obit.show.live.log import LogView
from obit.show.logs.colours import as_text
from obit.show.logs.search import LONGEST_QUERY
from obit.show.logs.window import LAST, Place


class LogLines(ScrollView, can_focus=True):
    """Wraps lines to its width, and draws only those that are in view."""

    COMPONENT_CLASSES = {"log-lines--marked"}

    class Scrolled(Message):
        pass

    def __init__(self) -> None:
        super().__init__(id="log")
        self.scrolled_up = False  # by its reader, and not by a change of size
        self._lines: list[Text] = []
        self._rows: list[tuple[int, Text]] = []  # each with the index of its line
        self._marked: int | None = None
        self._anchor: int | None = None  # the line to keep in view, or None for the last
        self._arranging = False

    def show(self, lines: list[Text], anchor: int | None, marked: int | None) -> None:
        self._lines, self._anchor, self._marked, self.scrolled_up = lines, anchor, marked, False
        self._arrange()

    def on_resize(self) -> None:
        if self.scrolled_up and self._rows:
            self._anchor = self._rows[min(round(self.scroll_target_y), len(self._rows) - 1)][0]
        self._arrange()

    def _arrange(self) -> None:
        width = max(self.size.width - 1, 10)  # less the scroll bar
        self._rows = [(at, row) for at, line in enumerate(self._lines) for row in _cut(line, width)]
        y = next((y for y, row in enumerate(self._rows) if row[0] == self._anchor), len(self._rows))
        if self._anchor is not None and self._anchor == self._marked:
            y -= self.size.height // 2
        # At once: put off until the next refresh, this would undo a key that came meanwhile.
        self._arranging = True
        self.virtual_size = Size(0, len(self._rows))
        self.scroll_to(y=y, animate=False, force=True, immediate=True)
        self._arranging = False
        self.refresh()

    def watch_scroll_target_y(self, target: float) -> None:
        """The target changes with the reader's key, and the position only glides after it."""
        if not self._arranging:
            self.scrolled_up = target < self.max_scroll_y
            self._anchor = self._anchor if self.scrolled_up else None
            self.post_message(self.Scrolled())

    def render_line(self, y: int) -> Strip:
        width, style = self.scrollable_content_region.width, self.rich_style
        if (y := y + self.scroll_offset.y) >= len(self._rows):
            return Strip.blank(width, style)
        line, row = self._rows[y]
        if line == self._marked:
            style += self.get_component_rich_style("log-lines--marked")
        strip = Strip(row.render(self.app.console)).adjust_cell_length(width)
        return strip.apply_style(style)


def _cut(line: Text, width: int) -> list[Text]:
    if line.cell_len <= width:
        return [line]
    return list(line.divide(list(accumulate(map(len, chop_cells(line.plain, width))))[:-1]))


class LogPane(Vertical):
    """While its reader has scrolled up, it keeps `view`, and paging goes on from that."""

    def __init__(self) -> None:
        super().__init__()
        self.lines = LogLines()
        self.query_box = Input(
            placeholder="Search the log", id="find", compact=True, max_length=LONGEST_QUERY
        )
        self.view: LogView | None = None
        self.sought = ""
        self._place, self._subject = LAST, ""
        self._has_more = False  # the job is running, or its log has changed since `view`
        self._faults, self._status = Static(id="faults"), Static(id="place")

    def compose(self) -> ComposeResult:
        yield self._faults
        yield self.lines
        yield self.query_box
        yield self._status

    def show(self, view: LogView, place: Place, subject: str, afresh: bool, live: bool) -> None:
        """`subject` is the id of the chosen job. `afresh` says that another page was asked for."""
        if afresh or (place.is_last and not self.lines.scrolled_up and view != self.view):
            self.view, self._place, self._subject = view, place, subject
            window = view.window
            anchor = 0 if place.start is not None else window.marked
            lines = [as_text(line, self.sought) for line in window.lines]
            self.lines.show(lines, anchor, window.marked)
            self._faults.update(Text("\n".join(view.faults)))
            self._faults.display = bool(view.faults)
        self._has_more = live or view != self.view
        self.on_log_lines_scrolled()

    def on_log_lines_scrolled(self) -> None:
        if (view := self.view) is None:
            return
        window, status = view.window, Text()
        if self._has_more and (self.lines.scrolled_up or not self._place.is_last):
            status.append(" paused: } follows ", "bold reverse").append(" ")
        words = [f"task {view.task}"] * (view.task != self._subject) + [window.extent]
        words += ["n N other matches"] * bool(self.sought)
        words += ["[ ] earlier, later"] * bool(window.earlier or window.later)
        words += [f"f next of {len(view.files)} files"] * (len(view.files) > 1)
        status.append(" · ".join([*words, ""]))
        path, room = view.files[view.file], max(self.size.width - 2 - status.cell_len, 12)
        self._status.update(status + (path if len(path) <= room else "…" + path[1 - room :]))
