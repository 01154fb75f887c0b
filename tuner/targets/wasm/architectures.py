"""WebAssembly with 128-bit SIMD, as a processor that the rules can plan for."""

from dataclasses import dataclass, replace
from importlib.util import find_spec

from tuner.base.dtypes import DType
from tuner.targets.cpu.architectures import Architecture, Spelling
from tuner.targets.cpu.intrinsics import Intrinsic


@dataclass(frozen=True)
class WasmArchitecture(Architecture):
    @property
    def build_queue(self) -> str:
        return self.kind

    def missing_features(self) -> list[str]:
        return [] if find_spec("wasmtime") else ["the `wasm` extra"]


_DOT_I16 = Intrinsic(
    name="i32x4.dot_i16x8_s",
    computes="dot_i16",
    slots=2,
    text="return tt_add_$T(sum, __builtin_wasm_dot_s_i32x4_i16x8((i16x8)a, (i16x8)b));",
)
_BYTES_AS_PAIRS = replace(_DOT_I16, computes="dot_u8_i8", slots=4, splitting=2.5, text=None)
# Adding 1.5 * 2^23 leaves a whole number in the low bits. A conversion saturates, which takes
# engines several instructions.
_SCALE = """\
$I n = ($I)(b + 12582912.0f) - 0x4b400000, part = n >> 1;
return a * ($T)((part + 127) << 23) * ($T)((n - part + 127) << 23);"""
_FLOATS = {
    # The plain `min` and `max` of WebAssembly cost ten instructions on x86, and these one.
    "above": "return __builtin_wasm_pmax_f32x4(b, a);",
    "below": "return __builtin_wasm_pmin_f32x4(b, a);",
    "sqrt": "return __builtin_wasm_sqrt_f32x4(a);",
    "rint": "return __builtin_wasm_nearest_f32x4(a);",
    "floor": "return __builtin_wasm_floor_f32x4(a);",
    "ceil": "return __builtin_wasm_ceil_f32x4(a);",
    "scale": _SCALE,
}

SIMD128 = WasmArchitecture(
    name="simd128",
    machine="wasm32",
    vector_bytes=16,
    # Those of x86, where engines have fewest, less the one that they keep for themselves.
    vector_registers=15,
    fused_multiply_add=False,
    features=frozenset({"simd128"}),
    compiler_flags=(
        "-mcpu=mvp+simd128+atomics+bulk_memory+mutable_globals+nontrapping_fptoint+sign_ext",
    ),
    intrinsics=(_DOT_I16, _BYTES_AS_PAIRS),
    kind="wasm",
    # As V8 does. One register too many costs a tile half its speed.
    loads_first=True,
    spellings=tuple(Spelling(name, DType.FLOAT32, text) for name, text in _FLOATS.items()),
)
