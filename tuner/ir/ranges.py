"""Bounds on integer values that hold whatever the data is."""

from tuner.ir.value import Call, Const, Op, Value, cast, rewrite


def value_range(value: Value) -> tuple[int, int]:
    """Its least and its greatest value. The bounds may be loose, but are never wrong."""
    least, greatest = map(int, value.dtype.extremes)
    low, high = _unwrapped_range(value) or (least, greatest)
    return (low, high) if least <= low and high <= greatest else (least, greatest)


def _unwrapped_range(value: Value) -> tuple[int, int] | None:
    match value:
        case Const(number):
            return int(number), int(number)
        case Call(Op.CAST, (inner,)) if inner.dtype.is_integer:
            return value_range(inner)
        case Call(Op.MOD, (_, Const(by))) if by > 0:
            return 0, int(by) - 1
        case Call(Op.FLOOR_DIV, (inner, Const(by))) if by > 0:
            low, high = value_range(inner)
            return low // int(by), high // int(by)
        case Call(Op.SELECT, (_, *sides)):
            lows, highs = zip(*map(value_range, sides), strict=True)
            return min(lows), max(highs)
        case Call(op, (left, right)) if value.dtype.is_integer:
            return _of_two(op, *value_range(left), *value_range(right))
    return None


def _of_two(op: Op, a: int, b: int, c: int, d: int) -> tuple[int, int] | None:
    """Of operands from `a` to `b`, and from `c` to `d`."""
    match op:
        case Op.ADD:
            return a + c, b + d
        case Op.SUB:
            return a - d, b - c
        case Op.MUL:
            return min(ends := (a * c, a * d, b * c, b * d)), max(ends)
        case Op.BIT_AND if max(a, c) >= 0:
            return 0, min(high for low, high in ((a, b), (c, d)) if low >= 0)
        case Op.BIT_XOR if min(a, c) >= 0:
            return 0, (1 << max(b, d).bit_length()) - 1
    return None


def without_exact_casts(value: Value) -> Value:
    """Leaves out the narrow integer types that a number passes through unchanged."""

    def direct(node: Value) -> Value | None:
        match node:
            case Call(Op.CAST, (Call(Op.CAST, (inner,), narrow),), dtype) if (
                inner.dtype.is_integer
                and narrow.is_integer
                and narrow.is_narrow
                and all(map(narrow.holds, value_range(inner)))
            ):
                return without_exact_casts(cast(inner, dtype))
        return None

    return rewrite(value, direct)
