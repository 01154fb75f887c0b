"""All that the timing side needs to know of a task, in a form that can cross a wire."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.base.abi import TensorInfo
from tuner.base.dtypes import DType

_INTEGER_BOUND = 5
_COARSE_STEPS = 256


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
    coarse: bool = False
    """Floats have few digits, so that some are equal and short formulas of them are exact."""

    def input_values(self, position: int, into: NDArray[Any] | None = None) -> NDArray[Any]:
        tensor = self.inputs[position]
        values = np.empty(tensor.shape, tensor.dtype) if into is None else into
        rng = np.random.default_rng([self.seed, position])
        dtype, bound = DType(tensor.dtype), self.bounds.get(tensor.name)
        if not dtype.is_float:
            least, greatest = self._integer_range(dtype, bound)
            values[...] = rng.integers(least, greatest, values.shape, endpoint=True)
            if bound is not None and tensor.name in self.constants and values.ndim == 1:
                # A fixed list of positions, as in a resize, walks its table in order.
                values[...] = np.sort(values.astype(np.int64) % int(bound))
        elif dtype.is_narrow:
            values[...] = self._floats(rng, np.empty(values.shape, np.float32), bound or 1)
        else:
            self._floats(rng, values, bound or 1)
        return values

    def _floats(self, rng: np.random.Generator, into: NDArray[Any], bound: float) -> NDArray[Any]:
        rng.random(dtype=into.dtype, out=into)
        into *= bound * (0.9 if self.positive else 2)
        into += bound * (0.1 if self.positive else -1)
        if self.coarse:
            into[...] = np.round(into * _COARSE_STEPS) / _COARSE_STEPS
        return into

    def _integer_range(self, dtype: DType, bound: float | None) -> tuple[int, int]:
        """Those of one or two bytes take all their values, unless they are positions."""
        least, greatest = map(int, dtype.extremes)
        if bound is not None or dtype.size > 2:
            end = int(bound or _INTEGER_BOUND)
            least, greatest = max(least, -end), min(greatest, end - 1)
        return 0 if self.positive else least, greatest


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
