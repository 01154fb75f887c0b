"""Checks each request and WebSocket before it reaches a route."""

import secrets
from dataclasses import dataclass, field
from functools import partial
from urllib.parse import quote, urlencode, urlsplit

from starlette.datastructures import Headers
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from api.sessions import SIGN_IN_PATH, Sessions, asks_for_page
from api.streams import serve_while
from tuner.system.network import is_loopback
from workers.messages import CLOSED_FLEET_HEADER


@dataclass(frozen=True)
class Tokens:
    client: str | None = field(repr=False)
    fleet: str = field(repr=False)
    is_fleet_closed: bool = False
    """The server made the fleet's up, so only its own worker and runner know it."""


class Guard:
    """Every WebSocket is the fleet's, so no path can let a client's token reach a runner."""

    def __init__(self, app: ASGIApp, tokens: Tokens, sessions: Sessions | None) -> None:
        self._app, self._tokens, self._sessions = app, tokens, sessions

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = None if scope["type"] == "lifespan" else HTTPConnection(scope)
        if request is not None and (refusal := self._refusal(request)):
            await refusal(scope, receive, send)
        elif request is not None and scope["type"] == "http":
            await serve_while(partial(self._may_go_on, request), self._app, scope, receive, send)
        else:
            await self._app(scope, receive, send)

    def _may_go_on(self, request: HTTPConnection) -> bool:
        """A stream outlasts the first check, but not its session or the server."""
        return not request.app.state.is_stopping and not self._refusal(request)

    def _refusal(self, request: HTTPConnection) -> Response | None:
        scope = request.scope
        headers, token = request.headers, self._tokens.client
        host = headers.get("host", "")
        # Without a token, a web page could reach us through a name that it points at loopback.
        if not token and not _names_loopback(host):
            return JSONResponse({"detail": "Host: use localhost or a loopback address"}, 403)
        if headers.get("origin") not in (None, f"http://{host}", f"https://{host}"):
            return JSONResponse({"detail": "Origin: other sites may not call this service"}, 403)
        if scope["type"] == "websocket":
            refusal = _unless_sent(headers, self._tokens.fleet, "TUNER_FLEET_TOKEN")
            if refusal and self._tokens.is_fleet_closed:
                refusal.headers[CLOSED_FLEET_HEADER] = "1"
            return refusal
        if not token or scope["path"] in ("/healthz", SIGN_IN_PATH):
            return None
        # A browser adds the cookie by itself, so only the origin shows who wants a change.
        may_use_cookie = scope["method"] in ("GET", "HEAD") or "origin" in headers
        if may_use_cookie and self._sessions and self._sessions.is_signed_in(request):
            return None
        refusal = _unless_sent(headers, token, "TUNER_TOKEN")
        if refusal and asks_for_page(request):
            return _to_sign_in(scope)
        return refusal


def _to_sign_in(scope: Scope) -> Response:
    query = scope["query_string"].decode("latin-1")
    onward = quote(scope["path"]) + (f"?{query}" if query else "")
    is_worth_it = scope["method"] == "GET" and onward != "/"
    return RedirectResponse(
        SIGN_IN_PATH + (f"?{urlencode({'next': onward})}" if is_worth_it else ""), 303
    )


def _names_loopback(host: str) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host}").hostname)
    except ValueError:
        return False


def _unless_sent(headers: Headers, token: str, setting: str) -> JSONResponse | None:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    is_right = secrets.compare_digest(given.encode("latin-1"), token.encode())
    if scheme.lower() == "bearer" and is_right:
        return None
    detail = f"Authorization: send the service's {setting} as a Bearer token"
    return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})
