"""Arithmetic on vectors of int32."""

from tuner.codegen.c_helpers import CType
from tuner.targets.cpu.architectures import Architecture

# Unsigned, because signed overflow is undefined in C.
_WRAPPING = {
    "add": "return ($T)(($U)a + ($U)b);",
    "sub": "return ($T)(($U)a - ($U)b);",
    "mul": "return ($T)(($U)a * ($U)b);",
    "neg": "return ($T)-($U)a;",
    "abs": "return tt_above_$T(a, tt_neg_$T(a));",
}
_EXTREMES = {"above": "max", "max": "max", "below": "min", "min": "min"}


def integer_math(kind: str, ctype: CType, arch: Architecture) -> str | None:
    if (extreme := _EXTREMES.get(kind)) and 16 <= ctype.bytes <= arch.vector_bytes:
        if "avx2" in arch.features:
            return f'__asm__("vp{extreme}sd %2, %1, %0" : "=v"(a) : "v"(a), "v"(b));\nreturn a;'
        if arch.machine == "aarch64":
            return f'__asm__("s{extreme} %0.4s, %0.4s, %1.4s" : "+w"(a) : "w"(b));\nreturn a;'
    if kind == "add_halves" and "avx2" in arch.features and 16 <= ctype.bytes <= arch.vector_bytes:
        return '__asm__("vpaddw %2, %1, %0" : "=v"(a) : "v"(a), "v"(b));\nreturn a;'
    return _WRAPPING.get(kind)
