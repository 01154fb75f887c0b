"""A module whose sizes are fixed. Its tensors are copied to and from the instance's memory."""

import itertools
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from tuner.base.abi import Status, TensorInfo
from tuner.base.addresses import address_of
from tuner.base.errors import InputError, TunerError
from tuner.targets.kind import Addresses, Array, Loaded, Tensors
from tuner.targets.memory import Pointer
from tuner.targets.wasm.description import read_description
from tuner.targets.wasm.runtime.engines import instantiate, timing_engine


class Created:
    """What both C interfaces start with."""

    def __init__(
        self, binary: bytes, prefix: str, weights: Path | None, threads: int, engine: str
    ) -> None:
        self.instance, self._prefix = instantiate(engine, binary, weights), prefix
        self.lock = threading.Lock()
        """An instance takes one call at a time."""
        self.handle = self.made_by("create", 0, threads)
        self.instance.start_threads(threads)
        self.threads = threads

    def call(self, function: str, *arguments: int) -> Any:
        return self.instance.call(f"{self._prefix}_{function}", *arguments)

    def made_by(self, function: str, *arguments: int) -> int:
        """What a function stores through its last argument."""
        result = self.placed(np.zeros(1, np.uint32))
        check(self.call(function, *arguments, result))
        return int(self.taken(result, np.zeros(1, np.uint32))[0])

    def placed(self, array: Array) -> int:
        address = self.instance.allocate(array.nbytes)
        self.instance.write(Pointer(address), address_of(array), array.nbytes)
        return address

    def taken(self, address: int, into: Array) -> Array:
        """Reads what was placed, and frees it."""
        self.instance.read(Pointer(address), address_of(into), into.nbytes)
        self.instance.call("free", address)
        return into

    def profiled(self, calls: int, *arguments: int) -> tuple[int, list[float]]:
        """A run's status, and the milliseconds of each call of a kernel."""
        times = self.placed(ends := np.zeros(calls + 1))
        status = self.call("profile", *arguments, times)
        pairs = itertools.pairwise(self.taken(times, ends).tolist())
        return status, [(end - start) * 1e3 for start, end in pairs]

    def table(self, places: Iterable[Pointer]) -> int:
        """An array of pointers, with one to spare so that it is never empty."""
        return self.placed(np.array([*(p.memory + p.offset for p in places), 0], np.uint32))


class WasmLibrary(Created, Loaded):
    workspace_bytes = 0

    def __init__(self, binary: bytes, prefix: str, weights: Path | None, threads: int) -> None:
        super().__init__(binary, prefix, weights, threads, "wasmtime")
        description, allocate = read_description(binary), self.instance.allocate
        sides = (map(TensorInfo.from_json, description[side]) for side in ("inputs", "outputs"))
        self._inputs, self._outputs = (
            [(Pointer(allocate(tensor.bytes)), tensor.bytes) for tensor in side] for side in sides
        )
        tables = (self.table(place for place, _ in side) for side in (self._inputs, self._outputs))
        workspace = allocate(self.call("workspace_bytes", self.handle) % (1 << 32))
        self._arguments = self.handle, *tables, workspace

    def run(self, inputs: Addresses, outputs: Addresses, workspace: int) -> bool:
        with self.lock:
            self._send(inputs)
            check(status := self.call("run", *self._arguments))
            self._fetch(outputs)
        return not status

    def profile(
        self, inputs: Addresses, outputs: Addresses, workspace: int, calls: int
    ) -> list[float]:
        with self.lock:
            self._send(inputs)
            _, times = self.profiled(calls, *self._arguments)
            self._fetch(outputs)
        return times

    def _send(self, inputs: Addresses) -> None:
        for (place, size), address in zip(self._inputs, inputs, strict=True):
            self.instance.write(place, address, size)

    def _fetch(self, outputs: Addresses) -> None:
        for (place, size), address in zip(self._outputs, outputs, strict=True):
            self.instance.read(place, address, size)


class BoundWasm(Created):
    def __init__(
        self, binary: bytes, prefix: str, weights: Path, threads: int, tensors: Tensors
    ) -> None:
        super().__init__(binary, prefix, weights, threads, timing_engine())
        sides = tensors.inputs, tensors.outputs
        tables = (self.table([own.mirrored(self.instance) for own in side]) for side in sides)
        size = self.call("workspace_bytes", self.handle) % (1 << 32)
        workspace = tensors.new_workspace(size).mirrored(self.instance)
        self._arguments = self.handle, *tables, workspace.memory + workspace.offset

    def time(self, repeats: int) -> float:
        return float(self.instance.call("time", *self._arguments, repeats))

    def profile(self, calls: int) -> list[float]:
        return self.profiled(calls, *self._arguments)[1]


def check(code: int) -> None:
    if (status := Status(code)) not in (Status.OK, Status.BAD_INDEX):
        raise (TunerError if status == Status.NO_MEMORY else InputError)(status.meaning)
