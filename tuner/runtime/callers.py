"""What one Python thread needs to run a library, made once: a call is a few microseconds."""

import math
from collections.abc import Mapping, Sequence
from ctypes import addressof
from typing import Any

import numpy as np
from numpy import ndarray

from tuner.base.addresses import (
    Results,
    address_of,
    aligned_bytes,
    aligned_empty,
    first_byte,
    pointer_array,
)
from tuner.base.errors import InputError
from tuner.runtime.manifest import Manifest
from tuner.targets.kind import Array, Loaded, Signature, SizedCaller

_SHAPES_REMEMBERED = 256


class StaticCaller:
    def __init__(self, library: Loaded, manifest: Manifest) -> None:
        self.library, self._calls = library, len(manifest.calls)
        self._workspace, workspace = aligned_bytes(library.workspace_bytes)
        self._sources = pointer_array([0] * len(manifest.inputs))
        self._destinations = pointer_array([0] * len(manifest.outputs))
        outputs = (spec.with_shape(spec.shape) for spec in manifest.outputs)
        self._outputs = [
            (at, t.name, Results(t.shape, np.dtype(t.dtype), t.bytes))
            for at, t in enumerate(outputs)
        ]
        inputs = (spec.with_shape(spec.shape) for spec in manifest.inputs)
        self._inputs = [(at, t.name, t.shape, np.dtype(t.dtype)) for at, t in enumerate(inputs)]
        self._places = self._sources, self._destinations, workspace
        self._run, self._has_lengths = library.runner(*self._places), bool(manifest.lengths)

    def run_plainly(self, inputs: Mapping[str, Any]) -> dict[str, Array] | None:
        """The usual call, in half the time. None leaves any other, and all errors, to `run`."""
        if type(inputs) is not dict or len(inputs) != len(self._inputs) or self._has_lengths:
            return None
        try:
            for position, name, shape, dtype in self._inputs:
                array = inputs[name]
                is_plain = type(array) is ndarray and array.dtype is dtype and array.shape == shape
                if not (is_plain and array.flags.carray):
                    return None
                self._sources[position] = addressof(first_byte(array))
        except (KeyError, TypeError, ValueError):
            return None
        results = {}
        for position, name, own in self._outputs:
            results[name], self._destinations[position] = own.new()
        return None if self._run() else results

    def run(
        self, inputs: Sequence[Array], results: dict[str, Array], times: list[float] | None = None
    ) -> bool:
        """Adds the results that are missing. Returns whether every index was in range."""
        for position, array in enumerate(inputs):
            self._sources[position] = address_of(array)
        for position, name, own in self._outputs:
            if name in results:
                address = address_of(results[name])
            else:
                results[name], address = own.new()
            self._destinations[position] = address
        if times is None:
            return self.library.run(*self._places)
        times += self.library.profile(*self._places, self._calls)
        return True

    def seed(self, seed: int) -> None:
        """A module with random operators is never static."""


class FreeCaller:
    """As `StaticCaller`, for a module with free sizes."""

    def __init__(
        self, own: SizedCaller, signature: Signature, most_bytes: int, remembers: bool = True
    ) -> None:
        """It may remember the outputs' shapes only if the inputs' decide them."""
        self._own, self._most_bytes, self._remembers = own, most_bytes, remembers
        self._outputs = [(tensor.name, np.dtype(tensor.dtype)) for tensor in signature.outputs]
        self._layouts: dict[object, Mapping[str, tuple[tuple[int, ...], int]]] = {}
        self.seed = self._own.seed

    def run(
        self, inputs: Sequence[Array], results: dict[str, Array], times: list[float] | None = None
    ) -> bool:
        layouts = self._layouts.get(shapes := tuple([array.shape for array in inputs]))
        if layouts is None or not self._remembers:
            if len(self._layouts) >= _SHAPES_REMEMBERED:
                self._layouts.clear()
            layouts = self._layouts[shapes] = self._known_layouts(inputs)
        outputs: list[Array | None] = []
        for name, dtype in self._outputs:
            if name not in results and (layout := layouts.get(name)):
                results[name] = aligned_empty(layout[0], dtype, layout[1])[0]
            outputs.append(results.get(name))
        if (made := self._own.run(inputs, outputs, times)) is None:
            return False
        for (name, _), array in zip(self._outputs, made, strict=True):
            results[name] = array
        return True

    def _known_layouts(self, inputs: Sequence[Array]) -> dict[str, tuple[tuple[int, ...], int]]:
        """The shape and the bytes of each output that does not depend on data."""
        pairs = zip(self._outputs, self._own.output_shapes(inputs), strict=True)
        layouts = {n: (s, math.prod(s) * dtype.itemsize) for (n, dtype), s in pairs if -1 not in s}
        if (needed := sum(size for _, size in layouts.values())) > self._most_bytes:
            raise InputError(
                f"these sizes need {needed >> 20} MiB of memory for the outputs alone, "
                f"and the limit is {self._most_bytes >> 20} MiB"
            )
        return layouts
