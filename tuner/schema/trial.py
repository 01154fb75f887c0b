"""A trial: one candidate schedule, and what measuring it showed."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

Decision = int | str
Decisions = Mapping[str, Decision]
Steps = Sequence[Sequence[Any]]


class TrialStatus(StrEnum):
    PENDING = "pending"
    OK = "ok"
    INVALID = "invalid"
    COMPILE_ERROR = "compile_error"
    WRONG_RESULT = "wrong_result"
    CRASH = "crash"
    TIMEOUT = "timeout"
    DEVICE_LOST = "device_lost"


@dataclass(frozen=True)
class Outcome:
    status: TrialStatus = TrialStatus.PENDING
    message: str = ""
    samples_ms: Sequence[float] = ()
    relative: float | None = None
    """The time as a multiple of the default's, from runs interleaved with it."""
    default_ms: float | None = None
    """The default's time in those runs. It is not stored."""

    @property
    def ms(self) -> float | None:
        return statistics.median(self.samples_ms) if self.samples_ms else None


@dataclass(frozen=True)
class Trial:
    decisions: Decisions
    steps: Steps
    source_hash: str
    features: Sequence[float]
    predicted_ms: float
    outcome: Outcome = Outcome()


class Example(NamedTuple):
    """What the cost model learns from a timed trial."""

    features: Sequence[float]
    relative: float


def ranked(trials: Sequence[Trial]) -> list[Trial]:
    """The trials that were timed, fastest first."""
    timed = (trial for trial in trials if trial.outcome.relative is not None)
    return sorted(timed, key=lambda trial: trial.outcome.relative or 0)
