"""Opens the database, and brings its schema up to date."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

from tuner.base.errors import InputError, TunerError
from tuner.base.locks import locked
from tuner.base.settings import Settings

SCHEMA_REVISION = "0002"
_BUSY_TIMEOUT_S = 60


class Database:
    def __init__(self, settings: Settings) -> None:
        default = sa.URL.create("sqlite", database=str(settings.folder() / "tuner.db"))
        try:
            url = sa.make_url(settings.database_url or default)
            is_sqlite = url.get_backend_name() == "sqlite"
            options = {"timeout": _BUSY_TIMEOUT_S} if is_sqlite else {}
            self._engine = sa.create_engine(url, connect_args=options, pool_pre_ping=not is_sqlite)
        except (sa.exc.ArgumentError, ImportError, ValueError) as error:
            raise InputError(f"TUNER_DATABASE_URL cannot be used: {error}") from None
        self.name = url.database if is_sqlite else url.render_as_string(hide_password=True)
        if is_sqlite:
            sa.event.listen(self._engine, "connect", _configure_sqlite)
            sa.event.listen(self._engine, "begin", _begin_sqlite)
        self._writer = self._engine.execution_options(writes=True)
        # Switching a new SQLite file to WAL does not wait for other processes; this lock does.
        with locked(settings.folder("locks") / "schema"), self.writing() as session:
            self._migrate(session.connection())

    @contextmanager
    def reading(self) -> Iterator[Session]:
        with self._clear_errors(), Session(self._engine, expire_on_commit=False) as session:
            yield session

    @contextmanager
    def writing(self) -> Iterator[Session]:
        """One transaction. On SQLite it holds the write lock from its start."""
        with self._clear_errors(), Session(self._writer, expire_on_commit=False) as session:
            yield session
            session.commit()

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _clear_errors(self) -> Iterator[None]:
        try:
            yield
        except sa.exc.DatabaseError as error:
            raise TunerError(f"the database {self.name} failed: {error.orig}") from error

    def _migrate(self, connection: sa.Connection) -> None:
        revision = None
        if sa.inspect(connection).has_table("alembic_version"):
            revision = connection.scalar(sa.text("SELECT version_num FROM alembic_version"))
        if revision == SCHEMA_REVISION:
            return
        if revision and revision > SCHEMA_REVISION:
            raise InputError(f"the database {self.name} needs a newer Tensor Tuner")
        from alembic import command, config

        settings = config.Config(attributes={"connection": connection})
        scripts = str(Path(__file__).with_name("migrations"))
        settings.set_main_option("script_location", scripts.replace("%", "%%"))
        command.upgrade(settings, "head")


def _configure_sqlite(connection: Any, _: object) -> None:
    connection.isolation_level = None
    connection.execute("PRAGMA journal_mode=WAL")
    connection.execute("PRAGMA foreign_keys=ON")


def _begin_sqlite(connection: sa.Connection) -> None:
    # A transaction that reads and then writes fails at once if another wrote in between.
    writes = connection.get_execution_options().get("writes")
    connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")
