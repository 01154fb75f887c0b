"""WebAssembly as a kind of target. Its device is an engine on this machine's processor."""

from tuner.system import host
from tuner.targets.kind import Ability, FoundDevice, Kind
from tuner.targets.wasm.architectures import SIMD128
from tuner.targets.wasm.runtime.engines import timing_engine
from tuner.targets.wasm.runtime.library import BoundWasm, WasmLibrary
from tuner.targets.wasm.runtime.sized_library import SizedWasmLibrary

_ENGINE_COMPILING_S = 60


def _device() -> FoundDevice:
    return FoundDevice(SIMD128, host.model_name(f"{timing_engine()} {host.cpu_model()}"))


WASM = Kind(
    name="wasm",
    architectures={SIMD128.name: SIMD128},
    device=_device,
    load=WasmLibrary,
    load_sized=SizedWasmLibrary,
    bind=BoundWasm,
    backend="tuner.targets.wasm.backend:wasm_backend",
    library_file="{}.wasm",
    source_suffixes=(".mjs", ".d.mts"),
    needs=("a browser, Node 20 or later, or Tensor Tuner with its `wasm` extra",),
    abilities=frozenset(Ability),
    uses_host_threads=True,
    longest_load_s=_ENGINE_COMPILING_S,
)
