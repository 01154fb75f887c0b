"""A module with free sizes. Its outputs lie in its workspace, and are copied from there."""

import math
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from tuner.base.abi import MAX_RANK, Status, TensorSpec
from tuner.base.addresses import address_of, aligned_empty
from tuner.base.errors import InputError
from tuner.targets.kind import Array, Signature
from tuner.targets.memory import Pointer
from tuner.targets.wasm.runtime.library import Created

_MOST_BYTES = (1 << 32) - 1
_ERROR_BYTES = 1024
_TENSOR = np.dtype([("data", np.uint32), ("shape", np.int64, MAX_RANK)], align=True)
"""A `PREFIX_tensor`."""
_Tensor = tuple[int, tuple[int, ...]]
"""Its address and its shape."""


class SizedWasmLibrary(Created):
    def __init__(self, binary: bytes, prefix: str, weights: Path | None, threads: int) -> None:
        super().__init__(binary, prefix, weights, threads, "wasmtime")
        self.abandoned: list[tuple[str, int]] = []
        """Callers' memory, to be freed under the lock: a collection may interrupt a call."""

    def new_caller(self, signature: Signature, most_bytes: int) -> "_Caller":
        return _Caller(self, signature, most_bytes, "workspace_", "")

    def new_stream(self, signature: Signature, most_bytes: int) -> "_Caller":
        return _Caller(self, signature, most_bytes, "stream_", "stream_")

    @contextmanager
    def turn(self) -> Iterator[None]:
        with self.lock:
            while self.abandoned:
                self.call(*self.abandoned.pop())
            yield


class _Caller:
    """A workspace or a stream, whose functions differ only in how their names start."""

    def __init__(
        self,
        library: SizedWasmLibrary,
        signature: Signature,
        most_bytes: int,
        owner: str,
        user: str,
    ) -> None:
        self._library, self._signature, self._user = library, signature, user
        with library.turn():
            limit = min(most_bytes, _MOST_BYTES)
            self._own = library.made_by(f"{owner}create", library.handle, limit)
        weakref.finalize(self, library.abandoned.append, (f"{owner}destroy", self._own))

    def output_shapes(self, inputs: Sequence[Array]) -> list[tuple[int, ...]]:
        with self._library.turn():
            status, results = self._invoke("output_shapes", [(0, x.shape) for x in inputs])
            self._check(status)
        return [shape for _, shape in results]

    def run(
        self, inputs: Sequence[Array], outputs: Sequence[Array | None], times: list[float] | None
    ) -> list[Array] | None:
        library, given = self._library, list[_Tensor]()
        with library.turn():
            try:
                given += ((library.placed(array), array.shape) for array in inputs)
                # The module checks the outputs that it is given, before a stream moves on.
                for own in outputs:
                    room = 0 if own is None else library.instance.allocate(own.nbytes)
                    given.append((room, () if own is None else own.shape))
                status, results = self._invoke("run", given, times)
                if status == Status.BAD_INDEX:
                    return None
                self._check(status)
                return list(map(self._copied, self._signature.outputs, results, outputs))
            finally:
                for address, _ in given:
                    library.instance.call("free", address)

    def seed(self, seed: int) -> None:
        with self._library.turn():
            self._library.call(f"{self._user}seed", self._own, seed)

    def reset(self) -> None:
        with self._library.turn():
            self._library.call("stream_reset", self._own)

    def error(self) -> str:
        with self._library.turn():
            return self._error()

    def _invoke(
        self, function: str, given: Sequence[_Tensor], times: list[float] | None = None
    ) -> tuple[int, list[_Tensor]]:
        """Takes the inputs and any outputs. Returns the status, and the outputs."""
        library, (inputs, outputs, calls) = self._library, self._signature
        tensors = np.zeros(len(inputs) + len(outputs), _TENSOR)
        for tensor, (address, shape) in zip(tensors, given, strict=False):
            tensor["data"], tensor["shape"][: len(shape)] = address, shape
        table = library.placed(tensors)
        arguments = self._own, table, table + len(inputs) * _TENSOR.itemsize
        if times is None:
            status = library.call(self._user + function, *arguments)
        else:
            status, measured = library.profiled(calls, *arguments)
            times += measured
        results = zip(library.taken(table, tensors)[len(inputs) :].tolist(), outputs, strict=True)
        return status, [(at, tuple(map(int, own[: len(s.shape)]))) for (at, own), s in results]

    def _copied(self, spec: TensorSpec, tensor: _Tensor, into: Array | None) -> Array:
        (address, shape), dtype = tensor, np.dtype(spec.dtype)
        if into is None:
            into = aligned_empty(shape, dtype, math.prod(shape) * dtype.itemsize)[0]
        self._library.instance.read(Pointer(address), address_of(into), into.nbytes)
        return into

    def _error(self) -> str:
        text = np.zeros(_ERROR_BYTES, np.uint8)
        address = self._library.call(f"{self._user}error", self._own) % (1 << 32)
        self._library.instance.read(Pointer(address), address_of(text), text.size)
        return text.tobytes().partition(b"\0")[0].decode(errors="replace")

    def _check(self, status: int) -> None:
        if status:
            raise InputError(self._error())
