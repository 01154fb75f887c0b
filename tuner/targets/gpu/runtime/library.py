"""A bundle, loaded: its code and its weights are on the device, and stay there."""

import ctypes
import math
import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, TypeVar

from tuner.base.abi import WEIGHTS_FORMAT, Status, weights_header, weights_padding
from tuner.base.errors import InputError
from tuner.targets.gpu.bundle import (
    DROPPED,
    KEPT,
    SIZE_BYTES,
    SIZES,
    WORKSPACE,
    Launch,
    LaunchPlan,
    input_memory,
    output_memory,
)
from tuner.targets.gpu.runtime.driver import BoundLaunch, Driver, LazyDriver
from tuner.targets.kind import Addresses, Loaded, Tensors
from tuner.targets.memory import Pointer

_CHUNK_BYTES = 16 << 20
_LEAST_OWN_SHARE = 0.01
"""Delays vary, and no kernel takes no time."""
_SHORT_RUN_S = 1e-4
_SHORT_RUNS_TOGETHER = 16
"""Handed over one by one, they would wait for the host."""
_T = TypeVar("_T")


def _by_memory(inputs: Iterable[_T], outputs: Iterable[_T], workspace: _T) -> dict[str, _T]:
    memories = {input_memory(number): own for number, own in enumerate(inputs)}
    memories |= {output_memory(number): own for number, own in enumerate(outputs)}
    return memories | {WORKSPACE: workspace}


class LoadedBundle:
    def __init__(
        self, plan: LaunchPlan, codes: Mapping[int, bytes], weights: Path | None, driver: Driver
    ) -> None:
        self.plan, self.driver = plan, driver
        self._codes = {number: driver.load(code) for number, code in codes.items()}
        self._kept = {KEPT: Pointer(driver.allocate(plan.memories[KEPT]))}
        self._bad_index = Pointer(driver.allocate(ctypes.sizeof(ctypes.c_int32)))
        dropped = {DROPPED: Pointer(driver.allocate(plan.memories[DROPPED]))}
        if plan.sizes:
            self._kept[SIZES] = self.on_device(plan.sizes)
        if plan.weights:
            self._read_weights(weights, self._kept | dropped)
        if plan.preparing:
            driver.play(self.record(plan.preparing, dropped), 1)
        self.take_bad_index()

    def on_device(self, sizes: Sequence[int]) -> Pointer:
        values, size = (ctypes.c_int64 * len(sizes))(*sizes), len(sizes) * SIZE_BYTES
        place = Pointer(self.driver.allocate(size))
        if size:
            self.driver.write(place, ctypes.addressof(values), size)
        return place

    def bound_to(self, tensors: Tensors) -> "BoundBundle":
        workspace = tensors.new_workspace(self.plan.memories[WORKSPACE])
        memories = _by_memory(tensors.inputs, tensors.outputs, workspace)
        mirrors = {name: own.mirrored(self.driver) for name, own in memories.items()}
        bound = BoundBundle(self, mirrors, self.plan.running)
        # A driver may finish compiling a kernel only when it is first launched.
        bound.time(1)
        return bound

    def record(self, launches: Iterable[Launch], memories: Mapping[str, Pointer]) -> Any:
        """`memories` are those that the launches use, but for the constants."""
        places = {**memories, **self._kept}

        def bound(launch: Launch) -> BoundLaunch:
            tensors = (places[memory].plus(offset) for memory, offset in launch.arguments)
            grid, code = (launch.blocks, launch.threads), self._codes[launch.code]
            return BoundLaunch(code, launch.function, *grid, (*tensors, self._bad_index))

        return self.driver.record(list(map(bound, launches)))

    def take_bad_index(self) -> bool:
        """Whether a launch has met an index out of range since this was last asked."""
        flag, zero = ctypes.c_int32(), ctypes.c_int32()
        self.driver.read(self._bad_index, ctypes.addressof(flag), ctypes.sizeof(flag))
        if flag.value:
            self.driver.write(self._bad_index, ctypes.addressof(zero), ctypes.sizeof(zero))
        return bool(flag.value)

    def _read_weights(self, path: Path | None, places: Mapping[str, Pointer]) -> None:
        if path is None or not path.exists():
            raise InputError(Status.BAD_WEIGHTS.meaning)
        chunk = bytearray(min(path.stat().st_size, _CHUNK_BYTES))
        with path.open("rb") as file:
            version = self._version_of(file)
            address = ctypes.addressof(ctypes.c_char.from_buffer(chunk))
            for (memory, offset), size in self.plan.weights:
                for start in range(0, size, len(chunk)):
                    count = file.readinto(memoryview(chunk)[: size - start])
                    self.driver.write(places[memory].plus(offset + start), address, count)
                file.read(len(weights_padding(size, version)))

    def _version_of(self, file: IO[bytes]) -> int:
        """Reads the header. Unlike a library, a bundle does not bring a reader of its own age."""
        for version in range(WEIGHTS_FORMAT, 0, -1):
            header = weights_header(self.plan.fingerprint, version)
            body = sum(size + len(weights_padding(size, version)) for _, size in self.plan.weights)
            file.seek(0)
            is_whole = os.fstat(file.fileno()).st_size == len(header) + body
            if is_whole and file.read(len(header)) == header:
                return version
        raise InputError(Status.BAD_WEIGHTS.meaning)


