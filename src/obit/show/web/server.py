"""Listens on loopback, and says where."""

from __future__ import annotations

import os
import signal
import socket
import webbrowser
from contextlib import ExitStack
from tempfile import NamedTemporaryFile
from threading import Thread

import uvicorn

from obit.linux.streams import say
from obit.model.errors import ObitError
from obit.queue.client import Client
from obit.show.live.board import Board
from obit.show.web.guard import kept_token, new_token
from obit.show.web.pages import application

_ADDRESS = "127.0.0.1"


def serve(port: int, token_file: str | None, open_browser: bool) -> None:
    """Until SIGINT or SIGTERM."""
    token = new_token() if token_file is None else kept_token(token_file)
    try:
        listener = socket.create_server((_ADDRESS, port))
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise ObitError(f"cannot listen on port {port}: {cause}; try another --port") from None
    # asyncio sets this only on sockets that name their protocol; without it a reply takes 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    client = Client()
    board = Board(client, "obit web")
    board.start_daemon()
    config = uvicorn.Config(
        application(board, token),
        log_level="error",
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=2,
    )
    server = uvicorn.Server(config)
    # uvicorn raises the signal that ended it once more, and to die of it would skip the cleanup.
    signal.signal(signal.SIGTERM, server.handle_exit)
    link = f"http://{_ADDRESS}:{listener.getsockname()[1]}/#token={token}"
    print(link, flush=True)
    if os.isatty(2):
        say("open this link, and keep it to yourself; Ctrl-C ends the server and no job")
    with ExitStack() as cleanup:
        if open_browser:
            # Every user can read a browser's command line, so it gets a private file's name.
            page = cleanup.enter_context(NamedTemporaryFile("w", suffix=".html", prefix="obit-"))
            page.write(f'<!doctype html><meta http-equiv="refresh" content="0;url={link}">')
            page.flush()
            Thread(target=_browse, args=(f"file://{page.name}",), daemon=True).start()
        server.run([listener])


def _browse(address: str) -> None:
    if not webbrowser.open(address):
        say("no browser could be started; open the link yourself")
