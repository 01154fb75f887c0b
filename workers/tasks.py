"""The Celery task: claims a turn, takes its step, and sends the turns that follow."""

import logging
import secrets
import threading
from collections import deque
from contextlib import AbstractContextManager, suppress

from tuner.base.errors import NotFoundError, TunerError, UnavailableError
from tuner.measure import host_lock
from tuner.measure.device import Device
from tuner.schema.job import JobState
from tuner.store import jobs, trials, turns
from tuner.store.database import Database
from tuner.store.tables import JobRow
from tuner.store.turns import Kind, Turn
from tuner.tuning import batches, roofline
from tuner.tuning.engine import Engine
from tuner.tuning.resources import Cores, Resources
from workers.broker import Broker
from workers.heartbeats import Heartbeats
from workers.link import RefusedError, TrackerAddress
from workers.remote_device import Wish, hosts_of, leased

_log = logging.getLogger(__name__)


class TurnTaker:
    """`take` may run in many threads at once."""

    def __init__(self, name: str, db: Database, broker: Broker, tracker: TrackerAddress) -> None:
        self._name, self._db, self._broker, self._tracker = name, db, broker, tracker
        self._engine, self._cores = Engine(db), Cores()
        self._heartbeats = Heartbeats(db)
        self._recent_jobs: deque[int] = deque(maxlen=jobs.MAX_ACTIVE)

    def leave(self) -> None:
        """Gives up each turn as soon as it would wait for a device."""
        self._heartbeats.leave()

    def take(self, turn_id: str) -> None:
        holder, turn = f"{self._name}/{secrets.token_hex(4)}", None
        try:
            if not self._heartbeats.is_leaving and (turn := turns.claim(self._db, turn_id, holder)):
                self._broker.send(self._take(turn, holder))
        except (UnavailableError, RefusedError) as error:
            # The server sends the turn again: at once if it is released, or else when it is stale.
            _log.warning("a step is given back: %s", error, extra={"job": turn and turn.job_id})
            with suppress(UnavailableError):
                turns.release(self._db, holder)

    def _take(self, turn: Turn, holder: str) -> list[Turn]:
        db, stop = self._db, threading.Event()

        def lease(job: JobRow) -> AbstractContextManager[Device]:
            return leased(self._tracker, self._wish(job), stop)

        try:
            resources = Resources(db, jobs.load(db, turn.job_id), self._cores, lease)
            with self._heartbeats.keeping(holder, resources, stop):
                if turn.kind != Kind.SEARCH:
                    self._measure(turn, resources)
                    return turns.finish_measuring(db, turn, holder)
                hosts = hosts_of(self._tracker, self._wish(resources.job), stop)
                pace = batches.pace(len(hosts), hosts == [host_lock.identity()])
                if not self._engine.search(resources, pace):
                    _log.info("a job has ended", extra={"job": turn.job_id})
                resources.charge()
                return turns.finish_search(db, turn, holder, pace)
        except (UnavailableError, RefusedError):
            raise
        except NotFoundError:
            return []  # It was cancelled and deleted meanwhile.
        except Exception as error:
            # Left active, the job would be sent again and fail in the same way for ever.
            _log.exception("a job has failed", extra={"job": turn.job_id})
            message = str(error) if isinstance(error, TunerError) else f"internal error: {error!r}"
            with suppress(NotFoundError):
                jobs.set_state(db, turn.job_id, JobState.FAILED, message)
            return []

    def _measure(self, turn: Turn, resources: Resources) -> None:
        if turn.kind == Kind.ROUND:
            self._engine.hold_round(resources)
        elif own := trials.pending(self._db, turn.job_number, turn.id):
            # Not in the first turn, which all others wait for.
            is_under_way = resources.job.trials_done > 0
            self._engine.time_trials(resources, own)
            if is_under_way:
                self._measure_roofline(resources)
        resources.charge()

    def _measure_roofline(self, resources: Resources) -> None:
        """Of a job's many turns here, one tries."""
        job = resources.job
        if job.number not in self._recent_jobs:
            self._recent_jobs.append(job.number)
            roofline.measure_for_job(self._db, resources)

    def _wish(self, job: JobRow) -> Wish:
        return Wish(job.device or "", job.target, self._name, job.id, job.priority)
