"""The screen of `obit top`, and what its keys do."""

from __future__ import annotations

import time
from dataclasses import replace
from functools import partial
from threading import Thread
from typing import Any

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Container, Vertical, VerticalScroll
from textual.screen import Screen
from textual.widgets import Footer, Input, Static, Tab, Tabs

from obit.model.errors import ObitError
from obit.show.live.board import PAGE, Board, Listing, PoolView, Story, Summary, trouble
from obit.show.live.jobs import FILTER_HELP, Action, ListedJob
from obit.show.live.log import LogView
from obit.show.live.tree import Tree
from obit.show.logs.window import LAST, Place
from obit.show.top.log_pane import LogLines, LogPane
from obit.show.top.paint import DARK, LIGHT, Painter
from obit.show.top.reader import Detailed, Listed, Reader, Reading, Wanted
from obit.show.top.searcher import Searcher
from obit.show.top.widgets import Confirm, JobList, Keys

_TABS = {"why": "1 Why", "tree": "2 Processes", "log": "3 Log"}
_DOUBLE_CLICK = 0.6  # seconds


class Main(Screen[None]):
    AUTO_FOCUS = "JobList"
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (160, "-wide")]
    BINDINGS = [
        Binding("slash", "filter", "Filter"),
        Binding("ctrl+f", "find", "Search"),
        Binding("enter", "zoom", "Open"),
        Binding("escape", "back", "Back"),
        Binding("t", "tasks", "Tasks"),
        Binding("F", "tasks('failed')", "Failed"),
        Binding("s", "act('s')", "Stop"),
        Binding("h", "act('h')", "Hold"),
        Binding("r", "act('r')", "Release"),
        Binding("R", "act('R')", "Rerun"),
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
        Binding("n", "search(True)", show=False),
        Binding("N", "search(False)", show=False),
        Binding("p", "pool", show=False),
        Binding("d", "theme", show=False),
    ]

    def __init__(self, board: Board, filter: str) -> None:
        super().__init__()
        self._board = board
        self._reader = Reader(board, Wanted(filter), partial(self.call_later, self._take))
        self._listed = Listed(Wanted(filter), Listing())
        self._shown: Detailed | None = None
        self._offered: object = None
        self._acted_at = 0.0
        self._searcher: Searcher | None = None
        self._jobs, self._log, self._scroller = JobList(), LogPane(), VerticalScroll(id="scroller")
        self._filter = Input(placeholder=FILTER_HELP, id="filter", compact=True)

    def compose(self) -> ComposeResult:
        yield Static(" obit", id="summary")
        yield Static(id="cards")
        yield Static(id="trouble")
        with VerticalScroll(id="pool", can_focus=False):
            yield Static(id="pool-text")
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
        if not self._log.display:  # which lays itself out, and keeps its place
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
                cards = self._painter.cards(reading, self.size.width, max(self.size.height // 6, 1))
                self._put("cards", cards).display = bool(cards)
            case PoolView():
                self._put("pool-text", self._painter.pool(reading))
                self.set_class(bool(reading.sections), "pooled")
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
            self._want(id=id, task=None, file=None, place=LAST)
        if self._listed.listing.more and jobs.cursor == len(jobs.jobs) - 1:
            self._want(limit=self._listed.wanted.limit + PAGE)
        self.query_one("#detail").border_title = Text(f"{job.id}  {job.name}" if job else "")
        if (offered := job and (job.actions, job.counts)) != self._offered:
            self._offered = offered
            # Otherwise the second half of a double click on Hold would land on Release.
            delay = self._acted_at + _DOUBLE_CLICK - time.monotonic()
            self.set_timer(max(delay, 0.001), self.refresh_bindings)

    def _show_detail(self, message: Detailed) -> None:
        shown, detail = self._shown, message.detail
        same_view = shown is not None and shown.wanted.subject == message.wanted.subject
        ticking = isinstance(detail, Story) and not detail.report.state.ended
        if message.wanted != self._reader.wanted or (message == shown and not ticking):
            return
        if isinstance(detail, LogView) and detail.window.lines:
            job, afresh = self._jobs.job, not (same_view and self._log.display)
            live = job is not None and not job.state.ended
            self._show_pane(log=True)
            self._log.show(detail, message.wanted.place, job.id if job else "", afresh, live)
        else:
            self._show_pane(log=False)
            self._put("text", self._text(detail)).set_class(isinstance(detail, Tree), "unwrapped")
            if not same_view:
                self._scroller.scroll_home(animate=False)
        self._shown = message

    def _text(self, detail: Story | Tree | LogView | str) -> Text:
        if isinstance(detail, Story):
            return self._painter.story(detail, self._room)
        if isinstance(detail, Tree):
            return self._painter.tree(detail)
        if isinstance(detail, LogView):
            others = ["f shows the next file."] * (len(detail.files) > 1)
            detail = "\n".join(filter(None, [*detail.faults, detail.instead, *others]))
        return Text(detail, self._painter.quiet)

    def _show_pane(self, log: bool) -> None:
        if log == self._log.display != self._scroller.display:
            return
        focused = self.focused in (self._log.lines, self._log.query_box, self._scroller)
        self._log.display, self._scroller.display = log, not log
        if focused:
            self.set_focus(self._pane)
        self.refresh_bindings()

    @property
    def _pane(self) -> LogLines | VerticalScroll:
        return self._log.lines if self._log.display else self._scroller

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        job = self._jobs.job
        if action == "act":
            # Until a new filter's list has come, the cursor is on a job that may not be meant.
            settled = self._reader.wanted.filter in ("", self._listed.wanted.filter)
            return settled and job is not None and any(a.key == parameters[0] for a in job.actions)
        if action == "tasks":
            return job is not None and (job.has_failed_tasks if parameters else job.tasks > 0)
        if action in ("find", "search"):
            return self._log.display
        if action == "zoom":
            return job is not None and not self.has_class("zoomed")
        can_go_back = (
            self.has_class("zoomed") or self._filter.display or self._log.query_box.display
        )
        return action != "back" or can_go_back

    def on_tabs_tab_activated(self, event: Tabs.TabActivated) -> None:
        self._want(tab=(event.tab.id or "").removeprefix("tab-"))

    def on_input_changed(self) -> None:
        if (filter := self._filter.value.strip()) != self._reader.wanted.filter:
            # When the filter is cleared the chosen job stays chosen, and a task becomes its array.
            job = None if filter else self._jobs.job
            self._want(filter=filter, limit=PAGE, id=job and job.id.partition(".")[0])

    def on_input_submitted(self, event: Input.Submitted) -> None:
        if event.input is self._filter:
            self._leave_filter()
        else:
            self._log.sought = event.value
            self._leave_search()
            self.action_search(backward=True, afresh=True)

    def _leave_filter(self) -> None:
        self._filter.display = bool(self._filter.value)
        self.set_focus(self._jobs)

    def _leave_search(self) -> None:
        self._log.query_box.display = False
        self.set_focus(self._pane if self.has_class("zoomed") else self._jobs)

    def action_tab(self, tab: str) -> None:
        self.query_one(Tabs).active = f"tab-{tab}"

    def action_turn(self, step: int) -> None:
        tabs = list(_TABS)
        self.action_tab(tabs[(tabs.index(self._reader.wanted.tab) + step) % len(tabs)])

    def action_scroll(self, rows: int) -> None:
        self._pane.scroll_relative(y=rows, animate=False)

    def action_log(self, where: str) -> None:
        if self._shown is None or not isinstance(view := self._shown.detail, LogView):
            return
        if self._log.display and self._log.view:
            view = self._log.view
        places = {"earlier": view.window.earlier, "later": view.window.later, "start": Place(0)}
        if where == "file":
            self._want(task=view.task, file=view.file + 1, place=LAST)
        elif where == "end":
            self._shown = None
            self._want(task=None, place=LAST)
        elif place := places[where]:
            self._want(task=view.task, file=view.file, place=place)

    def action_find(self) -> None:
        self._log.query_box.display = True
        self.set_focus(self._log.query_box)

    def action_search(self, backward: bool, afresh: bool = False) -> None:
        """From the match that is shown, or else from the far side of the page."""
        if self._searcher:
            self._searcher.cancelled = True
        view, text, origin = self._log.view, self._log.sought, self._reader.wanted.place.around
        if not (view and text):
            return
        if origin is None or afresh:
            origin = view.window.end if backward else view.window.start - 1
        post = partial(self.call_later, self._take_match)
        self._searcher = Searcher(
            self._board, view, text, origin if origin >= 0 else None, backward, post
        )
        self._searcher.start()

    def _take_match(self, searcher: Searcher, found: int | str) -> None:
        view, shown = searcher.view, self._log.view
        if searcher.cancelled or not shown or (shown.task, shown.file) != (view.task, view.file):
            return
        if isinstance(found, str):
            self.notify(found, markup=False)
        else:
            self._shown = None
            self._want(task=view.task, file=view.file, place=Place(around=found))

    def action_filter(self) -> None:
        if self.focused is self._log.lines:
            self.action_find()
            return
        self.remove_class("zoomed")
        self._filter.display = True
        self.set_focus(self._filter)  # at once, or the next letter would act on a job

    def action_tasks(self, state: str = "") -> None:
        if job := self._jobs.job:
            self.remove_class("zoomed")
            self._filter.value = f"{job.id} {state}".strip()
            self._leave_filter()

    def action_zoom(self) -> None:
        self.add_class("zoomed")
        self.set_focus(self._pane)  # at once, so that it moves with the pane if a log comes next
        self.on_resize()

    def action_back(self) -> None:
        if self._log.query_box.display:
            self._leave_search()
            return
        if not self.has_class("zoomed"):
            self._filter.value = ""
        self.remove_class("zoomed")
        self._leave_filter()
        self.on_resize()
        self.refresh_bindings()

    def action_keys(self) -> None:
        self.app.push_screen(Keys())

    def action_pool(self) -> None:
        self.toggle_class("without-pool")

    def action_theme(self) -> None:
        self.app.theme = (LIGHT if self.app.current_theme.dark else DARK).name
        self.on_resize()

    def action_act(self, key: str) -> None:
        if (job := self._jobs.job) is None:
            return
        action = next(action for action in job.actions if action.key == key)
        self._acted_at = time.monotonic()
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
