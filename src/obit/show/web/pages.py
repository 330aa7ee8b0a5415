"""The routes: a page with no data in it, and the parts that its script keeps fetching."""

from __future__ import annotations

import os
from dataclasses import asdict
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from starlette.applications import Starlette
from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from obit.model.errors import BadInput, ObitError
from obit.model.units import parse_count
from obit.show.jobs.metrics import CONTENT_TYPE, prometheus_text
from obit.show.live.board import PAGE, Board, trouble
from obit.show.live.jobs import FILTER_HELP, MARKS, ListedJob
from obit.show.logs.colours import as_html, style_sheet
from obit.show.logs.search import LONGEST_QUERY
from obit.show.logs.window import Place
from obit.show.timeline.as_html import TIMELINE_CSS, timeline_fragment
from obit.show.web.guard import Guard

_SCRIPTS = ("page.js", "server.js", "morph.js", "log.js")
_STATIC = {
    "page.css": "text/css",
    "icon.svg": "image/svg+xml",
    **dict.fromkeys(_SCRIPTS, "text/javascript"),
}
_TABS = {"why": "Why", "tree": "Processes", "log": "Log"}


def application(board: Board, token: str) -> ASGIApp:
    pages = _Pages(board)
    folder = files(__package__) / "static"
    public = {
        f"/{name}": ((folder / name).read_text("utf-8"), kind) for name, kind in _STATIC.items()
    }
    public["/timeline.css"] = TIMELINE_CSS, "text/css"
    public["/log.css"] = style_sheet(), "text/css"
    public["/"] = pages.render("page", filter_help=FILTER_HELP), "text/html"

    async def static(request: Request) -> Response:
        text, kind = public[request.scope["path"]]
        return Response(text, media_type=kind)

    routes = [
        *(Route(path, static) for path in public),
        Route("/parts/summary", pages.summary),
        Route("/parts/pool", pages.pool),
        Route("/parts/jobs", pages.jobs),
        Route("/parts/job", pages.job),
        Route("/search", pages.search),
        Route("/jobs/{id}/{action}", pages.act, methods=["POST"]),
        Route("/daemon", pages.start_daemon, methods=["POST"]),
        Route("/metrics", pages.metrics),
    ]
    app = Starlette(routes=routes, exception_handlers={ObitError: _failed, OSError: _failed})
    return Guard(app, token, frozenset(public))


def _failed(_: Request, error: Exception) -> Response:
    assert isinstance(error, ObitError | OSError)
    return PlainTextResponse(trouble(error), 400 if isinstance(error, BadInput) else 503)


def _count(query: QueryParams, name: str) -> int | None:
    return parse_count(query[name]) if name in query else None


def _find(query: QueryParams) -> str:
    return query.get("find", "")[:LONGEST_QUERY]


class _Pages:
    """Starlette gives each of these blocking handlers a thread."""

    def __init__(self, board: Board) -> None:
        self._board = board
        templates = Environment(
            loader=PackageLoader(__package__),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        templates.globals.update(marks=MARKS, tabs=_TABS, page=PAGE, longest_query=LONGEST_QUERY)
        # All are read now, so that an upgrade cannot mix new templates with this code.
        self._templates = {n: templates.get_template(n) for n in templates.list_templates()}

    def render(self, template: str, **values: object) -> str:
        return self._templates[f"{template}.html"].render(values)

    def summary(self, _: Request) -> Response:
        summary, host = self._board.summary(), os.uname().nodename
        return HTMLResponse(self.render("summary", summary=summary, host=host))

    def pool(self, _: Request) -> Response:
        return HTMLResponse(self.render("pool", sections=self._board.pool().sections))

    def jobs(self, request: Request) -> Response:
        filter = request.query_params.get("filter", "")
        limit = parse_count(request.query_params.get("limit", PAGE))
        listing = self._board.listing(filter, limit, request.query_params.get("job"))
        return HTMLResponse(self.render("jobs", listing=listing, filter=filter, limit=limit))

    def job(self, request: Request) -> Response:
        query = request.query_params
        id, tab = query.get("job", ""), query.get("tab", "why")
        job = self._board.job(id)
        if tab == "tree":
            body = self.render("tree", tree=self._board.tree(id))
        elif tab == "log":
            try:
                body = self._log(query, job)
            except OSError as error:  # the job can still be stopped, though its log is unreadable
                body = Markup('<p class="nothing">{}</p>').format(trouble(error))
        else:
            tab, story = "why", self._board.story(id)
            timeline = Markup(timeline_fragment(story.report) if story.report.started_at else "")
            body = self.render("why", story=story, timeline=timeline, job=job)
        return HTMLResponse(
            self.render("job", job=job, tab=tab, body=Markup(body), find=_find(query))
        )

    def _log(self, query: QueryParams, job: ListedJob) -> str:
        place = Place(*(_count(query, name) for name in ("start", "end", "at")))
        view = self._board.log(query.get("task") or job.id, _count(query, "file"), place)
        lines = [Markup(as_html(line, _find(query))) for line in view.window.lines]
        return self.render("log", log=view, window=view.window, lines=lines, job=job)

    def search(self, request: Request) -> Response:
        query = request.query_params
        file, origin, backward = _count(query, "file"), _count(query, "from"), "back" in query
        found = self._board.search(query.get("job", ""), file, _find(query), origin, backward)
        return JSONResponse(asdict(found))

    def act(self, request: Request) -> Response:
        self._board.act(request.path_params["action"], request.path_params["id"])
        return Response(status_code=204)

    def start_daemon(self, _: Request) -> Response:
        self._board.start_daemon()
        return Response(status_code=204)

    def metrics(self, _: Request) -> Response:
        text = prometheus_text(self._board.reading_client)
        return Response(text, media_type=CONTENT_TYPE)
