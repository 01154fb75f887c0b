"""Tells the database that a worker's turns are alive, in one write for each job."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tuner.base.errors import NotFoundError, TunerError
from tuner.store import turns
from tuner.store.database import Database
from tuner.tuning.resources import Resources

_HEARTBEAT_S = 2

_Held = dict[str, tuple[Resources, threading.Event]]
"""By holder."""


class Heartbeats:
    def __init__(self, db: Database) -> None:
        self._db, self._lock, self.is_leaving = db, threading.Lock(), False
        self._jobs: defaultdict[int, _Held] = defaultdict(dict)

    def leave(self) -> None:
        self.is_leaving = True
        # With no lock, since a signal may have interrupted its holder.
        for _, stop in [own for held in list(self._jobs.values()) for own in list(held.values())]:
            stop.set()

    @contextmanager
    def keeping(self, holder: str, resources: Resources, stop: threading.Event) -> Iterator[None]:
        """Sets `stop` if the turn is no longer ours."""
        number = resources.job.number
        with self._lock:
            if number not in self._jobs:
                threading.Thread(target=self._keep_beating, args=(number,), daemon=True).start()
            self._jobs[number][holder] = resources, stop
        try:
            yield
        finally:
            with self._lock:
                del self._jobs[number][holder]

    def _keep_beating(self, number: int) -> None:
        """A thread for each job, so that one whose row is locked delays no other."""
        while True:
            time.sleep(_HEARTBEAT_S)
            with self._lock:
                if not (held := dict(self._jobs[number])):
                    del self._jobs[number]
                    return
            with suppress(TunerError):
                self._beat(number, held)

    def _beat(self, number: int, held: _Held) -> None:
        alive = set[str]()
        with suppress(NotFoundError):
            alive = turns.beat(self._db, number, list(held))
        for holder, (_, stop) in held.items():
            if self.is_leaving or holder not in alive:
                stop.set()
        # Where turns overlap, a job pays once.
        if going_on := [own for own, stop in held.values() if not stop.is_set()]:
            max(going_on, key=lambda own: own.unpaid_s).charge()
