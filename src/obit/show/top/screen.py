"""The screen of `obit top`, and what its keys do."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from threading import Thread
from typing import Any

from rich.cells import chop_cells
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Container, Vertical, VerticalScroll
from textual.screen import Screen
from textual.widgets import Footer, Input, Log, Static, Tab, Tabs

from obit.model.errors import ObitError
from obit.show.live.board import PAGE, Board, Listing, Story, Summary, trouble
from obit.show.live.jobs import FILTER_HELP, Action, ListedJob
from obit.show.live.tree import Tree
from obit.show.logs.window import WINDOW, Window
from obit.show.top.paint import DARK, LIGHT, Painter
from obit.show.top.reader import Detailed, Listed, Reader, Reading, Wanted
from obit.show.top.widgets import Confirm, JobList, Keys

_TABS = {"why": "1 Why", "tree": "2 Processes", "log": "3 Log"}


class Main(Screen[None]):
    AUTO_FOCUS = "JobList"
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (160, "-wide")]
    BINDINGS = [
        Binding("slash", "filter", "Filter"),
        Binding("enter", "zoom", "Open"),
        Binding("escape", "back", "Back"),
        Binding("t", "tasks", "Tasks"),
        Binding("s", "act('s')", "Stop"),
        Binding("h", "act('h')", "Hold"),
        Binding("r", "act('r')", "Release"),
        Binding("question_mark", "keys", "Keys"),
        Binding("q", "app.quit", "Quit"),
        *(Binding(title[0], f"tab('{tab}')", show=False) for tab, title in _TABS.items()),
        Binding("left", "turn(-1)", show=False),
        Binding("right", "turn(1)", show=False),
        Binding("j", "scroll(1)", show=False),
        Binding("k", "scroll(-1)", show=False),
        Binding("left_square_bracket", "log('earlier')", show=False),
        Binding("right_square_bracket", "log('later')", show=False),
        Binding("left_curly_bracket", "log('start')", show=False),
        Binding("right_curly_bracket", "log('end')", show=False),
        Binding("f", "log('file')", show=False),
        Binding("d", "theme", show=False),
    ]

    def __init__(self, board: Board, filter: str) -> None:
        super().__init__()
        self._board = board
        self._reader = Reader(board, Wanted(filter), partial(self.call_later, self._take))
        self._listed = Listed(Wanted(filter), Listing())
        self._shown: Detailed | None = None
        self._offered: object = None
        self._jobs, self._log, self._scroller = (
            JobList(),
            Log(id="log"),
            VerticalScroll(id="scroller"),
        )
        self._filter = Input(placeholder=FILTER_HELP, id="filter", compact=True)

    def compose(self) -> ComposeResult:
        yield Static(" obit", id="summary")
        yield Static(id="trouble")
        yield self._filter
        with Container(id="panes"):
            with Vertical(id="list"):
                yield Static(id="empty")
                yield Static(id="headings")
                yield self._jobs
            with Vertical(id="detail"):
                yield Tabs(*(Tab(title, id=f"tab-{tab}") for tab, title in _TABS.items()))
                with self._scroller:
                    yield Static(id="text")
                yield self._log
                yield Static(id="place")
        yield Footer()

    def on_mount(self) -> None:
        self.query_one(Tabs).can_focus = False
        self._filter.value = self._reader.wanted.filter
        self._filter.display = bool(self._filter.value)
        self._show_pane(log=False)
        self._reader.start()

    def on_unmount(self) -> None:
        self._reader.close()

    def on_resize(self) -> None:
        self._shown = None
        self.call_after_refresh(self._reader.again)

    @property
    def _painter(self) -> Painter:
        return Painter(self.app.current_theme)

    @property
    def _room(self) -> int:
        """The width of the job's pane, less its margins and its scroll bar."""
        return max(self.query_one("#detail").size.width - 4, 20)

    def _put(self, id: str, text: Text) -> Static:
        widget = self.query_one(f"#{id}", Static)
        widget.update(text)
        return widget

    def _want(self, **changes: Any) -> None:
        if (wanted := replace(self._reader.wanted, **changes)) != self._reader.wanted:
            self._reader.want(wanted)

    def _take(self, reading: Reading) -> None:
        if not self.app.is_running:  # the widgets are being taken down
            return
        match reading:
            case Listed():
                self._show_list(reading)
            case Detailed():
                self._show_detail(reading)
            case Summary():
                self._put("summary", self._painter.summary(reading, self.size.width))
            case str():
                self._put("trouble", Text(reading)).display = bool(reading)

    def _show_list(self, message: Listed) -> None:
        filter, listing = message.wanted.filter, message.listing
        if filter != self._reader.wanted.filter:
            return
        afresh, self._listed = filter != self._listed.wanted.filter, message
        self._take("\n".join(listing.notes))
        width = self.size.width // (2 if self.has_class("-wide") else 1)
        headings, lines = self._painter.jobs(listing.jobs, width)
        self._put("headings", headings)
        self._jobs.show(listing.jobs, lines, afresh)
        self.set_class(not listing.jobs, "nothing")
        if not listing.jobs:
            self.remove_class("zoomed")
            words = "No job matches" if filter else "The queue is empty"
            advice = "Esc clears the filter" if filter else "obit submit -- COMMAND adds a job"
            self._put("empty", Text.assemble((words, "bold"), "\n", (advice, self._painter.quiet)))
        self.on_job_list_moved()

    def on_job_list_moved(self) -> None:
        jobs, job = self._jobs, self._jobs.job
        if (id := job.id if job else None) != self._reader.wanted.id:
            self._want(id=id, file=0, end=None)
        if self._listed.listing.more and jobs.cursor == len(jobs.jobs) - 1:
            self._want(limit=self._listed.wanted.limit + PAGE)
        self.query_one("#detail").border_title = Text(f"{job.id}  {job.name}" if job else "")
        if (offered := job and (job.actions, bool(job.tasks))) != self._offered:
            self._offered = offered
            self.refresh_bindings()

    def _show_detail(self, message: Detailed) -> None:
        shown, detail = self._shown, message.detail
        same_view = shown is not None and shown.wanted == message.wanted
        ticking = isinstance(detail, Story) and not detail.report.state.ended
        if message.wanted != self._reader.wanted or (message == shown and not ticking):
            return
        if isinstance(detail, Window) and detail.lines:
            # A reader who has scrolled up keeps their place.
            if same_view and self._log.display and not self._log.is_vertical_scroll_end:
                return
            self._show_log(detail, message.wanted, shown)
        else:
            self._show_pane(log=False)
            self._put("text", self._text(detail)).set_class(isinstance(detail, Tree), "unwrapped")
            if not same_view:
                self._scroller.scroll_home(animate=False)
        self._shown = message

    def _text(self, detail: Story | Tree | Window | str) -> Text:
        if isinstance(detail, Story):
            return self._painter.story(detail, self._room)
        if isinstance(detail, Tree):
            return self._painter.tree(detail)
        if isinstance(detail, Window):
            others = " to this file; f shows the next" if len(detail.files) > 1 else ""
            detail = f"Nothing has been written{others}."
        return Text(detail, self._painter.quiet)

    def _show_log(self, window: Window, wanted: Wanted, shown: Detailed | None) -> None:
        self._show_pane(log=True)
        before = shown.detail if shown and shown.wanted.id == wanted.id else None
        onwards = isinstance(before, Window) and before.start < window.start
        from_top = wanted.end is not None and (onwards or wanted.end == WINDOW)
        rows = [row for line in window.lines for row in chop_cells(line, self._room) or [""]]
        self._log.clear().write_lines(rows, scroll_end=not from_top)
        if not from_top:  # a pane that was hidden has no height until it is laid out
            self.call_after_refresh(self._log.scroll_end, animate=False, x_axis=False)
        keys = ["[ ] earlier, later"] * (window.size > WINDOW)
        keys += [f"f next of {len(window.files)} files"] * (len(window.files) > 1)
        self._put("place", Text(" · ".join([window.place, *keys, window.files[window.file]])))

    def _show_pane(self, log: bool) -> None:
        focused = self.focused in (self._log, self._scroller)
        self._log.display = self.query_one("#place").display = log
        self._scroller.display = not log
        if focused:
            self._pane.focus()

    @property
    def _pane(self) -> Log | VerticalScroll:
        return self._log if self._log.display else self._scroller

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        job = self._jobs.job
        if action == "act":
            return job is not None and any(a.key == parameters[0] for a in job.actions)
        if action == "tasks":
            return job is not None and job.tasks > 0
        if action == "zoom":
            return job is not None and not self.has_class("zoomed")
        return action != "back" or self.has_class("zoomed") or self._filter.display

    def on_tabs_tab_activated(self, event: Tabs.TabActivated) -> None:
        self._want(tab=(event.tab.id or "").removeprefix("tab-"))

    def on_input_changed(self) -> None:
        if (filter := self._filter.value.strip()) != self._reader.wanted.filter:
            self._want(filter=filter, limit=PAGE, id=None)

    def on_input_submitted(self) -> None:
        self._filter.display = bool(self._filter.value)
        self.set_focus(self._jobs)

    def action_tab(self, tab: str) -> None:
        self.query_one(Tabs).active = f"tab-{tab}"

    def action_turn(self, step: int) -> None:
        tabs = list(_TABS)
        self.action_tab(tabs[(tabs.index(self._reader.wanted.tab) + step) % len(tabs)])

    def action_scroll(self, rows: int) -> None:
        self._pane.scroll_relative(y=rows, animate=False)

    def action_log(self, where: str) -> None:
        if self._shown is None or not isinstance(window := self._shown.detail, Window):
            return
        if where == "file":
            self._want(file=window.file + 1, end=None)
        elif where != "earlier" or window.earlier:
            ends = {"earlier": window.earlier, "later": window.later, "start": WINDOW, "end": None}
            self._want(end=ends[where])
        if where == "end":
            self._log.scroll_end(animate=False, x_axis=False)

    def action_filter(self) -> None:
        self.remove_class("zoomed")
        self._filter.display = True
        self.set_focus(self._filter)  # at once, or the next letter would act on a job

    def action_tasks(self) -> None:
        if job := self._jobs.job:
            self.remove_class("zoomed")
            self._filter.value = job.id
            self.on_input_submitted()

    def action_zoom(self) -> None:
        self.add_class("zoomed")
        self._pane.focus()
        self.on_resize()

    def action_back(self) -> None:
        if not self.has_class("zoomed"):
            self._filter.value = ""
        self.remove_class("zoomed")
        self.on_input_submitted()
        self.on_resize()
        self.refresh_bindings()

    def action_keys(self) -> None:
        self.app.push_screen(Keys())

    def action_theme(self) -> None:
        self.app.theme = (LIGHT if self.app.current_theme.dark else DARK).name
        self.on_resize()

    def action_act(self, key: str) -> None:
        if (job := self._jobs.job) is None:
            return
        action = next(action for action in job.actions if action.key == key)
        doing = Thread(target=self._act, args=(job, action), daemon=True)
        if action.warning:
            self.app.push_screen(Confirm(job, action), lambda yes: doing.start() if yes else None)
        else:
            doing.start()

    def _act(self, job: ListedJob, action: Action) -> None:
        try:
            self._board.act(action.name, job.id)
        except (ObitError, OSError) as error:  # the job has moved on, or the daemon cannot start
            self.notify(trouble(error), severity="error", markup=False)
        self._reader.again()
