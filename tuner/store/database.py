"""Opens the database, SQLite or PostgreSQL, and brings its schema up to date."""

import json
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

from tuner.base.errors import InputError, TunerError, UnavailableError
from tuner.system.locks import locked
from tuner.system.mounts import is_on_local_disk
from tuner.system.settings import Settings

SCHEMA_REVISION = "0005"
_OLDEST_SQLITE = (3, 35)
"""The first with RETURNING and DROP COLUMN."""
_SILENT_S = 15
"""PostgreSQL ends a transaction whose client says nothing for so long, as a frozen worker does."""
_LOCK_WAIT_S = 5
"""Else each waiting thread of a frozen worker would get the lock in turn, for `_SILENT_S`."""
_CLOCKS = {
    "sqlite": "(julianday('now') - 2440587.5) * 86400.0",
    "postgresql": "CAST(EXTRACT(epoch FROM clock_timestamp()) AS double precision)",
}


class Database:
    def __init__(self, settings: Settings) -> None:
        url = _url(settings)
        backend = url.get_backend_name()
        self.is_sqlite = backend == "sqlite"
        if self.is_sqlite:
            _check_sqlite_version()
        try:
            self._engine = sa.create_engine(
                url,
                connect_args={k: v for k, v in _options(backend).items() if k not in url.query},
                pool_pre_ping=not self.is_sqlite,
                json_serializer=_strict_json,
            )
        except (sa.exc.ArgumentError, ImportError, ValueError) as error:
            raise InputError(f"TUNER_DATABASE_URL cannot be used: {error}") from None
        self.name = url.database if self.is_sqlite else url.set(query={}).render_as_string()
        self.now = sa.literal_column(f"({_CLOCKS[backend]})", sa.Double)
        """Seconds by the database's clock, which all machines share."""
        if self.is_sqlite:
            is_local = is_on_local_disk(Path(url.database or ""))
            sa.event.listen(self._engine, "connect", partial(_configure_sqlite, is_local))
            sa.event.listen(self._engine, "begin", _begin_sqlite)
        else:
            sa.event.listen(self._engine, "do_executemany", _execute_one_by_one)
            self._engine.dialect.supports_sane_multi_rowcount = False
        self._writer = self._engine.execution_options(writes=True)
        # Switching a new SQLite file to WAL does not wait for other processes; this lock does.
        with locked(settings.folder("locks") / "schema"), self.writing("schema") as session:
            self._migrate(session.connection())

    @contextmanager
    def reading(self) -> Iterator[Session]:
        with self._clear_errors(), Session(self._engine, expire_on_commit=False) as session:
            yield session

    @contextmanager
    def writing(self, alone_in: str | None = None) -> Iterator[Session]:
        """One transaction. Those with equal `alone_in` take turns, as all do on SQLite."""
        with self._clear_errors(), Session(self._writer, expire_on_commit=False) as session:
            if alone_in and not self.is_sqlite:
                # These may be long, as a migration is, and few of them wait at once.
                session.execute(sa.text("SET LOCAL lock_timeout = 0"))
                lock = sa.literal(zlib.crc32(f"tuner {alone_in}".encode()), sa.BigInteger)
                session.execute(sa.select(sa.func.pg_advisory_xact_lock(lock)))
            yield session
            session.commit()

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _clear_errors(self) -> Iterator[None]:
        try:
            yield
        except sa.exc.TimeoutError as error:
            raise UnavailableError(f"the database {self.name} has no free connection") from error
        except sa.exc.DBAPIError as error:
            may_pass = isinstance(error, sa.exc.OperationalError) or error.connection_invalidated
            kind = UnavailableError if may_pass else TunerError
            raise kind(f"the database {self.name} failed: {error.orig}") from error

    def _migrate(self, connection: sa.Connection) -> None:
        revision = None
        if sa.inspect(connection).has_table("alembic_version"):
            revision = connection.scalar(sa.text("SELECT version_num FROM alembic_version"))
        if revision and revision > SCHEMA_REVISION:
            raise InputError(f"the database {self.name} needs a newer Tensor Tuner")
        if revision != SCHEMA_REVISION:
            upgrade(connection, SCHEMA_REVISION)


def upgrade(connection: sa.Connection, revision: str) -> None:
    from alembic import command, config

    settings = config.Config(attributes={"connection": connection})
    scripts = str(Path(__file__).with_name("migrations"))
    settings.set_main_option("script_location", scripts.replace("%", "%%"))
    command.upgrade(settings, revision)


def _url(settings: Settings) -> sa.URL:
    if not settings.database_url:
        return sa.URL.create("sqlite", database=str(settings.folder() / "tuner.db"))
    try:
        url = sa.make_url(settings.database_url)
    except (sa.exc.ArgumentError, ValueError):
        url = sa.URL.create("")  # The parser's message may quote a password.
    if url.drivername in ("postgres", "postgresql"):
        url = url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() not in _CLOCKS:
        raise InputError(
            "TUNER_DATABASE_URL: give sqlite:///PATH or postgresql://USER:PASSWORD@HOST/NAME"
        )
    return url


def _options(backend: str) -> dict[str, object]:
    if backend == "sqlite":
        return {"timeout": 60}
    limits = {"idle_in_transaction_session_timeout": _SILENT_S, "lock_timeout": _LOCK_WAIT_S}
    return {
        # A machine that vanishes closes no connection, so silence must count as failure.
        **{"connect_timeout": 5, "keepalives_idle": 5, "tcp_user_timeout": 15_000},
        "options": " ".join(f"-c {name}={seconds}s" for name, seconds in limits.items()),
    }


def _execute_one_by_one(cursor: Any, statement: str, rows: Sequence[Any], _: object) -> bool:
    """psycopg would pipeline them, and PostgreSQL waits for ever for the rest of a pipeline."""
    for row in rows:
        cursor.execute(statement, row)
    return True


def _strict_json(value: object) -> str:
    """PostgreSQL refuses NaN and Infinity, which JSON lacks."""
    try:
        return json.dumps(value, allow_nan=False)
    except ValueError:
        return json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None))


def _check_sqlite_version() -> None:
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        ours, oldest = (
            ".".join(map(str, v)) for v in (sqlite3.sqlite_version_info, _OLDEST_SQLITE)
        )
        raise InputError(
            f"this Python has SQLite {ours}, and the database needs {oldest} or later; use a "
            "newer Python, such as uv's or conda's, or give TUNER_DATABASE_URL a PostgreSQL"
        )


def _configure_sqlite(is_local: bool, connection: Any, _: object) -> None:
    connection.isolation_level = None
    # WAL keeps its index in memory, which machines do not share. A file that has left it never
    # returns: the machine that exports the folder sees a local disk.
    if not is_local:
        connection.execute("PRAGMA journal_mode=DELETE")
    elif connection.execute("PRAGMA page_count").fetchone() == (0,):
        connection.execute("PRAGMA journal_mode=WAL")
    connection.execute("PRAGMA foreign_keys=ON")


def _begin_sqlite(connection: sa.Connection) -> None:
    # A transaction that reads and then writes fails at once if another wrote in between.
    writes = connection.get_execution_options().get("writes")
    connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")
