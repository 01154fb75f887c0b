"""Checks the arguments of a run, for a module and for its streams alike."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.base.abi import TensorInfo, TensorSpec
from tuner.base.errors import InputError
from tuner.runtime import arrays
from tuner.runtime.callers import FreeCaller, StaticCaller
from tuner.runtime.manifest import Manifest


class Ports:
    """The tensors that a caller passes."""

    def __init__(
        self, manifest: Manifest, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]
    ) -> None:
        self._manifest, counts = manifest, manifest.lengths.values()
        self.inputs = {tensor.name: tensor for tensor in inputs}
        self.outputs = {tensor.name: tensor for tensor in outputs if tensor.name not in counts}
        self._inputs = [
            (t, t.name, t.shape, np.dtype(t.dtype), not isinstance(t, TensorInfo)) for t in inputs
        ]
        self._lengths = tuple(manifest.lengths.items())
        self._input_names = self.inputs.keys()

    def run(
        self,
        caller: StaticCaller | FreeCaller,
        inputs: Mapping[str, Any],
        out: Mapping[str, Any] | None,
        seed: int | None,
        times: list[float] | None = None,
    ) -> dict[str, NDArray[Any]]:
        if type(inputs) is not dict or inputs.keys() != self._input_names:
            self._check_names(inputs)
        given = []
        for tensor, name, shape, dtype, is_free in self._inputs:
            array = inputs[name]
            is_plain = type(array) is np.ndarray and array.flags.carray and array.dtype is dtype
            # The library checks free sizes itself.
            if not is_plain or (array.ndim != len(shape) if is_free else array.shape != shape):
                array = arrays.readable(array, tensor)
            given.append(array)
        results = {} if out is None else self._given_outputs(out, given)
        if seed is not None:
            caller.seed(_checked_seed(seed))
        if not caller.run(given, results, times):
            by_name = dict(zip(self._input_names, given, strict=True))
            raise InputError(self._describe_bad_index(by_name))
        for name, count in self._lengths:
            results[name] = results[name][: results.pop(count).item()]
        return results

    def _check_names(self, inputs: object) -> None:
        arrays.check_names("input", inputs, self._input_names, required=True)

    def _describe_bad_index(self, inputs: Mapping[str, NDArray[Any]]) -> str:
        return arrays.describe_bad_index(inputs, self._manifest.index_limits)

    def _given_outputs(
        self, out: Mapping[str, Any], inputs: list[NDArray[Any]]
    ) -> dict[str, NDArray[Any]]:
        arrays.check_names("output", out, self.outputs, required=False)
        results: dict[str, NDArray[Any]] = {}
        for name, value in out.items():
            array = arrays.writable(value, self.outputs[name])
            if any(np.may_share_memory(array, other) for other in (*inputs, *results.values())):
                raise InputError(f"out: {name} overlaps another tensor of the call")
            results[name] = array
        return results


def _checked_seed(seed: object) -> int:
    if isinstance(seed, int | np.integer) and 0 <= seed < 2**64:
        return int(seed)
    raise InputError(f"seed: give a whole number from 0 to 2**64 - 1, not {seed!r:.40}")
