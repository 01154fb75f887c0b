"""Celery on Redis, or on Kombu's file transport in a folder that only one service uses."""

import json
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from celery import Celery
from kombu.exceptions import KombuError
from kombu.transport import filesystem
from redis import RedisError

from tuner.base.errors import InputError, UnavailableError
from tuner.base.gpus import Gpu
from tuner.base.target import Arch, parse_target
from tuner.store.turns import Kind, Turn

TASK = "tuner.turn"
SEARCH_QUEUE = "search"
_POLL_S = 0.02
_FILES_URL = "filesystem://localhost"
_REDIS_OPTIONS = {"socket_connect_timeout": 3, "socket_timeout": 10, "health_check_interval": 10}


class _Channel(filesystem.Channel):
    def _put(self, queue: str, payload: Any, **_: Any) -> None:  # type: ignore[override]
        """Kombu's own writes in place, so a consumer can take a message that is still empty."""
        folder = Path(self.data_folder_out)
        draft = folder / f"draft-{uuid.uuid4().hex}"
        draft.write_text(json.dumps(payload))
        draft.rename(folder / f"{time.monotonic_ns():020}_{uuid.uuid4().hex}.{queue}.msg")


class Transport(filesystem.Transport):
    Channel = _Channel


def build_queue(arch: Arch) -> str:
    """One for each toolchain."""
    return arch.kind if isinstance(arch, Gpu) else f"cpu-{arch.machine}"


def queue_of(turn: Turn) -> str:
    return SEARCH_QUEUE if turn.kind == Kind.SEARCH else build_queue(parse_target(turn.target).arch)


def broker_name(queue: str) -> str:
    """Redis may serve other programs too."""
    return f"tuner-{queue}"


class Broker:
    """A message only names a turn. All else is in the database, so a lost one costs only time."""

    def __init__(self, where: str | Path) -> None:
        self.celery = Celery("tuner", set_as_current=False, fixups=[])
        self.celery.conf.update(
            _on_files(where) if isinstance(where, Path) else _on_redis(where),
            accept_content=["json"],
            task_serializer="json",
            task_ignore_result=True,
            task_publish_retry=False,
            worker_enable_remote_control=False,
        )
        self._url = _FILES_URL if isinstance(where, Path) else where

    def send(self, turns: list[Turn]) -> None:
        with self._connection() as connection:
            for turn in turns:
                queue = broker_name(queue_of(turn))
                self.celery.send_task(TASK, args=(turn.id,), queue=queue, connection=connection)

    def backlog(self, queue: str) -> int:
        """How many messages no worker has fetched."""
        with self._connection() as connection:
            return int(connection.default_channel.queue_declare(broker_name(queue)).message_count)

    @contextmanager
    def _connection(self) -> Iterator[Any]:
        try:
            # Celery's own connection would follow a CELERY_BROKER_URL meant for another program.
            with self.celery.connection_for_write(self._url) as connection:
                yield connection.ensure_connection(max_retries=0)
        except (KombuError, RedisError, OSError) as error:
            raise UnavailableError(f"the broker does not answer: {error}") from None


def _on_redis(url: str) -> dict[str, object]:
    if not url.startswith(("redis://", "rediss://")):
        raise InputError("TUNER_BROKER_URL: give redis://:PASSWORD@HOST:PORT/NUMBER, or rediss://")
    return {"broker_url": url, "broker_transport_options": _REDIS_OPTIONS}


def _on_files(folder: Path) -> dict[str, object]:
    return {
        "broker_url": _FILES_URL,
        "broker_transport": f"{__name__}:Transport",
        "broker_transport_options": {
            "data_folder_in": str(folder),
            "data_folder_out": str(folder),
            "control_folder": str(folder / "control"),
            "polling_interval": _POLL_S,
        },
    }
