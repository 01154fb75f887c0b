"""A connection to the tracker, as runners and workers dial it."""

import logging
import ssl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.http11 import Response
from websockets.sync.client import ClientConnection, connect

from tuner.base.errors import InputError, UnavailableError
from tuner.system.network import (
    check_may_carry_token,
    checked_token,
    connection_failure,
    is_loopback,
    verifying_context,
)
from workers.messages import (
    CLOSED_FLEET_HEADER,
    MAX_MESSAGE_BYTES,
    PING_S,
    PONG_S,
    PROTOCOL,
    Message,
    ProtocolError,
)
from workers.tls_socket import TakingTurns

_SCHEMES = {"http": "ws", "https": "wss"}
_REFUSALS = {
    401: "it refuses our TUNER_FLEET_TOKEN; set the same one here and on the server",
    403: "it refuses this address; call it by a loopback one, or set TUNER_TOKEN there",
}
# Each failure reaches our caller as an exception, so the library need not report it too.
_QUIET = logging.Logger(__name__, logging.CRITICAL)


class RefusedError(InputError):
    """The tracker is there, and will not have us."""


class Link:
    def __init__(self, connection: ClientConnection) -> None:
        self._connection = connection

    def send(self, data: Message | bytes) -> None:
        with _failures_as_absence():
            self._connection.send(data if isinstance(data, bytes) else data.encode())

    def receive(self, timeout_s: float | None = None) -> Message:
        """Raises `TimeoutError` if nothing came; the link can still be used."""
        with _failures_as_absence():
            return Message.decode(self._connection.recv(timeout_s))


@dataclass(frozen=True)
class TrackerAddress:
    url: str
    token: str = field(repr=False)
    tls: ssl.SSLContext | None = None
    may_use_proxy: bool = False

    def __post_init__(self) -> None:
        if self.tls:
            self.tls.sslsocket_class = TakingTurns

    @staticmethod
    def of(server: str | None, token: str | None) -> "TrackerAddress":
        if not server:
            raise InputError("give the service's address with --server or TUNER_SERVER")
        try:
            url = urlsplit(server if "://" in server else f"http://{server}")
            is_usable = url.scheme in _SCHEMES and url.hostname and url.port != 0
        except ValueError:
            is_usable = False
        if not is_usable or url.username or url.query:
            raise InputError("server: give a URL such as http://127.0.0.1:8000")
        if not token:
            raise InputError(
                "set TUNER_FLEET_TOKEN to the one that the server has; if it has none, restart "
                "the server with TUNER_FLEET_TOKEN"
            )
        check_may_carry_token(url.scheme, url.hostname)
        return TrackerAddress(
            url.geturl().rstrip("/"),
            checked_token("TUNER_FLEET_TOKEN", token),
            verifying_context() if url.scheme == "https" else None,
            may_use_proxy=not is_loopback(url.hostname),
        )

    @staticmethod
    def of_own_server(url: str, token: str, certificate: str) -> "TrackerAddress":
        """One on this machine. Under TLS, it is known by its certificate and not by a name."""
        if not certificate:
            return TrackerAddress(url, token)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.check_hostname = False
        tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        tls.load_verify_locations(cadata=certificate)
        return TrackerAddress(url, token, tls)

    @contextmanager
    def dial(self, path: str, first: Message) -> Iterator[Link]:
        url = urlsplit(self.url + path)
        with ExitStack() as held:
            try:
                connection = held.enter_context(
                    connect(
                        url._replace(scheme=_SCHEMES[url.scheme]).geturl(),
                        additional_headers={"Authorization": f"Bearer {self.token}"},
                        ssl=self.tls,
                        proxy=True if self.may_use_proxy else None,
                        compression=None,
                        max_size=MAX_MESSAGE_BYTES,
                        ping_interval=PING_S,
                        ping_timeout=PONG_S,
                        close_timeout=1,
                        logger=_QUIET,
                    )
                )
            except (OSError, WebSocketException) as error:
                if isinstance(error, InvalidStatus) and (refusal := _refusal(error.response)):
                    raise RefusedError(f"the tracker at {self.url}: {refusal}") from None
                why = connection_failure(error)
                raise UnavailableError(f"cannot reach the tracker at {self.url}: {why}") from None
            link = Link(connection)
            link.send(Message(first.kind, {"protocol": PROTOCOL, **first.fields}))
            yield link


def _refusal(response: Response) -> str | None:
    if CLOSED_FLEET_HEADER in response.headers:
        return "it takes no other runner or worker; restart the server with TUNER_FLEET_TOKEN"
    return _REFUSALS.get(response.status_code)


@contextmanager
def _failures_as_absence() -> Iterator[None]:
    try:
        yield
    except (WebSocketException, ProtocolError) as error:
        raise UnavailableError(f"the connection to the tracker broke: {error}") from None
