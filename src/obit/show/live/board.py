"""The queue as a viewer reads it, and acts on it. Safe to share between threads."""

from __future__ import annotations

import time
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

from obit.api.keepers import Keepers
from obit.model.errors import BadInput, ObitError
from obit.model.reasons import State
from obit.model.report import Report
from obit.model.spec import JobSpec
from obit.model.text import printable
from obit.model.units import format_size
from obit.pool.client import ask
from obit.pool.protocol import AskStatus, Status
from obit.queue import replies
from obit.queue.client import Client
from obit.queue.config import pool_of
from obit.queue.connection import Connection
from obit.queue.unresponsive import NoAnswer, Unresponsive, give_up
from obit.show import pool
from obit.show.jobs.gpus import Card
from obit.show.jobs.row import LIVE, JobRow, RowPage
from obit.show.jobs.titles import titles
from obit.show.live.jobs import TITLE_WIDTH, Choice, ListedJob, choice
from obit.show.live.log import LogView, chosen_file, log_view
from obit.show.live.tree import Tree, tree_of
from obit.show.logs.files import JobLogs
from obit.show.logs.latest import latest_lines
from obit.show.logs.search import Found, search
from obit.show.logs.window import LAST, Place
from obit.show.why.obituary import cause_line, headline
from obit.show.why.story import Entry, sections, standing

PAGE = 100
MOST_ROWS = 2000


class NoDaemon(ObitError):
    pass


class _ViewerClient(Client):
    """Raises NoAnswer when the daemon is stuck, where a command would print a note and wait."""

    def on_silence(self, silence: Unresponsive) -> None:
        if not silence.busy:
            give_up(silence)


class _ReadingClient(_ViewerClient):
    """Starts no daemon, or `obit daemon stop` could not stop one while a viewer is open."""

    def open(self, op: str, **fields: Any) -> Connection:
        if (sock := self.home.connect()) is None:
            raise NoDaemon("the queue's daemon is not running; obit daemon start starts it")
        return Connection(sock, op, fields, self.on_silence)


@dataclass(frozen=True)
class Listing:
    jobs: tuple[ListedJob, ...] = ()
    more: bool = False
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Gauge:
    name: str
    words: str
    share: float


@dataclass(frozen=True)
class Summary:
    counts: dict[State, int]  # of unfinished tasks, by state
    gauges: tuple[Gauge, ...]
    paused: str
    cards: tuple[Card, ...] = ()
    gpu_problem: str = ""


@dataclass(frozen=True)
class PoolView:
    sections: dict[str, list[str]]  # none if the queue is in no pool


@dataclass(frozen=True)
class Story:
    report: Report
    headline: str
    cause: str  # empty if none is known
    standing: str  # what it waits for, or how its array fares
    sections: dict[str, list[Entry]]  # by heading, which for the facts is empty


def pause_after(seconds: float) -> float:
    """How long to wait after a reading, so as to take at most a fifth of the daemon's time."""
    return min(max(1.0, 4 * seconds), 30.0)


def trouble(error: ObitError | OSError) -> str:
    if isinstance(error, OSError) and error.filename:
        return printable(f"{error.filename}: {error.strerror}")
    return printable(str(error))


