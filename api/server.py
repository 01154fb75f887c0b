"""`tuner serve`: the API on uvicorn, and the embedded worker."""

import signal
import socket
import sys
from contextlib import closing, suppress

import uvicorn

from api.app import make_app
from api.guard import is_loopback
from api.inputs import Service
from tuner.base.errors import InputError, TunerError
from tuner.base.files import reason
from tuner.base.settings import Settings
from tuner.base.target import host_target
from tuner.codegen.toolchain import compiler_command
from tuner.store.database import Database
from workers.supervisor import Supervisor


def run_server(host: str, port: int) -> None:
    if not is_loopback(host):
        raise InputError(f"--host: the service listens on loopback only; use 127.0.0.1, not {host}")
    target, settings = host_target(), Settings()
    compiler_command(target.arch)
    # uvicorn raises the signal that stopped it again; as an exception, it lets us clean up.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        suppress(KeyboardInterrupt),
        _listen(host, port) as listener,
        closing(Database(settings)) as db,
        closing(Supervisor(db)) as supervisor,
    ):
        app = make_app(Service(db, supervisor.wake, settings.folder("models")), settings.token)
        address = f"[{host}]" if ":" in host else host
        url = f"http://{address}:{listener.getsockname()[1]}"
        print(f"serving {url} for {target.name}; the database is {db.name}", file=sys.stderr)
        config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=2)
        uvicorn.Server(config).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise TunerError(
            f"cannot listen on port {port}: {reason(error)}; give another --port"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
