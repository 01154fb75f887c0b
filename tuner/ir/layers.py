"""Recognises a wide float32 product with constant weights, which may be summed in pairs."""

import math
from dataclasses import dataclass

from tuner.base.dtypes import DType
from tuner.ir.program import Axis, Program, Statement
from tuner.ir.value import Call, Load, Op, Value, variables

LONG_KEYS = 1024
"""From so many on, attention's products may be summed in pairs too."""
_NARROWEST = 64
"""In columns and in channels."""


@dataclass(frozen=True)
class DenseLayer:
    """A sum of `data * weight` whose last axis walks the weights' columns and no data."""

    data: Value
    weight: Load
    rows: tuple[Axis, ...]
    column: Axis
    taps: tuple[Axis, ...]
    channel: Axis
    """The longest axis of the sum. The others are its taps."""

    @property
    def terms(self) -> int:
        return math.prod(axis.extent for axis in (*self.taps, self.channel))


def find_dense_layer(program: Program, statement: Statement) -> DenseLayer | None:
    spatial, reduced = [a for a in statement.axes if a.extent > 1], statement.reduce_axes
    is_plain = statement.combine == Op.ADD and not (statement.start or statement.takes)
    if not is_plain or len(spatial) < 2 or any(a.is_free or a.bound for a in reduced):
        return None
    (*rows, column), channel = spatial, max(reduced, key=lambda axis: axis.extent)
    if column.is_free or min(column.extent, channel.extent) < _NARROWEST:
        return None
    constants = program.derived_from(program.constant_inputs)
    taps, walked = (
        tuple(a for a in reduced if a is not channel),
        {a.name for a in (column, *reduced)},
    )
    match statement.body:
        case Call(Op.MUL, factors, DType.FLOAT32):
            for data, weight in (factors, factors[::-1]):
                is_shared = variables(weight) == walked and column.name not in variables(data)
                if is_shared and isinstance(weight, Load) and weight.tensor in constants:
                    return DenseLayer(data, weight, tuple(rows), column, taps, channel)
    return None


def may_have_dense_layer(program: Program) -> bool:
    """True of every program that has one once its statements are inlined and its axes merged."""
    sums = (s for s in program.statements if s.combine == Op.ADD and s.dtype == DType.FLOAT32)
    products = (s for s in sums if isinstance(s.body, Call) and s.body.op == Op.MUL)
    return any(min(s.terms, math.prod(s.extents) // 2) >= _NARROWEST for s in products)
