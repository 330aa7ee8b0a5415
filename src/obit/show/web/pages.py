"""The routes: a page with no data in it, and the parts that its script keeps fetching."""

from __future__ import annotations

import os
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from obit.model.errors import BadInput, ObitError
from obit.model.units import parse_count
from obit.show.jobs.metrics import CONTENT_TYPE, prometheus_text
from obit.show.live.board import PAGE, Board, trouble
from obit.show.live.jobs import FILTER_HELP, MARKS
from obit.show.logs.window import WINDOW
from obit.show.timeline.as_html import TIMELINE_CSS, timeline_fragment
from obit.show.web.guard import Guard

_STATIC = {"page.css": "text/css", "page.js": "text/javascript", "icon.svg": "image/svg+xml"}
_TABS = {"why": "Why", "tree": "Processes", "log": "Log"}


def application(board: Board, token: str) -> ASGIApp:
    pages = _Pages(board)
    folder = files(__package__) / "static"
    public = {
        f"/{name}": ((folder / name).read_text("utf-8"), kind) for name, kind in _STATIC.items()
    }
    public["/timeline.css"] = TIMELINE_CSS, "text/css"
    public["/"] = pages.render("page", filter_help=FILTER_HELP), "text/html"

    async def static(request: Request) -> Response:
        text, kind = public[request.scope["path"]]
        return Response(text, media_type=kind)

    routes = [
        *(Route(path, static) for path in public),
        Route("/parts/summary", pages.summary),
        Route("/parts/jobs", pages.jobs),
        Route("/parts/job", pages.job),
        Route("/jobs/{id}/{action}", pages.act, methods=["POST"]),
        Route("/daemon", pages.start_daemon, methods=["POST"]),
        Route("/metrics", pages.metrics),
    ]
    app = Starlette(routes=routes, exception_handlers={ObitError: _failed, OSError: _failed})
    return Guard(app, token, frozenset(public))


def _failed(_: Request, error: Any) -> Response:
    return PlainTextResponse(trouble(error), 400 if isinstance(error, BadInput) else 503)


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
        templates.globals.update(marks=MARKS, tabs=_TABS, page=PAGE, window_size=WINDOW)
        # All are read now, so that an upgrade cannot mix new templates with this code.
        self._templates = {n: templates.get_template(n) for n in templates.list_templates()}

    def render(self, template: str, **values: Any) -> str:
        return self._templates[f"{template}.html"].render(values)

    def summary(self, _: Request) -> Response:
        summary, host = self._board.summary(), os.uname().nodename
        return HTMLResponse(self.render("summary", summary=summary, host=host))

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
            end = parse_count(query["end"]) if "end" in query else None
            try:
                window = self._board.log(id, parse_count(query.get("file", 0)), end)
                body = self.render("log", log=window, following=end is None)
            except OSError as error:  # the job can still be stopped, though its log is unreadable
                body = Markup('<p class="nothing">{}</p>').format(trouble(error))
        else:
            tab, story = "why", self._board.story(id)
            timeline = Markup(timeline_fragment(story.report) if story.report.started_at else "")
            body = self.render("why", story=story, timeline=timeline)
        return HTMLResponse(self.render("job", job=job, tab=tab, body=Markup(body)))

    def act(self, request: Request) -> Response:
        self._board.act(request.path_params["action"], request.path_params["id"])
        return Response(status_code=204)

    def start_daemon(self, _: Request) -> Response:
        self._board.start_daemon()
        return Response(status_code=204)

    def metrics(self, _: Request) -> Response:
        text = prometheus_text(self._board.reading_client)
        return Response(text, media_type=CONTENT_TYPE)
