"""`tuner worker`: a Celery worker that takes the turns which its compilers can serve."""

import importlib
import logging
import os
import platform
import threading
import warnings
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import Any

from celery import signals
from celery.exceptions import CPendingDeprecationWarning, SecurityWarning
from celery.worker.consumer import Consumer
from celery.worker.state import maybe_shutdown

from tuner.base.errors import InputError, suggest
from tuner.store.database import Database
from tuner.system.network import connection_failure
from tuner.system.settings import Settings
from tuner.targets.backend import backend_for
from tuner.targets.registry import every_architecture
from workers.broker import SEARCH_QUEUE, TASK, Broker
from workers.link import TrackerAddress
from workers.tasks import TurnTaker

_TURNS_AT_ONCE = 128
"""Most of them only wait for a device."""

_log = logging.getLogger(__name__)


class PromptConsumer(Consumer):  # type: ignore[misc]
    def ensure_connected(self, conn: Any) -> Any:
        """Celery's own backs off to 30 s between attempts."""

        def complain(error: Exception, _: float) -> None:
            _log.warning("the broker does not answer: %s", connection_failure(error))

        pauses = {"interval_start": 0.5, "interval_step": 0.5, "interval_max": 3}
        return conn.ensure_connection(complain, callback=maybe_shutdown, **pauses)


def run_worker(
    broker: Broker, tracker: TrackerAddress, queues: Sequence[str] = (), name: str | None = None
) -> None:
    """Returns after SIGTERM, once its turns are done or given back."""
    queues, name = _served(queues), name or f"{platform.node():.80}-{os.getpid()}"
    # Containers run as root, and this worker accepts no pickle and opens no port.
    warnings.filterwarnings("ignore", category=SecurityWarning)
    warnings.filterwarnings("ignore", category=CPendingDeprecationWarning)
    # Celery announces a shutdown on standard output, which containers merge with the JSON log.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    with closing(Database(Settings())) as db:
        taker, celery = TurnTaker(name, db, broker, tracker), broker.celery

        def take(turn_id: str) -> None:
            taker.take(turn_id)

        celery.task(name=TASK, shared=False)(take)
        celery.conf.update(
            worker_consumer=f"{__name__}:PromptConsumer",
            worker_prefetch_multiplier=1,
            worker_redirect_stdouts=False,
            worker_enable_prefetch_count_reduction=False,
            broker_connection_max_retries=None,
            broker_channel_error_retry=True,
        )
        # A receiver of this signal keeps Celery from replacing our log's format.
        signals.setup_logging.connect(lambda **_: None, weak=False)
        signals.worker_shutting_down.connect(lambda **_: taker.leave(), weak=False)
        if SEARCH_QUEUE in queues:
            # It takes seconds, which the first job should not wait for.
            threading.Thread(target=importlib.import_module, args=("xgboost",), daemon=True).start()
        _log.info("worker %s takes the queues %s", name, ", ".join(queues))
        celery.Worker(
            pool_cls="threads",
            concurrency=_TURNS_AT_ONCE,
            queues=queues,
            quiet=True,
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
        ).start()


def _served(asked: Sequence[str]) -> list[str]:
    toolchains = {arch.build_queue: backend_for(arch) for arch in every_architecture()}
    for queue in asked:
        if queue in toolchains:
            toolchains[queue].compiler()
        elif queue != SEARCH_QUEUE:
            known = [SEARCH_QUEUE, *toolchains]
            raise InputError(f"--queue: there is no queue {queue!r:.80}; {suggest(queue, known)}")
    possible = [SEARCH_QUEUE]
    for queue, backend in toolchains.items():
        with suppress(InputError):
            backend.compiler()
            possible.append(queue)
    return list(asked or possible)
