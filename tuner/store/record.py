"""A record: the best known schedule for a task, a target and a thread count."""

import statistics
import time
from functools import cached_property
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from tuner.base.abi import MAX_THREADS
from tuner.schema.fields import Printable
from tuner.schema.trial import Decision, Steps
from tuner.search.verdict import FEWEST_ROUNDS
from tuner.tasks.task import Task, decode_program, digest, key_of

LOG_FORMAT = 1

_Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
_Interval = Annotated[list[_Positive], Field(min_length=2, max_length=2)]
TICK_S = 0.001
"""The least by which one record is later than another."""


class Record(BaseModel):
    """Fields that it does not know are kept, so that a later release can add some."""

    model_config = ConfigDict(frozen=True, extra="allow", strict=True)

    format: Annotated[int, Field(ge=1)]
    label: Printable
    op: Printable
    target: Annotated[str, Field(max_length=200, pattern=r"^[a-z]+(:[\w.-]+)+$")]
    threads: Annotated[int, Field(ge=1, le=MAX_THREADS)]
    samples_ms: Annotated[list[_Positive], Field(min_length=1)]
    default_ms: _Positive | None = None
    version: str
    decisions: dict[str, Decision]
    steps: list[list[Any]]
    outran: list[str] = []
    """Earlier records' schedules that lost to this one when timed beside it."""
    timed_at: _Positive | None = None
    """Seconds since 1970."""
    trials: Annotated[int, Field(ge=0)] | None = None
    """How many schedules of the task had been tried."""
    intervals: dict[str, _Interval] = {}
    """The 95% intervals of the gains over the default: the `kernel`'s, and its `model`'s."""
    task: dict[str, Any]

    @cached_property
    def task_key(self) -> str:
        return key_of(self.task)

    @property
    def key(self) -> tuple[str, str, int]:
        return self.task_key, self.target, self.threads

    @property
    def id(self) -> str:
        """Another schedule for the same task has another."""
        return digest([self.key, self.schedule_id])[:12]

    @property
    def ms(self) -> float:
        return statistics.median(self.samples_ms)

    @property
    def speed_up(self) -> float | None:
        """None where too few samples stand behind it."""
        is_known = len(self.samples_ms) >= FEWEST_ROUNDS
        return self.default_ms / self.ms if self.default_ms and is_known else None

    @cached_property
    def schedule_id(self) -> str:
        return schedule_id(self.steps)

    @cached_property
    def decoded_task(self) -> Task:
        return Task(decode_program(self.task), self.op, self.label)

    def has_met(self, other: "Record") -> bool:
        """Whether it has timed the other's schedule: as its own, or beside its own."""
        return other.schedule_id in (self.schedule_id, *self.outran)

    def replaces(self, other: "Record") -> bool:
        """By a direct match. Where each has met the other, the later match counts."""
        if self.schedule_id == other.schedule_id:
            # A later timing elsewhere must not erase what the schedule is known to have beaten.
            ours, theirs = set(self.outran), set(other.outran)
            if ours < theirs or theirs < ours:
                return theirs < ours
        return self.has_met(other) and (not other.has_met(self) or self._recency > other._recency)

    def supersedes(self, old: "Record") -> bool:
        """Times taken apart drift by more than schedules differ, so a direct match counts first."""
        return self.replaces(old) or (not old.has_met(self) and self.ms < old.ms)

    @property
    def _recency(self) -> tuple[float, int, float, str]:
        """Undated records are the oldest. Of those, the later took over the other's losers."""
        return self.timed_at or 0, len(self.outran), -self.ms, self.schedule_id


def time_after(earlier: Record | None) -> float:
    """Now; but the earlier record may come from a machine whose clock is ahead."""
    return round(max(time.time(), ((earlier and earlier.timed_at) or 0) + TICK_S), 3)


def schedule_id(steps: Steps) -> str:
    return digest(steps)[:16]
