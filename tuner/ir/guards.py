"""Conditions that bound an index by data, as a scatter's and a region's reductions have."""

from dataclasses import dataclass

from tuner.base.dtypes import DType
from tuner.ir.index import Index, variable
from tuner.ir.value import (
    Call,
    Const,
    FromIndex,
    Op,
    Take,
    Value,
    call,
    cast,
    identity,
    reads,
    variables,
)

_FAR = 1 << 60
"""Beyond any index, and yet no sum with one overflows."""


@dataclass(frozen=True)
class Bound:
    """`index == limit`, or `index < limit`."""

    index: Index
    op: Op
    limit: Value

    def bounds(self, name: str) -> bool:
        """Whether it leaves one range of that variable."""
        return self.index.stride(name) == 1 and name not in variables(self.limit)

    def range(self, name: str, extent: int) -> tuple[Value, Value]:
        """That range's first value and its end, within a loop of the given length."""

        def within(value: Value, least: int, greatest: int) -> Value:
            above = call(Op.MAX, value, Const(least, DType.INT64))
            return call(Op.MIN, above, Const(greatest, DType.INT64))

        limit = cast(self.limit, DType.INT64)
        if self.limit.dtype == DType.INT64:
            limit = within(limit, -_FAR, _FAR)
        rest = self.index - variable(name)
        at, after = (call(Op.SUB, limit, FromIndex(rest - n, DType.INT64)) for n in (0, 1))
        if self.op == Op.LT:
            return Const(0, DType.INT64), within(at, 0, extent)
        return within(at, 0, extent), within(after, 0, extent)


def as_bound(condition: Value) -> Bound | None:
    """The limit is a signed integer that can be read wherever the condition stands."""
    match condition:
        case Call(Op.EQ | Op.LT as op, (FromIndex(index), limit)):
            pass
        case Call(Op.EQ as op, (limit, FromIndex(index))):
            pass
        case _:
            return None
    is_safe = not any(read.guarded or isinstance(read, Take) for read in reads(limit))
    is_signed = limit.dtype in (DType.INT32, DType.INT64)
    return Bound(index, op, limit) if is_signed and is_safe and reads(limit) else None


def guarded_term(combine: Op | None, term: Value) -> tuple[list[Value], Value]:
    """The conditions without which a reduction's term changes nothing, and the term under them."""
    match term:
        case Call(Op.SELECT, (condition, then, otherwise)) if combine:
            if otherwise == identity(combine, term.dtype):
                return _conjuncts(condition), then
    return [], term


def _conjuncts(condition: Value) -> list[Value]:
    if isinstance(condition, Call) and condition.op == Op.AND:
        return [part for side in condition.args for part in _conjuncts(side)]
    return [condition]
