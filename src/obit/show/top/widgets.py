"""The list of jobs, and the two dialogs."""

from __future__ import annotations

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.geometry import Region, Size
from textual.message import Message
from textual.screen import ModalScreen
from textual.scroll_view import ScrollView
from textual.strip import Strip
from textual.widgets import Button, Static

from obit.show.live.jobs import Action, ListedJob

_KEYS = {
    "↑ ↓  j k": "choose a job, or scroll",
    "Enter": "give the job the whole screen",
    "1 2 3  ← →": "why it ended, its processes, its log",
    "t  F": "list an array's tasks, or its failed ones",
    "/": "filter by name, state, id, queue:NAME or lr=0.1",
    "Esc": "go back, or clear the filter",
    "s": "stop; a second stop kills",
    "h  r  R": "hold, release; rerun, or an array's failed tasks",
    "[ ]  { }": "earlier and later in the log; its start and its end",
    "^F  n N": "search the log (/ inside it); earlier, later match",
    "f": "the job's next log file",
    "p": "hide or show the pool, if the queue is in one",
    "d": "dark or light",
    "q": "quit; the jobs carry on",
}


class JobList(ScrollView, can_focus=True):
    """Its cursor stays with a job when the rows move, and only visible rows are drawn."""

    COMPONENT_CLASSES = {"job-list--cursor"}
    BINDINGS = [
        Binding("up,k", "move(-1)", show=False),
        Binding("down,j", "move(1)", show=False),
        Binding("pageup", "page(-1)", show=False),
        Binding("pagedown", "page(1)", show=False),
        Binding("home,g", "move(-1000000)", show=False),
        Binding("end,G", "move(1000000)", show=False),
    ]

    class Moved(Message):
        pass

    def __init__(self) -> None:
        super().__init__()
        self.jobs: tuple[ListedJob, ...] = ()
        self.cursor = 0
        self._lines: list[Text] = []

    @property
    def job(self) -> ListedJob | None:
        return self.jobs[self.cursor] if self.jobs else None

    def show(self, jobs: tuple[ListedJob, ...], lines: list[Text], afresh: bool) -> None:
        chosen, before = self.job, self.cursor
        places = {job.id: place for place, job in enumerate(jobs)}
        otherwise = 0 if afresh else max(min(before, len(jobs) - 1), 0)
        self.cursor = 0
        if chosen:  # the whole list has an array in place of its tasks
            self.cursor = places.get(chosen.id, places.get(chosen.id.partition(".")[0], otherwise))
        self.jobs, self._lines = jobs, lines
        self.virtual_size = Size(0, len(jobs))
        if self.cursor != before or afresh:
            self.call_after_refresh(self._reveal)
        self.refresh()

    def render_line(self, y: int) -> Strip:
        place, width, style = (
            y + self.scroll_offset.y,
            self.scrollable_content_region.width,
            self.rich_style,
        )
        if place >= len(self._lines):
            return Strip.blank(width, style)
        if place == self.cursor:
            style += self.get_component_rich_style("job-list--cursor")
        line = Text("▌" if place == self.cursor else " ") + self._lines[place]
        line.truncate(width, overflow="ellipsis", pad=True)
        return Strip(line.render(self.app.console)).apply_style(style)

    def action_move(self, rows: int) -> None:
        self.cursor = max(min(self.cursor + rows, len(self.jobs) - 1), 0)
        self._reveal()
        self.refresh()
        self.post_message(self.Moved())

    def action_page(self, pages: int) -> None:
        self.action_move(pages * self.size.height)

    def on_click(self, event: events.Click) -> None:
        self.action_move(event.y + self.scroll_offset.y - self.cursor)

    def _reveal(self) -> None:
        self.scroll_to_region(Region(0, self.cursor, 1, 1), animate=False, immediate=True)


class Confirm(ModalScreen[bool]):
    AUTO_FOCUS = "#no"
    BINDINGS = [
        Binding("y", "dismiss(True)"),
        Binding("n,escape,q", "dismiss(False)"),
        Binding("left,right", "app.focus_next"),
    ]

    def __init__(self, job: ListedJob, action: Action) -> None:
        super().__init__()
        self._job, self._action = job, action

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog"):
            yield Static(Text(self._job.question(self._action), "bold"), id="question")
            yield Static(self._action.warning)
            with Horizontal():
                yield Button("Cancel (n)", id="no", compact=True)
                yield Button(f"{self._action.label} (y)", "error", id="yes", compact=True)

    def on_button_pressed(self, event: Button.Pressed) -> None:
        self.dismiss(event.button.id == "yes")


class Keys(ModalScreen[None]):
    BINDINGS = [Binding("escape,q,question_mark,enter", "dismiss")]

    def compose(self) -> ComposeResult:
        rows = (Text.assemble((f"{keys:12}", "bold"), words) for keys, words in _KEYS.items())
        with VerticalScroll(classes="dialog"):
            yield Static(Text("\n").join(rows))
