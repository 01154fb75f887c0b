"""Which devices are connected, who holds each, and who is next. It lives in the event loop."""

import asyncio
import itertools
import time
from collections import Counter, deque
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from tuner.base.abi import MAX_THREADS
from tuner.base.errors import InputError
from tuner.schema.device_status import DeviceStatus, Holder, Waiter
from tuner.schema.fields import DeviceKey, Printable
from tuner.targets.target import Target, parse_target

MAX_RUNNERS = 1000
_MISHAPS_KEPT = 20


class Hello(BaseModel):
    """What a runner says of itself."""

    model_config = ConfigDict(frozen=True, strict=True)

    key: DeviceKey
    name: Printable
    target: Printable
    cores: Annotated[int, Field(ge=1, le=MAX_THREADS)]
    host: Printable

    @cached_property
    def parsed_target(self) -> Target:
        return parse_target(self.target)


class Wish(BaseModel):
    model_config = ConfigDict(frozen=True, strict=True)

    key: DeviceKey
    target: Printable
    worker: Printable
    job: Printable | None
    priority: int


@dataclass(eq=False)
class Runner:
    hello: Hello
    connected_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    lease: "Lease | None" = None
    gone: asyncio.Event = field(default_factory=asyncio.Event)


@dataclass(eq=False)
class Lease:
    wish: Wish
    since: float = field(default_factory=time.monotonic)
    """When it was asked for, and later when it was granted."""
    runner: Runner | None = None
    granted: asyncio.Event = field(default_factory=asyncio.Event)
    revoked: asyncio.Event = field(default_factory=asyncio.Event)
    why: str = ""

    def revoke(self, why: str) -> None:
        self.why = self.why or why
        self.revoked.set()


@dataclass(frozen=True)
class Mishap:
    key: str
    runner: str
    job: str | None
    message: str
    at: datetime = field(default_factory=lambda: datetime.now(UTC))


class Tracker:
    def __init__(self) -> None:
        self.mishaps: deque[Mishap] = deque(maxlen=_MISHAPS_KEPT)
        self._runners: dict[str, dict[str, Runner]] = {}
        self._waiting: dict[str, list[Lease]] = {}
        self._last_served: dict[str | None, int] = {}
        self._grants = itertools.count(1)

    def hellos(self) -> list[Hello]:
        return [runner.hello for under in self._runners.values() for runner in under.values()]

    def note(self, hello: Hello, lease: Lease | None, message: str) -> None:
        job = lease.wish.job if lease else None
        self.mishaps.append(Mishap(hello.key, hello.name, job, message[:500]))

    def register(self, hello: Hello) -> Runner:
        if hello.parsed_target.model is None:
            raise InputError(f"target: {hello.target} is not a full name")
        # It has reconnected before its old connection was found dead.
        if old := self._runners.get(hello.key, {}).get(hello.name):
            self.remove(old)
        if len(self.hellos()) >= MAX_RUNNERS:
            raise InputError(f"the tracker has {MAX_RUNNERS:,} runners, which is its limit")
        for other in itertools.islice(self._runners.get(hello.key, {}).values(), 1):
            if (other.hello.target, other.hello.cores) != (hello.target, hello.cores):
                raise InputError(
                    f"the devices under {hello.key!r} are {other.hello.target} with "
                    f"{other.hello.cores} cores, and this is {hello.target} with {hello.cores}; "
                    "give it another key"
                )
        runner = self._runners.setdefault(hello.key, {})[hello.name] = Runner(hello)
        self._grant(hello.key)
        return runner

    def remove(self, runner: Runner, was_stopped: bool = False) -> None:
        if runner.gone.is_set():
            return
        runner.gone.set()
        key, name = runner.hello.key, runner.hello.name
        del self._runners[key][name]
        if runner.lease:
            runner.lease.revoke(f"the runner {name} went away")
        if not was_stopped:
            why = runner.lease.why if runner.lease else "it went away"
            self.note(runner.hello, runner.lease, why)
        if not self._runners[key]:
            del self._runners[key]
            for lease in self._waiting.pop(key, []):
                lease.revoke(f"the last device under {key!r} went away")

    def serving(self, wish: Wish) -> list[Runner]:
        runners = list(self._runners.get(wish.key, {}).values())
        if not runners or not runners[0].hello.parsed_target.can_time(parse_target(wish.target)):
            raise InputError(f"no device under {wish.key!r} can time {wish.target}")
        return runners

    def ask(self, wish: Wish) -> Lease:
        self.serving(wish)
        self._waiting.setdefault(wish.key, []).append(lease := Lease(wish))
        self._grant(wish.key)
        return lease

    def withdraw(self, lease: Lease) -> None:
        """Its runner, if it has one, must have stopped all work for it."""
        if lease.runner:
            lease.runner.lease = None
            self._grant(lease.wish.key)
        elif lease in (waiting := self._waiting.get(lease.wish.key, [])):
            waiting.remove(lease)

    def leases(self) -> list[Lease]:
        held = (r.lease for under in self._runners.values() for r in under.values() if r.lease)
        return [*held, *itertools.chain(*self._waiting.values())]

    def keep_only(self, jobs: Collection[str], among: Collection[Lease]) -> None:
        for lease in among:
            if lease.wish.job and lease.wish.job not in jobs:
                lease.revoke("the job has ended")
        self._last_served = {j: n for j, n in self._last_served.items() if j in jobs}

    def status(self) -> list[DeviceStatus]:
        now, found = time.monotonic(), []
        for key, under in sorted(self._runners.items()):
            firsts: dict[str | None, Lease] = {}
            for lease in self._in_order(key):
                firsts.setdefault(lease.wish.job, lease)
            queue = [
                Waiter(job=job, priority=lease.wish.priority, waited_s=round(now - lease.since, 3))
                for job, lease in firsts.items()
            ]
            found += [_status(under[name], queue, now) for name in sorted(under)]
        return found

    def _grant(self, key: str) -> None:
        for runner in self._runners.get(key, {}).values():
            if self._waiting.get(key) and not runner.lease:
                self._waiting[key].remove(lease := self._in_order(key)[0])
                runner.lease, lease.runner, lease.since = lease, runner, time.monotonic()
                self._last_served[lease.wish.job] = next(self._grants)
                lease.granted.set()

    def _in_order(self, key: str) -> list[Lease]:
        """By priority; then the job that holds fewest devices, or was served longest ago."""
        held = Counter(r.lease.wish.job for r in self._runners[key].values() if r.lease)

        def rank(lease: Lease) -> tuple[int, int, int]:
            job = lease.wish.job
            return -lease.wish.priority, held[job], self._last_served.get(job, 0)

        return sorted(self._waiting.get(key, []), key=rank)


def _status(runner: Runner, queue: list[Waiter], now: float) -> DeviceStatus:
    holder, facts = None, runner.hello.model_dump(exclude={"host"})
    if lease := runner.lease:
        held_s = round(now - lease.since, 3)
        holder = Holder(job=lease.wish.job, worker=lease.wish.worker, held_s=held_s)
    return DeviceStatus(**facts, connected_at=runner.connected_at, holder=holder, queue=queue)
