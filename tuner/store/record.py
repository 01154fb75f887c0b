"""A record: the best known schedule for a task, a target and a thread count."""

import statistics
from functools import cached_property
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from tuner.base.abi import MAX_THREADS
from tuner.base.fields import Printable
from tuner.base.trial import Decision, Steps
from tuner.ops.task import Task, decode_program, digest

LOG_FORMAT = 1

_Milliseconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Record(BaseModel):
    """Fields that it does not know are kept, so that a later release can add some."""

    model_config = ConfigDict(frozen=True, extra="allow", strict=True)

    format: Annotated[int, Field(ge=1)]
    label: Printable
    op: Printable
    target: Annotated[str, Field(max_length=200, pattern=r"^[a-z]+(:[\w.-]+)+$")]
    threads: Annotated[int, Field(ge=1, le=MAX_THREADS)]
    samples_ms: Annotated[list[_Milliseconds], Field(min_length=1)]
    default_ms: _Milliseconds | None = None
    version: str
    decisions: dict[str, Decision]
    steps: list[list[Any]]
    outran: list[str] = []
    """Earlier records' schedules that lost to this one when timed beside it."""
    task: dict[str, Any]

    @cached_property
    def task_key(self) -> str:
        return digest(self.task)

    @property
    def key(self) -> tuple[str, str, int]:
        return self.task_key, self.target, self.threads

    @property
    def ms(self) -> float:
        return statistics.median(self.samples_ms)

    @cached_property
    def schedule_id(self) -> str:
        return schedule_id(self.steps)

    @cached_property
    def decoded_task(self) -> Task:
        return Task(decode_program(self.task), self.op, self.label)

    def supersedes(self, old: "Record") -> bool:
        """Times taken apart drift by more than schedules differ, so a direct match counts first."""
        if old.schedule_id in self.outran:
            return True
        return self.schedule_id not in old.outran and self.ms < old.ms


def schedule_id(steps: Steps) -> str:
    return digest(steps)[:16]
