"""A module's shared library, loaded and created."""

import ctypes
import itertools
import os
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tuner.base.abi import Status
from tuner.base.addresses import pointer_array
from tuner.base.errors import InputError, TunerError
from tuner.targets.cpu.runtime import openmp
from tuner.targets.cpu.runtime.loader import map_library, unmap_library
from tuner.targets.kind import Addresses, Tensors

_POINTER = ctypes.c_void_p
Signatures = Mapping[str, tuple[Any, Sequence[Any]]]
"""By the functions' names without their prefix: the result's type, and the arguments'."""
_CREATING: Signatures = {
    "create": (ctypes.c_int, [ctypes.c_char_p, ctypes.c_int, _POINTER]),
    "destroy": (None, [_POINTER]),
}
_RUNNING: Signatures = {
    "workspace_bytes": (ctypes.c_size_t, [_POINTER]),
    "run": (ctypes.c_int, [_POINTER] * 4),
    "profile": (ctypes.c_int, [_POINTER] * 5),
}


class Created:
    """What both C interfaces start with."""

    def __init__(
        self, binary: bytes, prefix: str, weights: Path | None, threads: int, wanted: Signatures
    ) -> None:
        library, handle = map_library(binary), _POINTER()
        threads = openmp.usable_threads(library, threads)
        try:
            create, destroy, *self.functions = _functions(library, prefix, {**_CREATING, **wanted})
            _check(create(weights and os.fsencode(weights), threads, ctypes.byref(handle)))
        except TunerError:
            unmap_library(library)
            raise
        self.handle = handle.value
        self.threads = threads
        self._library, self._prefix = library, prefix
        openmp.watch(library, self)
        # Not at exit: a daemon thread may still be running the module.
        weakref.finalize(self, _release, library, destroy, handle).atexit = False

    def more_functions(self, wanted: Signatures) -> list[Any]:
        """Those that only some modules have."""
        return _functions(self._library, self._prefix, wanted)


class Library(Created):
    def __init__(self, binary: bytes, prefix: str, weights: Path | None, threads: int) -> None:
        super().__init__(binary, prefix, weights, threads, _RUNNING)
        workspace_bytes, self._run, self._profile = self.functions
        self.workspace_bytes: int = workspace_bytes(self.handle)

    def run(self, inputs: Addresses, outputs: Addresses, workspace: int) -> bool:
        if status := self._run(self.handle, inputs, outputs, workspace):
            _check(status)
        return not status

    def runner(self, inputs: Addresses, outputs: Addresses, workspace: int) -> Callable[[], int]:
        # Without declared types and with its arguments ready, ctypes takes half the time.
        bare = ctypes.cast(self._run, ctypes.CFUNCTYPE(ctypes.c_int))
        bare.argtypes = None  # type: ignore[assignment]
        handle, own = (_POINTER.from_param(address) for address in (self.handle, workspace))
        return partial(bare, handle, ctypes.byref(inputs), ctypes.byref(outputs), own)

    def profile(
        self, inputs: Addresses, outputs: Addresses, workspace: int, calls: int
    ) -> list[float]:
        times = (ctypes.c_double * (calls + 1))()
        _check(self._profile(self.handle, inputs, outputs, workspace, times))
        return [(end - start) * 1e3 for start, end in itertools.pairwise(times)]


class BoundLibrary:
    def __init__(
        self, binary: bytes, prefix: str, weights: Path, threads: int, tensors: Tensors
    ) -> None:
        library = Library(binary, prefix, weights, threads)
        sides = ([memory.address for memory in side] for side in (tensors.inputs, tensors.outputs))
        sources, destinations = map(pointer_array, sides)
        workspace = tensors.new_workspace(library.workspace_bytes)
        self._library, self._places = library, (sources, destinations, workspace.address)

    def time(self, repeats: int) -> float:
        run, (sources, destinations, workspace) = self._library.run, self._places
        start = time.perf_counter()
        for _ in range(repeats):
            run(sources, destinations, workspace)
        return (time.perf_counter() - start) / repeats

    def profile(self, calls: int) -> list[float]:
        return self._library.profile(*self._places, calls)


def _release(library: ctypes.CDLL, destroy: Any, handle: ctypes.c_void_p) -> None:
    destroy(handle)
    unmap_library(library)


def _functions(library: ctypes.CDLL, prefix: str, signatures: Signatures) -> list[Any]:
    functions = []
    for suffix, signature in signatures.items():
        if (function := getattr(library, f"{prefix}_{suffix}", None)) is None:
            raise InputError(f"the module's library has no function {prefix}_{suffix}")
        function.restype, function.argtypes = signature
        functions.append(function)
    return functions


def _check(code: int) -> None:
    if (status := Status(code)) not in (Status.OK, Status.BAD_INDEX):
        raise (TunerError if status == Status.NO_MEMORY else InputError)(status.meaning)
