"""What an engine offers, and which one is used."""

import os
import shutil
from abc import ABC, abstractmethod
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tuner.base.errors import InputError
from tuner.targets.memory import Pointer

_INSTALL = 'in Tensor Tuner\'s folder, pip install ".[wasm]"'


class Instance(ABC):
    """A module's code with a memory of its own, which is also a `DeviceMemory`."""

    @abstractmethod
    def call(self, function: str, *arguments: int) -> Any:
        """Raises `TunerError` for a trap."""

    @abstractmethod
    def start_threads(self, threads: int) -> int:
        """Returns how many it then has, the caller's included."""

    @abstractmethod
    def write(self, target: Pointer, host_address: int, size: int) -> None: ...

    @abstractmethod
    def read(self, source: Pointer, host_address: int, size: int) -> None: ...

    def allocate(self, size: int) -> int:
        if not (address := size >> 32 == 0 and self.call("allocate", size)):
            raise InputError(f"{size >> 20:,} MiB more do not fit in WebAssembly's memory")
        return int(address) % (1 << 32)


def timing_engine() -> str:
    """Node if it is installed, since most browsers share its compiler."""
    has = {"node": shutil.which("node"), "wasmtime": find_spec("wasmtime")}
    if (asked := os.environ.get("TUNER_WASM_ENGINE")) and asked not in has:
        raise InputError(f"TUNER_WASM_ENGINE: give node or wasmtime, not {asked!r:.80}")
    for name in [asked] if asked else has:
        if has[name]:
            return name
    raise InputError(
        f"timing wasm needs {asked or 'Node, or wasmtime'}: install Node, or {_INSTALL}"
    )


def instantiate(engine: str, binary: bytes, weights: Path | None) -> Instance:
    """The module's `create` reads the weights."""
    if engine == "node":
        from tuner.targets.wasm.runtime.node_engine import NodeInstance

        return NodeInstance(binary, weights)
    if not find_spec("wasmtime"):
        raise InputError(f"running wasm from Python needs the `wasm` extra: {_INSTALL}")
    from tuner.targets.wasm.runtime.wasmtime_engine import WasmtimeInstance

    return WasmtimeInstance(binary, weights)
