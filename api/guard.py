"""Checks each request and WebSocket before it reaches a route."""

import ipaddress
import secrets
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send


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

    def _refusal(self, scope: Scope) -> JSONResponse | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        # Without a token, a web page could reach us through a name that it points at loopback.
        if not self._tokens.client and not _names_loopback(host):
            return JSONResponse({"detail": "Host: use localhost or a loopback address"}, 403)
        if headers.get("origin") not in (None, f"http://{host}", f"https://{host}"):
            return JSONResponse({"detail": "Origin: other sites may not call this service"}, 403)
        if scope["type"] == "websocket":
            return _unless_sent(headers, self._tokens.fleet, "TUNER_FLEET_TOKEN")
        if self._tokens.client and scope["path"] != "/healthz":
            return _unless_sent(headers, self._tokens.client, "TUNER_TOKEN")
        return None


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