class Board:
    def __init__(self, client: Client, viewer: str) -> None:
        """`viewer` is named in the report of a job that it stops."""
        self._client, self._viewer = _ViewerClient(client.home.path), viewer
        self.reading_client = _ReadingClient(client.home.path)
        self._keepers = Keepers(client.home)
        self._summary: tuple[float, Summary] | None = None  # with the time when it is stale

    def start_daemon(self) -> None:
        self._client.request("settings")

    def listing(self, filter: str = "", limit: int = PAGE, keep: str | None = None) -> Listing:
        """What is running, and then the newest. An array's id lists its tasks.

        The job `keep` is listed in any case, so that it does not vanish just as it ends.
        """
        chosen, limit = choice(filter), min(max(limit, 1), MOST_ROWS)
        try:
            page = self._page(chosen, limit)
        except BadInput:  # it names an id that no job has
            return Listing()
        rows = page.rows
        live = [str(state) for state in LIVE if state in (chosen.states or LIVE)]
        if page.cursor and live:
            rows += self._page(replace(chosen, states=live), limit, page.cursor).rows
        if keep and all(row.id != keep for row in rows):
            with suppress(BadInput):  # it has been cleaned
                rows = (self._row(keep), *rows)
        latest = latest_lines(self.reading_client, rows)
        named = zip(rows, titles(rows, TITLE_WIDTH), strict=True)
        jobs = [ListedJob.of(row, latest.get(row.id), title) for row, title in named]
        jobs.sort(key=lambda job: job.state not in LIVE)
        more = bool(page.cursor) and limit < MOST_ROWS
        return Listing(tuple(jobs), more, tuple(map(printable, page.notes)))

    def _page(self, chosen: Choice, limit: int, cursor: object = None) -> RowPage:
        folded = not chosen.ids
        given = {name: value for name, value in asdict(chosen).items() if value}
        page = self.reading_client.page(
            limit=limit, cursor=cursor, folded=folded, in_commands=True, **given
        )
        return RowPage.from_data(page)

    def summary(self) -> Summary:
        """The daemon counts every unfinished job for this, so a long queue is asked less often."""
        if self._summary is None or time.monotonic() > self._summary[0]:
            began = time.monotonic()
            summary = _summary(replies.Status.from_data(self.reading_client.request("status")))
            self._summary = began + min(50 * (time.monotonic() - began), 10), summary
        return self._summary[1]

    def pool(self) -> PoolView:
        try:
            if (address := pool_of(self._client.home)) is None:
                return PoolView({})
            told = pool.sections(ask(address, AskStatus(), Status), time.time())
        except ObitError as error:
            return PoolView({"": [trouble(error)]})
        return PoolView({heading: rows for heading, rows in told.items() if rows})

    def job(self, id: str) -> ListedJob:
        return ListedJob.of(self._row(id))

    def _row(self, id: str) -> JobRow:
        return RowPage.from_data(self.reading_client.page(folded=True, limit=1, ids=[id])).rows[0]

    def story(self, id: str) -> Story:
        report = self.reading_client.report(id)
        told = {
            heading: [Entry(label, printable(text)) for label, text in entries]
            for heading, entries in sections(report, in_queue=True).items()
            if entries
        }
        place = printable(standing(report, self._row(id)))
        return Story(
            report, printable(headline(report)), printable(cause_line(report)), place, told
        )

    def tree(self, id: str) -> Tree:
        task = JobRow.from_data(self.reading_client.describe(id))
        state = task.state
        if state not in LIVE:
            when = "has ended, and no process is left" if state.ended else "has not started"
            return Tree(f"Job {task.id} {when}.")
        if keeper := self._keepers.of(task.id, task.attempt):
            return tree_of(keeper)
        return Tree(f"Job {task.id} has no processes on this machine.")

    def log(self, id: str, file: int | None = None, place: Place = LAST) -> LogView:
        return log_view(JobLogs.of(self.reading_client, id), file, place)

    def search(
        self, id: str, file: int | None, text: str, origin: int | None, backward: bool
    ) -> Found:
        """One turn of a search through a log. See `obit.show.logs.search`."""
        logs = JobLogs.of(self.reading_client, id)
        if not (logs.files and text):
            return Found()
        return search(logs.files[chosen_file(logs, file)], text, origin, backward)

    def act(self, action: str, id: str) -> None:
        """Raises ObitError if the job is in no state for it."""
        client, ids = self._client, [id]
        stop = partial(client.stop, ids=ids, message=f"asked for in {self._viewer}")
        requests = {
            "stop": stop,
            "kill": partial(stop, grace=0, states=[State.STOPPING]),
            "stop-and-hold": partial(stop, then="hold"),
            "hold": partial(client.hold, ids=ids),
            "release": partial(client.release, ids=ids),
            "rerun": partial(client.rerun, JobSpec(), ids=ids),
            "rerun-failed": partial(client.rerun, JobSpec(), failed=True, ids=ids),
        }
        if action not in requests:
            raise BadInput(f"there is no action {action!r}")
        try:
            outcome = requests[action]()
        except NoAnswer as error:
            raise NoAnswer(f"{error}; the request stands") from None
        self._summary = None
        if outcome["notes"]:
            raise ObitError("; ".join(outcome["notes"]))


def _summary(status: replies.Status) -> Summary:
    gauges = []
    for key, name in (("cpus", "CPUs"), ("memory", "Memory"), ("gpus", "GPUs")):
        reserved, capacity = getattr(status.reserved, key), getattr(status.capacity, key)
        if capacity:
            spell = format_size if key == "memory" else "{:g}".format
            words = f"{spell(reserved)} of {spell(capacity)}"
            gauges.append(Gauge(name, words, min(reserved / capacity, 1)))
    queues = printable(", ".join(status.paused_queues))
    paused = "paused" if status.paused else queues and f"paused: {queues}"
    counts = {state: status.tasks[state] for state in (*LIVE, State.QUEUED, State.HELD)}
    cards = tuple(Card.of(gpu, bool(status.gpu_problem)) for gpu in status.gpus)
    problem = printable(status.gpu_problem or "")
    return Summary({s: n for s, n in counts.items() if n}, tuple(gauges), paused, cards, problem)
