"""Checks each request and WebSocket before it reaches a route."""

import ipaddress
import secrets
from dataclasses import dataclass, field
from urllib.parse import quote, urlencode, urlsplit

from starlette.datastructures import Headers
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from api import sessions


@dataclass(frozen=True)
class Tokens:
    client: str | None = field(repr=False)
    fleet: str = field(repr=False)


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


class Guard:
    """Every WebSocket is the fleet's, so no path can let a client's token reach a runner."""

    def __init__(self, app: ASGIApp, tokens: Tokens) -> None:
        self._app, self._tokens = app, tokens

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = None if scope["type"] == "lifespan" else self._refusal(scope)
        await (refusal or self._app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> Response | None:
        request = HTTPConnection(scope)
        headers, token = request.headers, self._tokens.client
        host = headers.get("host", "")
        # Without a token, a web page could reach us through a name that it points at loopback.
        if not token and not _names_loopback(host):
            return JSONResponse({"detail": "Host: use localhost or a loopback address"}, 403)
        if headers.get("origin") not in (None, f"http://{host}", f"https://{host}"):
            return JSONResponse({"detail": "Origin: other sites may not call this service"}, 403)
        if scope["type"] == "websocket":
            return _unless_sent(headers, self._tokens.fleet, "TUNER_FLEET_TOKEN")
        if not token or scope["path"] in ("/healthz", sessions.SIGN_IN_PATH):
            return None
        # A browser adds the cookie by itself, so only the origin shows who wants a change.
        may_use_cookie = scope["method"] in ("GET", "HEAD") or "origin" in headers
        if may_use_cookie and sessions.is_signed_in(request, token):
            return None
        refusal = _unless_sent(headers, token, "TUNER_TOKEN")
        if refusal and sessions.asks_for_page(request):
            return _to_sign_in(scope)
        return refusal


def _to_sign_in(scope: Scope) -> Response:
    query = scope["query_string"].decode("latin-1")
    onward = quote(scope["path"]) + (f"?{query}" if query else "")
    is_worth_it = scope["method"] == "GET" and onward != "/"
    return RedirectResponse(
        sessions.SIGN_IN_PATH + (f"?{urlencode({'next': onward})}" if is_worth_it else ""), 303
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
