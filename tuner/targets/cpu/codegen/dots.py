"""Dot products of the words in vectors: by an intrinsic, or else in plain C."""

from tuner.codegen.c_helpers import CType
from tuner.ir.value import Op
from tuner.targets.cpu.architectures import Architecture

_LEAST_BYTES = 16
_LOW_HALF = "(($T)(($U){0} << 16) >> 16)"


def intrinsic_text(op: str, ctype: CType, arch: Architecture) -> str | None:
    own = arch.intrinsic(op)
    return own.text if own and _LEAST_BYTES <= ctype.bytes <= arch.vector_bytes else None


def dot_product(op: str, ctype: CType, arch: Architecture) -> str:
    """Adds those of `a` and `b` to `sum`."""
    own, portable = arch.intrinsic(op), _portable(op, ctype)
    if not (own and (text := intrinsic_text(op, ctype, arch))):
        return portable
    return f"#ifdef {own.macro}\n{text}\n#else\n{portable}\n#endif" if own.macro else text


def _portable(op: str, ctype: CType) -> str:
    if op == Op.DOT_BF16:
        high, low = "($T)(($U){} & 0xffff0000u)", "($T)(($U){} << 16)"
        products = (f"{half.format('a')} * {half.format('b')}" for half in (high, low))
        return f"return sum + {' + '.join(products)};"
    if op == Op.DOT_I16:
        low = f"{_LOW_HALF.format('a')} * {_LOW_HALF.format('b')}"
        return f"return tt_add_$T(tt_add_$T(sum, {low}), (a >> 16) * (b >> 16));"
    signed, unsigned = f"i16x{2 * ctype.lanes}", f"u16x{2 * ctype.lanes}"
    first = signed if op == Op.DOT_I8 else unsigned
    even = f"({first})(({unsigned})a << 8) >> 8", f"({signed})(({unsigned})b << 8) >> 8"
    odd = f"({first})a >> 8", f"({signed})b >> 8"
    steps = (f"sum = tt_dot_i16_$T(sum, ($T)({a}), ($T)({b}));" for a, b in (even, odd))
    return "\n".join([*steps, "return sum;"])
