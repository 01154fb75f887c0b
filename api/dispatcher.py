"""Starts jobs whose device is there, sends again what went stale, and says what each waits for."""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict

from api.placement import missing_device, placements
from api.tracker import Hello, Tracker
from tuner.base.errors import TunerError, UnavailableError
from tuner.store import jobs, turns
from tuner.store.database import Database
from tuner.store.tables import JobRow
from tuner.store.turns import Turn
from workers.broker import Broker, queue_of

STALE_S = 12
"""A turn without a heartbeat for so long has lost its worker."""
_SWEEP_S = 1
_RESEND_S = 2
_OVERDUE_S = 5
_COPIES = 2
"""A queue gets no more messages while it holds this many for each of its turns."""

_log = logging.getLogger(__name__)


class Dispatcher:
    def __init__(self, db: Database, broker: Broker, tracker: Tracker) -> None:
        self._db, self._broker, self._tracker = db, broker, tracker
        self._woken = asyncio.Event()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._sent_at: dict[str, float] = {}
        self._due_at: dict[str, float] = {}
        self._complaint: str | None = None

    def wake(self) -> None:
        """Asks for a sweep now. Any thread may call it."""
        if self._loop:
            self._loop.call_soon_threadsafe(self._woken.set)

    async def run(self) -> None:
        self._loop = asyncio.get_running_loop()
        while True:
            self._woken.clear()
            try:
                leases = self._tracker.leases()
                active = await asyncio.to_thread(jobs.active, self._db)
                self._tracker.keep_only({job.id for job in active}, among=leases)
                await asyncio.to_thread(self._sweep, active, self._tracker.hellos())
                self._complaint = None
            except Exception as error:
                if str(error) != self._complaint:
                    is_bug = not isinstance(error, TunerError)
                    _log.warning("cannot look after jobs just now: %s", error, exc_info=is_bug)
                self._complaint = str(error)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._woken.wait(), _SWEEP_S)

    def _sweep(self, active: Sequence[JobRow], devices: Sequence[Hello]) -> None:
        if not active:
            return
        db, waits, fresh = self._db, dict[int, str](), list[Turn]()
        devices = list({device.key: device for device in devices}.values())
        if taken := turns.take_back(db, STALE_S):
            _log.warning("took back %s steps from workers that went silent", taken)
        held = turns.holders_by_job(db)
        for job in active:
            if not self._place(job, devices):
                waits[job.number] = missing_device(job, devices)
            elif job.number not in held:
                fresh += turns.start(db, job.number)
        due = [(turn, s) for turn, s in turns.unclaimed(db) if turn.job_number not in waits]
        now = time.monotonic()
        self._due_at = {turn.id: self._due_at.get(turn.id, now) for turn, _ in due}
        for turn, _ in due:
            if now - self._due_at[turn.id] > _OVERDUE_S and not held.get(turn.job_number):
                waits[turn.job_number] = f"a worker that takes the queue {queue_of(turn)}"
        try:
            self._send([turn for turn, s in due if s > _RESEND_S or turn in fresh])
        except UnavailableError:
            waits |= {turn.job_number: "the broker, which does not answer" for turn, _ in due}
            raise
        finally:
            for job in active:
                if waits.get(job.number) != job.waiting_for:
                    jobs.update(db, job.id, waiting_for=waits.get(job.number))

    def _place(self, job: JobRow, devices: Sequence[Hello]) -> bool:
        if not (found := placements(job, devices)):
            return False
        if (values := asdict(found[0])) != {name: getattr(job, name) for name in values}:
            jobs.update(self._db, job.id, **values)
        return True

    def _send(self, due: list[Turn]) -> None:
        """Redis would itself redeliver only after an hour, and forgets all when it is wiped."""
        now = time.monotonic()
        self._sent_at = {id_: at for id_, at in self._sent_at.items() if now - at < _RESEND_S}
        by_queue: dict[str, list[Turn]] = {}
        for turn in due:
            by_queue.setdefault(queue_of(turn), []).append(turn)
        for queue, own in by_queue.items():
            unsent = [turn for turn in own if turn.id not in self._sent_at]
            if unsent and self._broker.backlog(queue) < _COPIES * len(own):
                self._broker.send(unsent)
                self._sent_at |= {turn.id: now for turn in unsent}
