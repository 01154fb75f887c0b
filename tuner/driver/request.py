"""What a user asks of a tuning job, however it arrives."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from tuner.base.abi import MAX_THREADS
from tuner.base.errors import InputError
from tuner.base.fields import Printable, WholeNumber
from tuner.base.files import PathLike, read_json

DEFAULT_TIME_S = 60.0
MAX_WORKLOAD_BYTES = 1 << 20

Workload = Mapping[str, Any] | PathLike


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
    device: str | None = None
    threads: Annotated[WholeNumber, Field(ge=1, le=MAX_THREADS)] | None = None
    seed: Annotated[WholeNumber, Field(ge=0, lt=2**63)] | None = None


def read_workload(workload: Workload) -> dict[str, Any]:
    """The workload as plain JSON data."""
    if isinstance(workload, str | os.PathLike):
        if (path := Path(workload)).suffix.lower() == ".onnx":
            raise InputError(f"{path}: this version takes operators, not ONNX models")
        data = read_json(path, MAX_WORKLOAD_BYTES)
    else:
        try:
            data = json.loads(json.dumps(workload, default=_plain))
        except (TypeError, ValueError, RecursionError) as error:
            raise InputError(f"a workload is a dict of JSON values, or a path: {error}") from None
    if not isinstance(data, dict):
        raise InputError(f"a workload is an object with an 'op' field, not {data!r:.60}")
    return data


def _plain(value: Any) -> Any:
    """NumPy's numbers and other mappings, as JSON has them."""
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"it holds a {type(value).__name__}")
