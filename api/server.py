"""`tuner serve`: the API and the tracker on uvicorn, and the embedded worker and runner."""

import ipaddress
import logging
import os
import secrets
import signal
import socket
import tempfile
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import uvicorn
from fastapi import FastAPI

from api.app import make_app
from api.dispatcher import Dispatcher
from api.guard import Tokens
from api.inputs import Service
from api.own_user import OwnUserOnly
from api.tls import Identity, load_identity
from api.tracker import Tracker
from tuner.base.errors import InputError, TunerError
from tuner.store.database import Database
from tuner.system.files import reason
from tuner.system.logs import log_to_stderr
from tuner.system.network import checked_token, is_loopback, is_private_network
from tuner.system.settings import Settings
from tuner.targets.backend import backend_for
from tuner.targets.target import host_target
from workers.broker import Broker
from workers.messages import MAX_MESSAGE_BYTES, PING_S, PONG_S
from workers.supervisor import Supervisor

_log = logging.getLogger(__name__)


def run_server(host: str, port: int, embedded: bool) -> None:
    settings = Settings()
    tokens, identity = _tokens(settings, host), load_identity(settings.tls_cert, settings.tls_key)
    if not (identity or is_loopback(host) or is_private_network()):
        raise InputError(
            f"--host: on {host}, plain HTTP would show the tokens to the network; give --tls-cert "
            "and --tls-key, or --private-network if only your own machines are on it"
        )
    if embedded:
        backend_for(host_target().arch).compiler()
    elif not settings.broker_url or not settings.fleet_token:
        raise InputError("--no-workers: set TUNER_BROKER_URL and TUNER_FLEET_TOKEN for the fleet")
    log_to_stderr("api")
    # uvicorn raises the signal that stopped it again; as an exception, it lets us clean up.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as held:
        listener = held.enter_context(_listen(host, port))
        db, tracker = held.enter_context(closing(Database(settings))), Tracker()
        folder = None if settings.broker_url else _broker_folder(held)
        dispatcher = Dispatcher(db, Broker(folder or settings.broker_url or ""), tracker)
        url = f"{'https' if identity else 'http'}://{_own_address(listener)}"
        _log.info("serving %s with the database %s", url, db.name)
        if embedded:
            certificate = identity.certificate if identity else ""
            held.enter_context(closing(Supervisor(db, url, tokens.fleet, certificate, folder)))
        home, is_closed = settings.folder(), tokens.is_fleet_closed
        service = Service(db, tracker, dispatcher.wake, home, embedded, is_closed)
        _Server(make_app(service, tokens, dispatcher), identity).run([listener])


class _Server(uvicorn.Server):
    def __init__(self, app: FastAPI, identity: Identity | None) -> None:
        super().__init__(uvicorn_config(app, identity))
        self._app = app

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Streams end by themselves. uvicorn would cancel them, and log each as an error."""
        self._app.state.is_stopping = True
        await super().shutdown(sockets)


def uvicorn_config(app: FastAPI, identity: Identity | None = None) -> uvicorn.Config:
    has_token = bool(app.state.tokens.client)
    return uvicorn.Config(
        app if has_token else OwnUserOnly(app),
        # X-Forwarded-For would let a user claim another's connection.
        proxy_headers=has_token,
        ssl_context_factory=(lambda *_: identity.context) if identity else None,
        log_config=None,
        timeout_graceful_shutdown=2,
        ws="websockets-sansio",
        ws_max_size=MAX_MESSAGE_BYTES,
        ws_ping_interval=PING_S,
        ws_ping_timeout=PONG_S,
        ws_per_message_deflate=False,
    )


def _tokens(settings: Settings, host: str) -> Tokens:
    client, fleet = settings.token, settings.fleet_token
    if not is_loopback(host) and not (client and fleet):
        raise InputError(f"--host: to listen on {host}, set TUNER_TOKEN and TUNER_FLEET_TOKEN")
    if client and client == fleet:
        raise InputError("TUNER_FLEET_TOKEN runs code on runners; it must differ from TUNER_TOKEN")
    # In the environment, where the log looks for what to leave out.
    os.environ["TUNER_FLEET_TOKEN"] = known = fleet or secrets.token_urlsafe()
    client = client and checked_token("TUNER_TOKEN", client)
    return Tokens(client, checked_token("TUNER_FLEET_TOKEN", known), is_fleet_closed=not fleet)


def _broker_folder(held: ExitStack) -> Path:
    folder = tempfile.TemporaryDirectory(prefix="tuner-broker-", ignore_cleanup_errors=True)
    return Path(held.enter_context(folder))


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise TunerError(
            f"cannot listen on {host}, port {port}: {reason(error)}; give another --port or --host"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _own_address(listener: socket.socket) -> str:
    """As this machine reaches it."""
    host, port = listener.getsockname()[:2]
    if ipaddress.ip_address(host).is_unspecified:
        host = "::1" if ":" in host else "127.0.0.1"
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
