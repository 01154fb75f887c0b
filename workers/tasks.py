"""The Celery tasks: a search step and a measuring step, each of which sends the other."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from tuner.base.errors import TunerError
from tuner.base.job import JobState
from tuner.driver.engine import Engine
from tuner.store import jobs
from tuner.store.database import Database
from workers.broker import MEASURE, SEARCH, send

HEARTBEAT_S = 3

_log = logging.getLogger(__name__)


def register_tasks(app: Any, db: Database, engine: Engine) -> None:
    def take_turn(job_id: str, turn: int, step: Callable[[str], bool], then: str) -> None:
        if not jobs.claim(db, job_id, turn):
            return
        try:
            with _heartbeat(db, job_id):
                goes_on = step(job_id)
        except Exception as error:
            # Left active, the job would be sent again and fail in the same way for ever.
            _log.exception("job %s failed", job_id)
            message = str(error) if isinstance(error, TunerError) else f"internal error: {error!r}"
            jobs.set_state(db, job_id, JobState.FAILED, message)
            return
        if goes_on:
            send(app, then, job_id, turn + 1)

    def search(job_id: str, turn: int) -> None:
        take_turn(job_id, turn, engine.search, MEASURE)

    def measure(job_id: str, turn: int) -> None:
        take_turn(job_id, turn, engine.measure, SEARCH)

    app.task(name=SEARCH, shared=False)(search)
    app.task(name=MEASURE, shared=False)(measure)


@contextmanager
def _heartbeat(db: Database, job_id: str) -> Iterator[None]:
    stop = threading.Event()

    def beat() -> None:
        while not stop.wait(HEARTBEAT_S):
            with suppress(TunerError):
                jobs.beat(db, job_id)

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        stop.set()
