"""Winograd's inner product, for processors whose adders work beside their multipliers.

`a0*b0 + a1*b1` is `(a0 + b1) * (a1 + b0) - a0*a1 - b0*b1`, and the last two terms, the surplus, are
summed once a row and once a column. With a third, plain product, two additions and two
multiply-adds give three terms.

Adding two factors is exact enough only if they are alike in size. So both are first scaled by
powers of two, which changes no digit, and a test at run time chooses between the two formulas.
"""

import math
from collections.abc import Sequence
from functools import partial, reduce

from tuner.base.dtypes import DType
from tuner.ir.index import constant
from tuner.ir.program import Axis
from tuner.ir.sizes import Size
from tuner.ir.value import Const, Holds, Op, Value, call

TERMS = 3
"""That one step of the sum takes."""

add, sub, mul, div, absolute = (partial(call, Op(op)) for op in ("add", "sub", "mul", "div", "abs"))


def step_of_terms(is_safe: Value, first: Sequence[Value], second: Sequence[Value]) -> Value:
    """Their products' sum. Where it is safe, that includes the surplus."""
    (a0, a1, a2), (b0, b1, b2) = first, second
    paired = add(mul(a2, b2), mul(add(a0, b1), add(a1, b0)))
    return where(is_safe, paired, sum_of([mul(a0, b0), mul(a1, b1), mul(a2, b2)]))


def nearest_exponent(value: Value, power: float, least: int, most: int) -> Value:
    """Of the power of two that is nearest to that power of the value."""
    nearest = call(Op.RINT, mul(call(Op.LOG, value), number(power / math.log(2))))
    return call(Op.MIN, call(Op.MAX, nearest, number(least)), number(most))


def is_before(axis: Axis, end: Size) -> Value:
    return Holds(constant(end - 1) - axis.index)


def is_zero(value: Value) -> Value:
    return call(Op.EQ, value, number(0))


def is_finite(value: Value) -> Value:
    return call(Op.LT, absolute(value), number(math.inf))


def at_most(low: Value | float, high: Value | float) -> Value:
    """False for NaN."""
    return call(Op.LE, number(low), number(high))


def where(condition: Value, then: Value | float, otherwise: Value | float) -> Value:
    return call(Op.SELECT, condition, number(then), number(otherwise))


def sum_of(values: Sequence[Value]) -> Value:
    return reduce(add, values)


def number(value: Value | float) -> Value:
    return Const(float(value), DType.FLOAT32) if isinstance(value, int | float) else value
