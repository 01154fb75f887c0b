"""A job as users see it: over REST, from `--json` and from `tuner.tune`."""

import math
from datetime import datetime
from enum import StrEnum
from typing import Literal

from pydantic import BaseModel, ConfigDict

from tuner.schema.precision import PrecisionPlan

Interval = tuple[float, float]


class JobState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def is_active(self) -> bool:
        return self in (JobState.QUEUED, JobState.RUNNING)


class JobTask(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: str
    count: int
    trials_done: int
    default_ms: float | None
    best_ms: float | None
    best_gflops: float | None
    speed_up_interval: Interval | None = None
    """The 95% interval of `default_ms / best_ms`, once a last round has confirmed a gain."""
    spread: float | None
    """The interquartile range of the winner's final timings, as a share of their median."""
    note: str | None
    error: str | None


class Job(BaseModel):
    model_config = ConfigDict(frozen=True)

    id: str
    name: str
    state: JobState
    error: str | None
    note: str | None
    waiting_for: str | None
    device: str | None
    target: str
    threads: int | None
    """None, like a `target` without a model, until the job's device has connected."""
    priority: int
    seed: int
    trials: int | None
    time_s: float | None
    trials_done: int
    elapsed_s: float
    default_ms: float | None
    best_ms: float | None
    speed_up_interval: Interval | None = None
    created_at: datetime
    tasks: list[JobTask]
    precision: PrecisionPlan | None = None
    """For a model that is tuned with a tolerance."""


class Outlook(BaseModel):
    """Whether more time is likely to pay."""

    model_config = ConfigDict(frozen=True)

    answer: Literal["Probably", "Unlikely", "No", "Too early to say"]
    reason: str


def share_spent(job: Job) -> float:
    """Of the limit that it is nearer to."""
    shares = job.trials_done / (job.trials or math.inf), job.elapsed_s / (job.time_s or math.inf)
    return 1 if job.state == JobState.DONE else min(max(shares), 1)


def seconds_left(job: Job) -> float | None:
    """At its pace so far. None if it has ended, or has no pace yet."""
    limits = [job.time_s] if job.time_s else []
    if job.trials and job.trials_done:
        limits.append(job.elapsed_s * job.trials / job.trials_done)
    return max(min(limits) - job.elapsed_s, 0) if limits and job.state.is_active else None
