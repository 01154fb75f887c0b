"""Narrow types are for storage: arithmetic and reductions run in the type's `wide` one.

A value of a narrow type is therefore a constant, a read, a cast, or a choice among such values.
"""

from dataclasses import replace

from tuner.base.dtypes import DType
from tuner.ir.program import Statement
from tuner.ir.value import Call, Const, Load, Op, Value, call, cast

MOST_BYTE_TERMS = (2**31 - 1) // 255**2
"""Up to which int32 holds any sum of products of bytes, whatever their zero points."""


def widened(value: Value) -> Value:
    """The same number in the type that it is computed in."""
    return converted(value, value.dtype.wide)


def converted(value: Value, dtype: DType) -> Value:
    """A cast that leaves out exact widenings, so that what only moves data stays a plain copy."""
    match value:
        case _ if value.dtype == dtype:
            return value
        case Call(Op.CAST, (inner,)) if inner.dtype.wide == value.dtype:
            return converted(inner, dtype)
        case Const(number) if dtype.holds(number):
            return Const(int(number) if dtype.is_integer else float(number), dtype)
        case Call(Op.SELECT, (condition, *sides)) if dtype.is_narrow:
            narrow = [converted(side, dtype) for side in sides]
            if not any(isinstance(side, Call) and side.op == Op.CAST for side in narrow):
                return Call(Op.SELECT, (condition, *narrow), dtype)
    return cast(value, dtype)


def halved(byte: Value) -> Value:
    """A weight of 7 bits. Unlike a promise about the data, this holds for whatever is stored."""
    return call(Op.FLOOR_DIV, widened(byte), Const(2, DType.INT32))


def factor_load(factor: Value) -> Load | None:
    """The load in a factor that is one, perhaps widened, and halved or less a zero point."""
    match factor:
        case Call(Op.SUB | Op.FLOOR_DIV, (Call(Op.CAST) as whole, _), DType.INT32):
            return factor_load(whole)
        case Call(Op.CAST, (Load() as load,), dtype) if load.dtype.wide == dtype:
            return load
    return factor if isinstance(factor, Load) else None


def stored_as(statement: Statement, dtype: DType, name: str) -> tuple[Statement, ...]:
    """The statement with results of that type. A reduction runs first, as `name`, in its own."""
    if not statement.combine or statement.dtype == dtype:
        return (replace(statement, body=converted(statement.body, dtype)),)
    wide = replace(statement, name=name, label=f"{statement.label}_wide")
    copy = Statement(statement.name, statement.axes, cast(wide.element(), dtype))
    return wide, replace(copy, label=statement.label)
