"""All that the timing side needs to know of a task, in a form that can cross a wire."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.base.abi import TensorInfo

_INTEGER_BOUND = 5


@dataclass(frozen=True)
class Launch:
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    constants: tuple[str, ...]
    prefix: str
    fingerprint: str
    threads: int
    seed: int
    positive: bool = False
    """Inputs lie in (0, 1) instead of (-1, 1), for operators such as a logarithm."""
    bounds: Mapping[str, float] = field(default_factory=dict)
    """For inputs whose values must stay within another bound, such as a table's length."""

    def input_values(self, position: int, into: NDArray[Any] | None = None) -> NDArray[Any]:
        tensor = self.inputs[position]
        values = np.empty(tensor.shape, tensor.dtype) if into is None else into
        rng = np.random.default_rng([self.seed, position])
        if values.dtype.kind == "f":
            bound = self.bounds.get(tensor.name, 1)
            rng.random(dtype=values.dtype, out=values)
            values *= bound * (0.9 if self.positive else 2)
            values += bound * (0.1 if self.positive else -1)
        elif values.dtype.kind == "b":
            values[...] = rng.integers(2, size=values.shape)
        else:
            end = int(self.bounds.get(tensor.name, _INTEGER_BOUND))
            values[...] = rng.integers(0 if self.positive else -end, end, values.shape)
        return values


@dataclass(frozen=True)
class Expected:
    """Elements of one output: where they are, their values and how far a result may be off."""

    positions: NDArray[np.int64]
    values: NDArray[np.float64]
    tolerances: NDArray[np.float64]


@dataclass(frozen=True)
class Problem:
    launch: Launch
    expected: tuple[Expected, ...]

    def encode(self) -> list[bytes]:
        arrays = (a for e in self.expected for a in (e.positions, e.values, e.tolerances))
        return [json.dumps(asdict(self.launch)).encode(), *(array.tobytes() for array in arrays)]

    @staticmethod
    def decode(parts: list[bytes]) -> "Problem":
        fields = json.loads(parts[0])
        for role in ("inputs", "outputs"):
            fields[role] = tuple(map(TensorInfo.from_json, fields[role]))
        expected = (
            Expected(np.frombuffer(at, np.int64), np.frombuffer(values), np.frombuffer(tolerances))
            for at, values, tolerances in zip(parts[1::3], parts[2::3], parts[3::3], strict=True)
        )
        return Problem(Launch(**fields), tuple(expected))