class BoundBundle:
    """With the memory for a run: its inputs, outputs and workspace."""

    def __init__(
        self, bundle: LoadedBundle, memories: Mapping[str, Pointer], launches: Sequence[Launch]
    ) -> None:
        self._bundle, self._memories, self._launches = bundle, memories, tuple(launches)
        self._recordings: dict[tuple[Launch, ...], Any] = {}
        self._runs: dict[int, Any] = {}
        self._quickest_s = math.inf

    def time(self, repeats: int) -> float:
        seconds = self.play(repeats, _SHORT_RUNS_TOGETHER if self._quickest_s < _SHORT_RUN_S else 1)
        self._quickest_s = min(self._quickest_s, seconds)
        return seconds

    def play(self, repeats: int = 1, together: int = 1) -> float:
        """The seconds of one run. So many runs `together` are handed to the device at once."""
        if not self._launches:
            return 0
        if together not in self._runs:
            launches = self._launches * together
            self._runs[together] = self._bundle.record(launches, self._memories)
        plays = -(-repeats // together)
        return self._bundle.driver.play(self._runs[together], plays) / (plays * together)

    def profile(self, calls: int) -> list[float]:
        """The milliseconds of each call of a kernel, which add up to one run of them all.

        Only a call that runs on its own can be timed, and then the host's delay is timed with it.
        """
        whole_ms, times = self.play() * 1e3, []
        for call in range(calls):
            own = [launch for launch in self._launches if launch.call == call]
            times.append(self._play_apart(tuple(own)) * 1e3 if own else 0)
        return _without_delays(times, whole_ms)

    def _play_apart(self, launches: tuple[Launch, ...]) -> float:
        if launches not in self._recordings:
            self._recordings[launches] = self._bundle.record(launches, self._memories)
        return self._bundle.driver.play(self._recordings[launches], 1)


def _without_delays(times: list[float], whole: float) -> list[float]:
    """Takes an equal delay off each launch, and scales what is left to the whole's time."""
    if not (launched := sum(map(bool, times))):
        return times
    delay = max(sum(times) - whole, 0) / launched
    own = [max(time - delay, time * _LEAST_OWN_SHARE) for time in times]
    scale = whole / sum(own)
    return [time * scale for time in own]


class GpuLibrary(Loaded):
    """Only the caller's arrays are copied."""

    threads = 1
    workspace_bytes = 0
    """Of the host's memory."""

    def __init__(self, bundle: LoadedBundle, driver: LazyDriver) -> None:
        self._bundle, self._driver, self._lock = bundle, driver, threading.RLock()
        plan, allocate = bundle.plan, bundle.driver.allocate
        self._inputs = [Pointer(allocate(size)) for size in plan.inputs]
        self._outputs = [Pointer(allocate(size)) for size in plan.outputs]
        workspace = Pointer(allocate(plan.memories[WORKSPACE]))
        memories = _by_memory(self._inputs, self._outputs, workspace)
        self.bound = BoundBundle(bundle, memories, plan.running)

    def run(self, inputs: Addresses, outputs: Addresses, workspace: int) -> bool:
        plan, driver = self._bundle.plan, self._driver.started()
        with self._lock:
            for place, size, address in zip(self._inputs, plan.inputs, inputs, strict=True):
                if size:
                    driver.write(place, address, size)
            self.bound.play()
            for place, size, address in zip(self._outputs, plan.outputs, outputs, strict=True):
                if size:
                    driver.read(place, address, size)
            return not self._bundle.take_bad_index()

    def profile(
        self, inputs: Addresses, outputs: Addresses, workspace: int, calls: int
    ) -> list[float]:
        with self._lock:
            self.run(inputs, outputs, workspace)
            times = self.bound.profile(calls)
            self._bundle.take_bad_index()
            return times
