"""A browser's session: a cookie that the token signs. It ends with its age, or with the token."""

import hashlib

from itsdangerous import TimestampSigner
from starlette.requests import HTTPConnection
from starlette.responses import Response

SIGN_IN_PATH = "/sign-in"
_LIFE_S = 7 * 24 * 3600


def begin(request: HTTPConnection, response: Response, token: str) -> None:
    response.set_cookie(
        _cookie_name(request),
        _signer(token).sign("client").decode(),
        max_age=_LIFE_S,
        httponly=True,
        samesite="lax",
        # Behind a proxy that adds TLS, only the origin shows it.
        secure=request.headers.get("origin", "").startswith("https://"),
    )


def end(request: HTTPConnection, response: Response) -> None:
    response.delete_cookie(_cookie_name(request), httponly=True)


def is_signed_in(request: HTTPConnection, token: str) -> bool:
    return _signer(token).validate(request.cookies.get(_cookie_name(request), ""), _LIFE_S)


def asks_for_page(request: HTTPConnection) -> bool:
    is_for_programs = request.scope["path"].startswith("/v1/")
    return "text/html" in request.headers.get("accept", "") and not is_for_programs


def _signer(token: str) -> TimestampSigner:
    return TimestampSigner(token, salt="session", digest_method=hashlib.sha256)


def _cookie_name(request: HTTPConnection) -> str:
    """Browsers share cookies between a host's ports, where several services may listen."""
    host = request.headers.get("host", "")
    return f"tuner-{hashlib.sha256(host.encode()).hexdigest()[:8]}"
