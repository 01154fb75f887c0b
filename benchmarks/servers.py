"""PostgreSQL, Redis and the service's parts as processes on loopback, for benchmarks and tests."""

import os
import secrets
import shutil
import socket
import ssl
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx
import psycopg

TUNER = [sys.executable, "-m", "tuner"]


def wait_until(condition: Callable[[], Any], seconds: float = 180) -> Any:
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition did not hold within {seconds} s"
        time.sleep(0.05)
    return result


def free_port() -> int:
    """Below the range of outgoing connections, so that it stays free while its server restarts."""
    while True:
        with suppress(OSError), socket.create_server(("127.0.0.1", port := _any_port())):
            return port


def _any_port() -> int:
    return 10_000 + secrets.randbelow(20_000)


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def find_program(name: str) -> str | None:
    """Debian keeps PostgreSQL's programs off the PATH."""
    return shutil.which(name) or max(
        map(str, Path("/usr/lib/postgresql").glob(f"*/bin/{name}")), default=None
    )


class Process:
    """A command that can be killed and started again. Its output gathers in `log`."""

    def __init__(self, command: Sequence[object], log: Path, **environment: object) -> None:
        self.log, self._command = log, list(map(str, command))
        self._environment = os.environ | {name: str(v) for name, v in environment.items()}
        self.start()

    def start(self) -> None:
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self._command, stdout=log, stderr=log, env=self._environment, cwd=self.log.parent
            )

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def stop(self) -> int:
        self.process.terminate()
        return self.process.wait(60)

    def wait_for(self, condition: Callable[[], Any]) -> None:
        wait_until(lambda: self.process.poll() is not None or condition())
        assert self.process.poll() is None, self.log.read_text()


class Postgres:
    def __init__(self) -> None:
        # It refuses to run as root, and another user may not enter our temporary folder.
        self._user = "nobody" if os.geteuid() == 0 else None
        self._folder = Path(tempfile.mkdtemp(prefix="tuner-postgres-", dir="/tmp"))
        if self._user:
            shutil.chown(self._folder, self._user)
        self.port = free_port()
        access = "--auth-local=trust", "--auth-host=scram-sha-256", "--username=admin"
        self._run("initdb", *access, "--encoding=UTF8", "--no-locale", "--no-sync")
        self.start()

    def start(self) -> None:
        options = f"-p {self.port} -h 127.0.0.1 -k {self._folder}"
        self._run("pg_ctl", "start", "--wait", "--log", self._folder / "log", "-o", options)

    @property
    def pid(self) -> int:
        return int((self._folder / "data" / "postmaster.pid").read_text().split()[0])

    def crash(self) -> None:
        """With no checkpoint, so that the next start must recover."""
        self._run("pg_ctl", "stop", "--mode=immediate")

    def close(self) -> None:
        with suppress(subprocess.CalledProcessError):
            self.crash()
        shutil.rmtree(self._folder)

    def new_database(self, name: str | None = None, password: str | None = None) -> str:
        """Its URL. It belongs to a new user of the same name."""
        name, password = name or f"db{secrets.token_hex(6)}", password or secrets.token_hex()
        admin = {"host": str(self._folder), "port": self.port, "user": "admin"}
        with psycopg.connect(dbname="postgres", autocommit=True, **admin) as connection:
            connection.execute(f"CREATE USER {name} PASSWORD '{password}'")
            connection.execute(f"CREATE DATABASE {name} OWNER {name}")
        return f"postgresql://{name}:{password}@127.0.0.1:{self.port}/{name}"

    def _run(self, program: str, *arguments: object) -> None:
        command = [find_program(program), "-D", self._folder / "data", *arguments]
        quiet = {"stdout": subprocess.DEVNULL, "cwd": self._folder}
        subprocess.run(list(map(str, command)), check=True, user=self._user, **quiet)


class Fleet:
    """An API with Redis and no embedded parts. Each part has its own locks, as on its own host."""

    def __init__(
        self,
        folder: Path,
        database_url: str,
        tuner: Sequence[object] = TUNER,
        tls: Sequence[str] = (),
    ) -> None:
        """`tls` is an authority's certificate, and then one for localhost with its key."""
        self.folder, self._tuner, self.parts = folder, tuner, dict[str, Process]()
        self.token, self.fleet_token, password = (secrets.token_hex() for _ in range(3))
        self.port, self.redis_port = free_port(), free_port()
        self.url = f"https://localhost:{self.port}" if tls else f"http://127.0.0.1:{self.port}"
        self._tls = dict(
            zip(("TUNER_TLS_CA", "TUNER_TLS_CERT", "TUNER_TLS_KEY"), tls, strict=False)
        )
        trust = ssl.create_default_context(cafile=tls[0]) if tls else True
        self.stores = {
            "TUNER_DATABASE_URL": database_url,
            "TUNER_BROKER_URL": f"redis://:{password}@127.0.0.1:{self.redis_port}/0",
        }
        headers = {"Authorization": f"Bearer {self.token}"}
        self.client = httpx.Client(
            base_url=self.url, headers=headers, timeout=60, trust_env=False, verify=trust
        )
        redis = "--bind", "127.0.0.1", "--port", self.redis_port, "--requirepass", password
        self.add("redis", ["redis-server", "--save", "", *redis])
        serve = [*tuner, "serve", "--port", self.port, "--no-workers"]
        self.add("api", serve, TUNER_TOKEN=self.token, **self.stores)

    def add(self, name: str, command: Sequence[object], **environment: object) -> Process:
        (home := self.folder / name).mkdir(parents=True, exist_ok=True)
        own = {"TUNER_HOME": home, "TMPDIR": home, "TUNER_FLEET_TOKEN": self.fleet_token}
        self.parts[name] = Process(command, home / "log", **own | self._tls | environment)
        return self.parts[name]

    def add_worker(self, name: str = "worker", *flags: str, **environment: object) -> Process:
        command = [*self._tuner, "worker", "--server", self.url, *flags]
        return self.add(name, command, **self.stores, **environment)

    def add_runner(self, name: str, key: str, *flags: str, **environment: object) -> Process:
        command = [*self._tuner, "runner", "--server", self.url, "--key", key, *flags]
        return self.add(name, command, **environment)

    def devices(self) -> list[dict[str, Any]]:
        return self.client.get("/v1/devices", params={"limit": 1000}).json()

    def wait_until_ready(self, devices: int = 0) -> None:
        self.parts["redis"].wait_for(lambda: is_listening(self.redis_port))
        self.parts["api"].wait_for(lambda: is_listening(self.port))
        for part in self.parts.values():
            part.wait_for(lambda: len(self.devices()) >= devices)

    def close(self) -> None:
        self.client.close()
        for part in self.parts.values():
            part.kill()
