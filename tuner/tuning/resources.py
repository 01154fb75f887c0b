"""The cores and the device that one step of a job uses. The job pays for all but waiting."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import TypeVar

from tuner.measure import host_lock
from tuner.measure.device import Device
from tuner.store import jobs
from tuner.store.database import Database
from tuner.store.tables import JobRow
from tuner.system import host

_WORTH_A_WRITE_S = 0.25
"""Less than this waits for the next charge."""

Held = TypeVar("Held")
Lease = Callable[[JobRow], AbstractContextManager[Device]]


class Cores:
    """Shares this process's cores among steps, so that none is charged for another's work."""

    def __init__(self) -> None:
        self.count = host.usable_cores()
        self._free = threading.Semaphore(self.count)
        self._gate, self._interpreter = threading.Lock(), threading.Lock()

    @contextmanager
    def building(self, kernels: int) -> Iterator[None]:
        with ExitStack() as held:
            # One at a time, or two could each hold a part and wait for the rest.
            with self._gate:
                for _ in range(min(kernels, self.count)):
                    held.enter_context(self._free)
            held.enter_context(host_lock.working())
            yield

    @contextmanager
    def searching(self) -> Iterator[None]:
        with self._interpreter, host_lock.working():
            yield


class Resources:
    def __init__(self, db: Database, job: JobRow, cores: Cores, lease: Lease) -> None:
        self.job, self._db, self._cores, self._lease = job, db, cores, lease
        self._clock = threading.Lock()
        self._unpaid_since: float | None = time.monotonic()
        self._owed_s = 0.0

    def building(self, kernels: int) -> AbstractContextManager[None]:
        return self._queueing_for(self._cores.building(kernels))

    def searching(self) -> AbstractContextManager[None]:
        return self._queueing_for(self._cores.searching())

    def device(self) -> AbstractContextManager[Device]:
        """Nothing may be built while it is held: it may be this machine's processor."""
        return self._queueing_for(self._lease(self.job))

    @property
    def unpaid_s(self) -> float:
        since = self._unpaid_since
        return 0 if since is None else time.monotonic() - since

    def charge(self) -> None:
        """Books the time since the last charge. Any thread may call it."""
        self._charge(goes_on=True)

    def refresh(self) -> JobRow:
        self.job = jobs.load(self._db, self.job.id)
        return self.job

    def _charge(self, goes_on: bool) -> None:
        with self._clock:
            if (since := self._unpaid_since) is not None:
                now = time.monotonic()
                self._unpaid_since = now if goes_on else None
                self._owed_s += now - since
            if self._owed_s > (0 if goes_on else _WORTH_A_WRITE_S):
                jobs.charge(self._db, self.job.id, self._owed_s)
                self._owed_s = 0

    @contextmanager
    def _queueing_for(self, resource: AbstractContextManager[Held]) -> Iterator[Held]:
        self._charge(goes_on=False)
        with resource as held:
            self._unpaid_since = time.monotonic()
            yield held
