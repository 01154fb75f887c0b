"""Checks each request before it reaches a route."""

import ipaddress
import secrets
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


class Guard:
    """Keeps web pages away from a service on loopback, and asks for the token if one is set."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(scope) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> JSONResponse | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        try:
            is_ours = is_loopback(urlsplit(f"//{host}").hostname)
        except ValueError:
            is_ours = False
        if not is_ours:
            return JSONResponse({"detail": "Host: use localhost or a loopback address"}, 403)
        if headers.get("origin", f"http://{host}") != f"http://{host}":
            return JSONResponse({"detail": "Origin: other sites may not call this service"}, 403)
        if self._token and scope["path"] != "/healthz":
            scheme, _, given = headers.get("authorization", "").partition(" ")
            is_right = secrets.compare_digest(given.encode("latin-1"), self._token.encode())
            if scheme.lower() != "bearer" or not is_right:
                detail = "Authorization: send the service's TUNER_TOKEN as a Bearer token"
                return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})
        return None
