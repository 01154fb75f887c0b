"""Instances in this process, under Wasmtime."""

import ctypes
import os
import secrets
import threading
import time
import weakref
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import IO, Any

import wasmtime
from wasmtime import _ffi

from tuner.base.errors import TunerError
from tuner.targets.memory import Pointer
from tuner.targets.wasm.description import read_description
from tuner.targets.wasm.runtime.engines import Instance

_HELPER_STACK_BYTES = 1 << 20


@cache
def _engine(process: int) -> wasmtime.Engine:
    config = wasmtime.Config()
    config.wasm_threads = config.shared_memory = True
    # Its pool of compiling threads would be missing in a forked child, which would then hang.
    config.parallel_compilation = False
    return wasmtime.Engine(config)


class _SharedMemory(wasmtime.SharedMemory):
    def _as_extern(self) -> Any:
        """The package's own takes the pointer's address, so no shared memory can be imported."""
        own = _ffi.wasmtime_extern_union(sharedmemory=self.ptr())
        return _ffi.wasmtime_extern_t(_ffi.WASMTIME_EXTERN_SHAREDMEMORY, own)


class _Thread:
    """One thread's view of the code and the memory."""

    def __init__(
        self,
        code: wasmtime.Module,
        memory: wasmtime.SharedMemory,
        read: Callable[[int, int], int] = lambda into, count: 0,
    ) -> None:
        self.store = store = wasmtime.Store(_engine(os.getpid()))
        given: dict[str | None, Any] = {
            "seconds": time.perf_counter,
            "random": partial(secrets.randbits, 32),
            "read": read,
        }
        imports: list[Any] = [
            wasmtime.Func(store, own.type, given[own.name])
            if isinstance(own.type, wasmtime.FuncType)
            else memory
            for own in code.imports
        ]
        self.exports: Any = wasmtime.Instance(store, code, imports).exports(store)

    def call(self, function: str, *arguments: int) -> Any:
        try:
            return self.exports[function](self.store, *arguments)
        except (wasmtime.Trap, wasmtime.WasmtimeError) as error:
            raise TunerError(f"Wasmtime says: {error}") from None


class WasmtimeInstance(Instance):
    def __init__(self, binary: bytes, weights: Path | None) -> None:
        engine, pages = _engine(os.getpid()), wasmtime.Limits(*read_description(binary)["pages"])
        try:
            self._code = wasmtime.Module(engine, binary)
            self._memory = _SharedMemory(engine, wasmtime.MemoryType(pages, shared=True))
        except wasmtime.WasmtimeError as error:
            raise TunerError(f"the module's .wasm file cannot be loaded: {error}") from None
        # A shared memory never moves.
        self._base = ctypes.addressof(self._memory.data_ptr().contents)
        file = weights.open("rb") if weights else None
        if file:
            weakref.finalize(self, file.close)
        self._own = _Thread(self._code, self._memory, partial(_read, file, self._base))
        self._own.call("_initialize")

    def call(self, function: str, *arguments: int) -> Any:
        return self._own.call(function, *arguments)

    def start_threads(self, threads: int) -> int:
        if threads == 1 or "help" not in self._own.exports:
            return 1
        for seat in range(1, threads):
            helper, stack = _Thread(self._code, self._memory), self.allocate(_HELPER_STACK_BYTES)
            helper.exports["__stack_pointer"].set_value(helper.store, stack + _HELPER_STACK_BYTES)
            threading.Thread(target=helper.call, args=("help", seat), daemon=True).start()
        weakref.finalize(self, self._own.call, "dismiss").atexit = False
        return threads

    def write(self, target: Pointer, host_address: int, size: int) -> None:
        ctypes.memmove(self._address(target, size), host_address, size)

    def read(self, source: Pointer, host_address: int, size: int) -> None:
        ctypes.memmove(host_address, self._address(source, size), size)

    def _address(self, place: Pointer, size: int) -> int:
        if (start := int(place.memory) + place.offset) + size > self._memory.data_len():
            raise TunerError("the module gave an address outside its memory")
        return self._base + start


def _read(file: IO[bytes] | None, base: int, into: int, count: int) -> int:
    room = (ctypes.c_char * count).from_address(base + into % (1 << 32))
    return int(file is not None and file.readinto(room) == count)  # type: ignore[attr-defined]
