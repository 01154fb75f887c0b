"""All that the timing side needs to know of a task, in a form that can cross a wire."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.base.abi import TensorInfo
from tuner.base.dtypes import DType

_INTEGER_BOUND = 5
_COARSE_STEPS = 256
_LONG_AXIS = 64
_OUTLIER = 1e4
_SPIKE, _BACKGROUND = 16, 2.0**-10
"""A few spikes outweigh millions of other terms, be they powers or exponentials of the inputs."""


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
    whole_up_to: int = 0
    """If set, floats are whole numbers up to this size and never zero, so that sums are exact."""
    spike_share: float = 0
    """If set, floats are near zero, but for this share of them and the ends of long axes."""
    outlier_share: float = 0
    """If set, this share of the floats that are not constants is huge, and so is the last."""
    ones: tuple[str, ...] = ()
    """The inputs that hold nothing else, such as a mask that hides nothing."""

    def input_values(self, position: int, into: NDArray[Any] | None = None) -> NDArray[Any]:
        tensor = self.inputs[position]
        values = np.empty(tensor.shape, tensor.dtype) if into is None else into
        rng = np.random.default_rng([self.seed, position])
        dtype, bound = DType(tensor.dtype), self.bounds.get(tensor.name)
        if tensor.name in self.ones:
            values[...] = 1
        elif not dtype.is_float:
            least, greatest = self._integer_range(dtype, bound)
            values[...] = rng.integers(least, greatest, values.shape, endpoint=True)
            if bound is not None and tensor.name in self.constants and values.ndim == 1:
                # A fixed list of positions, as in a resize, walks its table in order.
                values[...] = np.sort(values.astype(np.int64) % int(bound))
        elif self.whole_up_to and bound is None:
            values[...] = rng.integers(1, self.whole_up_to, values.shape, np.int8, endpoint=True)
            if not self.positive:
                values[...] = np.where(
                    rng.integers(2, size=values.shape, dtype=bool), values, -values
                )
        elif self.spike_share and bound is None:
            values[...] = self._spikes(rng, values.shape)
        elif dtype.is_narrow:
            values[...] = self._floats(rng, np.empty(values.shape, np.float32), bound or 1)
        else:
            self._floats(rng, values, bound or 1)
        if self.outlier_share and dtype.is_float and not (bound or tensor.name in self.constants):
            drawn = rng.integers(values.size, size=int(values.size * self.outlier_share))
            values.put([*drawn, -1], _OUTLIER)
        return values

    def _floats(self, rng: np.random.Generator, into: NDArray[Any], bound: float) -> NDArray[Any]:
        rng.random(dtype=into.dtype, out=into)
        into *= bound * (0.9 if self.positive else 2)
        into += bound * (0.1 if self.positive else -1)
        if self.coarse:
            into[...] = np.round(into * _COARSE_STEPS) / _COARSE_STEPS
        return into

    def _spikes(self, rng: np.random.Generator, shape: tuple[int, ...]) -> NDArray[Any]:
        is_spike = np.asarray(rng.random(shape, np.float32) < self.spike_share)
        for axis in (axis for axis, extent in enumerate(shape) if extent >= _LONG_AXIS):
            np.moveaxis(is_spike, axis, 0)[[0, -1]] = True
        usual = self._floats(rng, np.empty(shape, np.float32), 1)
        return np.asarray(np.where(is_spike, usual + _SPIKE, usual * _BACKGROUND))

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
    probes: tuple["Problem", ...] = ()
    """Further inputs, for checking alone, that show faults which the usual ones would hide."""
    by_peer: tuple[str, ...] = ()
    """The outputs of which too little is expected. Candidates must agree on those instead."""
    refuses_nan: bool = False
    """For timing, since kernels take other paths on NaN than they do on real data."""

    def encode(self) -> list[bytes]:
        each = (self, *self.probes)
        head = {
            "launches": [asdict(problem.launch) for problem in each],
            "by_peer": self.by_peer,
            "refuses_nan": self.refuses_nan,
        }
        outputs = (expected for problem in each for expected in problem.expected)
        arrays = (a for e in outputs for a in (e.positions, e.values, e.tolerances))
        return [json.dumps(head).encode(), *(array.tobytes() for array in arrays)]

    @staticmethod
    def decode(parts: list[bytes]) -> "Problem":
        head, each = json.loads(parts[0]), []
        expected = (
            Expected(np.frombuffer(at, np.int64), np.frombuffer(values), np.frombuffer(tolerances))
            for at, values, tolerances in zip(parts[1::3], parts[2::3], parts[3::3], strict=True)
        )
        for fields in head["launches"]:
            for role in ("inputs", "outputs"):
                fields[role] = tuple(map(TensorInfo.from_json, fields[role]))
            fields["ones"] = tuple(fields["ones"])
            each.append(Problem(Launch(**fields), tuple(islice(expected, len(fields["outputs"])))))
        first = replace(each[0], by_peer=tuple(head["by_peer"]), refuses_nan=head["refuses_nan"])
        return replace(first, probes=tuple(each[1:]))
