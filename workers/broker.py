"""The embedded broker: Kombu's file transport, in a folder that only this service uses."""

import json
import time
import uuid
from pathlib import Path
from typing import Any

from celery import Celery
from kombu.transport import filesystem

SEARCH = "tuner.search"
MEASURE = "tuner.measure"
_POLL_S = 0.02
_URL = "filesystem://localhost"


class _Channel(filesystem.Channel):
    def _put(self, queue: str, payload: Any, **_: Any) -> None:  # type: ignore[override]
        """Kombu's own writes in place, so a consumer can take a message that is still empty."""
        folder = Path(self.data_folder_out)
        draft = folder / f"draft-{uuid.uuid4().hex}"
        draft.write_text(json.dumps(payload))
        draft.rename(folder / f"{time.monotonic_ns():020}_{uuid.uuid4().hex}.{queue}.msg")


class Transport(filesystem.Transport):
    Channel = _Channel


def make_celery(folder: Path) -> Any:
    """A message only names a job and a turn. All else is in the database."""
    app = Celery("tuner", set_as_current=False, fixups=[])
    app.conf.update(
        broker_url=_URL,
        broker_transport=f"{__name__}:Transport",
        broker_transport_options={
            "data_folder_in": str(folder),
            "data_folder_out": str(folder),
            "control_folder": str(folder / "control"),
            "polling_interval": _POLL_S,
        },
        accept_content=["json"],
        task_serializer="json",
        task_ignore_result=True,
        worker_enable_remote_control=False,
        worker_prefetch_multiplier=1,
    )
    return app


def send(app: Any, task: str, job_id: str, turn: int) -> None:
    # Celery's own connection would follow a CELERY_BROKER_URL meant for another program.
    with app.connection_for_write(_URL) as connection:
        app.send_task(task, args=(job_id, turn), connection=connection)
