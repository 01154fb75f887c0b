"""The shared library of a module with free sizes."""

import ctypes
import itertools
import math
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tuner.base.abi import MAX_RANK, Status
from tuner.base.addresses import address_of, aligned_empty
from tuner.base.errors import InputError, TunerError
from tuner.targets.cpu.runtime.library import Created, Signatures
from tuner.targets.kind import Array, Signature

_POINTER = ctypes.c_void_p
_WORDS = 1 + MAX_RANK
"""Of a `PREFIX_tensor`."""
_FUNCTIONS: Signatures = {
    "workspace_create": (ctypes.c_int, [_POINTER, ctypes.c_size_t, _POINTER]),
    "workspace_destroy": (None, [_POINTER]),
    "output_shapes": (ctypes.c_int, [_POINTER] * 3),
    "profile": (ctypes.c_int, [_POINTER] * 4),
    "error": (ctypes.c_char_p, [_POINTER]),
    "seed": (None, [_POINTER, ctypes.c_uint64]),
}
_STREAM_FUNCTIONS: Signatures = {
    "stream_create": _FUNCTIONS["workspace_create"],
    "stream_destroy": _FUNCTIONS["workspace_destroy"],
    "stream_output_shapes": _FUNCTIONS["output_shapes"],
    "stream_run": (ctypes.c_int, [_POINTER] * 3),
    "stream_error": _FUNCTIONS["error"],
    "stream_seed": _FUNCTIONS["seed"],
    "stream_reset": (None, [_POINTER]),
}


class SizedLibrary(Created):
    def __init__(self, binary: bytes, prefix: str, weights: Path | None, threads: int) -> None:
        super().__init__(binary, prefix, weights, threads, _FUNCTIONS)

    def new_caller(self, signature: Signature, most_bytes: int) -> "_Caller":
        return _Caller(self, self.functions, signature, most_bytes)

    def new_stream(self, signature: Signature, most_bytes: int) -> "_StreamCaller":
        return _StreamCaller(self, signature, most_bytes)


class _Caller:
    def __init__(
        self, library: SizedLibrary, functions: Sequence[Any], signature: Signature, most_bytes: int
    ) -> None:
        create, destroy, self._shapes, self._run, self._error, self._seed = functions
        if create(library.handle, most_bytes, ctypes.byref(workspace := _POINTER())):
            raise TunerError(Status.NO_MEMORY.meaning)
        self._workspace, self._calls = workspace.value, signature.calls
        self._results = [(len(t.shape), np.dtype(t.dtype)) for t in signature.outputs]
        self._inputs, self._outputs = (
            (ctypes.c_int64 * (_WORDS * len(side)))() for side in signature[:2]
        )
        # The finalizer holds the library, which must outlive the workspace.
        weakref.finalize(self, lambda _: destroy(workspace), library).atexit = False

    def output_shapes(self, inputs: Sequence[Array]) -> list[tuple[int, ...]]:
        _describe(self._inputs, inputs)
        self._check(self._shapes(self._workspace, self._inputs, self._outputs))
        return [self._shape(number) for number in range(len(self._results))]

    def run(
        self, inputs: Sequence[Array], outputs: Sequence[Array | None], times: list[float] | None
    ) -> list[Array] | None:
        _describe(self._inputs, inputs)
        _describe(self._outputs, outputs)
        ends = None if times is None else (ctypes.c_double * (self._calls + 1))()
        if status := self._run(self._workspace, self._inputs, self._outputs, ends):
            if status == Status.BAD_INDEX:
                return None
            self._check(status)
        if times is not None and ends:
            times += ((end - start) * 1e3 for start, end in itertools.pairwise(ends))
        return [self._copied(n) if given is None else given for n, given in enumerate(outputs)]

    def seed(self, seed: int) -> None:
        self._seed(self._workspace, seed)

    def error(self) -> str:
        return str(self._error(self._workspace).decode(errors="replace"))

    def _shape(self, output: int) -> tuple[int, ...]:
        first = output * _WORDS + 1
        return tuple(self._outputs[first : first + self._results[output][0]])

    def _copied(self, output: int) -> Array:
        """Out of the workspace."""
        shape, dtype = self._shape(output), self._results[output][1]
        array, address = aligned_empty(shape, dtype, size := math.prod(shape) * dtype.itemsize)
        ctypes.memmove(address, self._outputs[output * _WORDS], size)
        return array

    def _check(self, status: int) -> None:
        if status:
            raise InputError(self.error())


class _StreamCaller(_Caller):
    """A stream stands where the workspace would. Its runs are not profiled."""

    def __init__(self, library: SizedLibrary, signature: Signature, most_bytes: int) -> None:
        *functions, self._reset = library.more_functions(_STREAM_FUNCTIONS)
        super().__init__(library, functions, signature, most_bytes)
        run = self._run
        self._run = lambda stream, inputs, outputs, _: run(stream, inputs, outputs)

    def reset(self) -> None:
        self._reset(self._workspace)


def _describe(tensors: "ctypes.Array[ctypes.c_int64]", arrays: Sequence[Array | None]) -> None:
    for number, array in enumerate(arrays):
        fields: list[Any] = [0] if array is None else [address_of(array), *array.shape]
        tensors[number * _WORDS : number * _WORDS + len(fields)] = fields
