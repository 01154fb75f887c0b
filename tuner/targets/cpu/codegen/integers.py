"""Arithmetic on vectors of int32, and dot products of the small integers packed in their lanes.

No instruction here reaches saturation, so every sum is exact modulo 2**32, as scalar code's is.
"""

from tuner.codegen.c_helpers import CType
from tuner.ir.value import Op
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
_ON_HALVES = {"add_halves": "vpaddw", "dot_halves": "vpmaddubsw"}
_LOW_HALF = "(($T)(($U){0} << 16) >> 16)"


def integer_math(kind: str, ctype: CType, arch: Architecture) -> str | None:
    if (extreme := _EXTREMES.get(kind)) and 16 <= ctype.bytes <= arch.vector_bytes:
        if "avx2" in arch.features:
            return f'__asm__("vp{extreme}sd %2, %1, %0" : "=v"(a) : "v"(a), "v"(b));\nreturn a;'
        if arch.machine == "aarch64":
            return f'__asm__("s{extreme} %0.4s, %0.4s, %1.4s" : "+w"(a) : "w"(b));\nreturn a;'
    if kind in _ON_HALVES and "avx2" in arch.features and 16 <= ctype.bytes <= arch.vector_bytes:
        return f'__asm__("{_ON_HALVES[kind]} %2, %1, %0" : "=v"(a) : "v"(a), "v"(b));\nreturn a;'
    return _WRAPPING.get(kind)


def dot_product(op: str, ctype: CType, arch: Architecture) -> str:
    """Adds those of `a` and `b` to `sum`.

    Each is one assembly statement: the compiler would otherwise regroup an unrolled tile's
    integer sums, and spill the products.
    """
    if 16 <= ctype.bytes <= arch.vector_bytes:
        assembly = _neon(op, arch) if arch.machine == "aarch64" else _x86(op, arch)
        if assembly:
            return f"{assembly}\nreturn sum;"
    if op == Op.DOT_I16:
        low = f"{_LOW_HALF.format('a')} * {_LOW_HALF.format('b')}"
        return f"return tt_add_$T(tt_add_$T(sum, {low}), (a >> 16) * (b >> 16));"
    signed, unsigned = f"i16x{2 * ctype.lanes}", f"u16x{2 * ctype.lanes}"
    first = unsigned if op == Op.DOT_U8_I8 else signed
    even = f"({first})(({unsigned})a << 8) >> 8", f"({signed})(({unsigned})b << 8) >> 8"
    odd = f"({first})a >> 8", f"({signed})b >> 8"
    steps = (f"sum = tt_dot_i16_$T(sum, ($T)({a}), ($T)({b}));" for a, b in (even, odd))
    return "\n".join([*steps, "return sum;"])


def _x86(op: str, arch: Architecture) -> str | None:
    if "avx512_vnni" in arch.features and op != Op.DOT_I8:
        instruction = "vpdpwssd" if op == Op.DOT_I16 else "vpdpbusd"
        return f'__asm__("{instruction} %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));'
    if op != Op.DOT_I16:
        return None
    if "avx2" in arch.features:
        steps = "vpmaddwd %3, %2, %1; vpaddd %1, %0, %0"
    else:
        steps = "movdqa %2, %1; pmaddwd %3, %1; paddd %1, %0"
    return f'$T products;\n__asm__("{steps}" : "+v"(sum), "=&v"(products) : "v"(a), "v"(b));'


def _neon(op: str, arch: Architecture) -> str | None:
    if op == Op.DOT_U8_I8:
        return None
    if op == Op.DOT_I8 and "asimddp" in arch.features:
        return '__asm__("sdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(a), "w"(b));'
    # Each lane's low half goes to the register's low half, where the widening multiplies read.
    sorted_halves = "".join(
        f"i16x8 {new} = TT_SHUFFLE(i16x8, (i16x8){old}, (i16x8){old}, 0, 2, 4, 6, 1, 3, 5, 7);\n"
        for new, old in ("xa", "yb")
    )
    if op == Op.DOT_I16:
        steps, results = "smlal %0.4s, %1.4h, %2.4h; smlal2 %0.4s, %1.8h, %2.8h", '"+&w"(sum)'
    else:
        steps = "smull %1.8h, %2.8b, %3.8b; sadalp %0.4s, %1.8h; "
        steps += "smull2 %1.8h, %2.16b, %3.16b; sadalp %0.4s, %1.8h"
        sorted_halves, results = f"{sorted_halves}i16x8 products;\n", '"+&w"(sum), "=&w"(products)'
    return f'{sorted_halves}__asm__("{steps}" : {results} : "w"(x), "w"(y));'
