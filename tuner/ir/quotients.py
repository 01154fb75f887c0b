"""How index notation spells `//` of integers. Tasks' keys depend on it."""

from tuner.ir.value import Const, Op, Value, call


def floor_quotient(a: Value, b: Value) -> Value:
    """Integers' own division rounds toward zero."""
    toward_zero = call(Op.DIV, a, b)
    rest = call(Op.SUB, a, call(Op.MUL, toward_zero, b))
    is_exact = call(Op.EQ, rest, call(Op.MOD, a, b))
    is_kept = call(Op.OR, is_exact, call(Op.EQ, b, Const(0, b.dtype)))
    return call(Op.SUB, toward_zero, call(Op.SELECT, is_kept, Const(0, a.dtype), Const(1, a.dtype)))
