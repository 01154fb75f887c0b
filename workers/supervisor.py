"""Keeps the embedded worker alive, and sends again what went stale."""

import logging
import shutil
import subprocess
import tempfile
import threading
from pathlib import Path

from tuner.base.children import child_environment, python_command
from tuner.base.errors import TunerError
from tuner.store import jobs
from tuner.store.database import Database
from workers.broker import SEARCH, make_celery, send

STALE_S = 15
_SWEEP_S = 1

_log = logging.getLogger(__name__)


class Supervisor:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._folder = Path(tempfile.mkdtemp(prefix="tuner-broker-"))
        self._app = make_celery(self._folder)
        self._stop = threading.Event()
        self._worker: subprocess.Popen[bytes] | None = None
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    def wake(self, job_id: str, turn: int) -> None:
        """A search step is safe at any point, so it is how every job starts or starts again."""
        send(self._app, SEARCH, job_id, turn)

    def close(self) -> None:
        self._stop.set()
        self._thread.join()
        if self._worker:
            self._worker.kill()
            self._worker.communicate()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _watch(self) -> None:
        while True:
            try:
                self._sweep()
            except (TunerError, OSError) as error:
                _log.warning("cannot look after jobs just now: %s", error)
            if self._stop.wait(_SWEEP_S):
                return

    def _sweep(self) -> None:
        is_new = self._worker is None or self._worker.poll() is not None
        if is_new:
            if self._worker:
                self._worker.communicate()
                _log.warning(
                    "the worker ended with status %s; starting another", self._worker.returncode
                )
            self._worker = subprocess.Popen(
                python_command("workers.embedded", str(self._folder)),
                stdin=subprocess.PIPE,
                env=child_environment(),
                start_new_session=True,
            )
        for job_id, turn in jobs.stale_turns(self._db, 0 if is_new else STALE_S):
            jobs.beat(self._db, job_id)
            self.wake(job_id, turn)
