"""What a user asks of a tuning job, however it arrives."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from tuner.base.abi import MAX_THREADS
from tuner.schema.fields import DeviceKey, Printable, SampleShapes, SizeOrName, WholeNumber
from tuner.schema.precision import PrecisionPlan

DEFAULT_TIME_S = 60.0
MAX_WORKLOAD_BYTES = 1 << 20


class Budget(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)

    trials: Annotated[WholeNumber, Field(ge=1, le=10**9)] | None = None
    time_s: Annotated[float, Field(gt=0, le=10**8, allow_inf_nan=False)] | None = None

    @property
    def effective_time_s(self) -> float | None:
        return self.time_s if self.trials or self.time_s else DEFAULT_TIME_S


class JobRequest(Budget):
    workload: dict[str, Any]
    name: Printable | None = None
    target: str | None = None
    device: DeviceKey | None = None
    priority: Annotated[WholeNumber, Field(ge=-100, le=100)] | None = None
    threads: Annotated[WholeNumber, Field(ge=1, le=MAX_THREADS)] | None = None
    seed: Annotated[WholeNumber, Field(ge=0, lt=2**63)] | None = None


class ModelShapes(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)

    input_shapes: dict[str, list[SizeOrName]] = {}
    sample_shapes: SampleShapes = []


class ModelWorkload(ModelShapes):
    """A job's workload when it is a model."""

    model: str
    file: Printable | None = None
    """What its user calls the model's file, for the command that the job's page offers."""
    winograd: bool = True
    carry: dict[str, str] = {}
    precision: Annotated[PrecisionPlan | None, Field(strict=False)] = None
    """What the client chose for the model's layers, to be shown and put in the job's log."""


def is_model(workload: Mapping[str, Any]) -> bool:
    """A named operator may be called `model` too."""
    return (
        "model" in workload and "op" not in workload and not isinstance(workload["model"], Mapping)
    )
