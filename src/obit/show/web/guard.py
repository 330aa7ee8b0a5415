"""Who may talk to the server, and what a browser may do with its answers.

The token travels only in an Authorization header. A cookie would go to every port of localhost,
another user's too, and a browser would add it to requests that other sites make. The link carries
the token after its `#`, which a browser never sends.
"""

from __future__ import annotations

import os
import re
import secrets
import stat

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from obit.model.errors import BadInput

# Any port, since ssh -L may forward another. A rebound name is some other site's.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]{1,5})?", re.IGNORECASE)
_TOKEN = re.compile(rb"[A-Za-z0-9_-]{16,256}")
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self';"
    " base-uri 'none'; form-action 'none'; frame-ancestors 'none';"
    " require-trusted-types-for 'script'; trusted-types parts"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Guard:
    """Every path needs the token but the `public` ones, which say nothing of the queue."""

    def __init__(self, app: ASGIApp, token: str, public: frozenset[str]) -> None:
        self._app, self._token, self._public = app, token.encode(), public

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = self._refusal(scope["path"], Headers(scope=scope))
        await (refusal or self._app)(scope, receive, send_guarded)

    def _refusal(self, path: str, headers: Headers) -> Response | None:
        host = headers.get("host", "")
        if not _LOOPBACK.fullmatch(host):
            return PlainTextResponse("obit web answers only as 127.0.0.1 or localhost\n", 403)
        own = f"http://{host}"
        foreign = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
        if headers.get("origin", own) != own or (foreign and path != "/"):
            return PlainTextResponse("obit web takes no request from another site\n", 403)
        scheme, _, token = headers.get("authorization", "").partition(" ")
        known = secrets.compare_digest(token.strip().encode("latin-1"), self._token)
        if path in self._public or (known and scheme.lower() == "bearer"):
            return None
        words = "this needs the token that obit web printed, as a bearer\n"
        return PlainTextResponse(words, 401, {"WWW-Authenticate": "Bearer"})


def new_token() -> str:
    return secrets.token_urlsafe(24)


def kept_token(path: str) -> str:
    """The one in the file, which is made if there is none."""
    try:
        fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except FileExistsError:  # an earlier run made it, or the user did
        return _read_token(path)
    with open(fd, "w") as file:
        file.write((token := new_token()) + "\n")
    return token


def _read_token(path: str) -> str:
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        found = os.fstat(file.fileno())
        if not stat.S_ISREG(found.st_mode) or found.st_uid != os.geteuid():
            raise BadInput(f"{path} is not a file of your own, so it cannot keep the token")
        if found.st_mode & 0o027:
            raise BadInput(f"other users can read or change {path}; delete it, to get a new token")
        token = file.read(1024).removeprefix(b"\xef\xbb\xbf").strip()
    if not _TOKEN.fullmatch(token):
        raise BadInput(
            f"{path} holds no token, which is 16 to 256 letters, digits, - and _; name a new file"
        )
    return token.decode()
