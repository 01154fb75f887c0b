"""Float64 arithmetic that carries a bound on the error that a narrower type may make."""

from typing import NamedTuple

import numpy as np

from tuner.base.dtypes import DType
from tuner.ir.value import Op
from tuner.ops.functions import Array, numpy_function


class Bounded(NamedTuple):
    """A condition is 0 or 1, and its error is positive where rounding may decide it."""

    value: Array
    error: Array


EXACT = np.zeros(())
_UNROUNDED = frozenset({Op.NEG, Op.ABS, Op.MIN, Op.MAX, Op.FLOOR, Op.CEIL})
_ROUNDED_ONCE = frozenset({Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.SQRT, Op.CAST})
_FUNCTION_ULPS = 4


def apply(op: Op, dtype: DType, args: list[Bounded]) -> Bounded:
    if op == Op.SELECT:
        condition, then, otherwise = args
        error = np.where(condition.value, then.error, otherwise.error)
        value = np.where(condition.value, then.value, otherwise.value)
        return Bounded(value, np.where(condition.error > 0, np.inf, error))
    value = numpy_function(op, dtype)(*(arg.value for arg in args))
    if dtype == DType.BOOL:
        return Bounded(value, _is_undecided(op, args))
    error = _inherited_error(op, dtype, value, args)
    if op in _UNROUNDED:
        return Bounded(value, error)
    # GELU's negative tail is a difference of numbers the size of its argument.
    magnitude = np.abs(args[0].value if op == Op.GELU else value)
    return rounded(value, error, magnitude * (1 if op in _ROUNDED_ONCE else _FUNCTION_ULPS), dtype)


def rounded(value: Array, error: Array, units: Array, dtype: DType) -> Bounded:
    """Adds the rounding of `units` in the given type, and overflows as it does."""
    if dtype.is_integer:
        # Float64 cannot follow an integer that is very large or has wrapped around.
        is_exact = np.abs(value) <= min(dtype.extremes[1], 2.0**52)
        return Bounded(np.where(is_exact, value, 0), np.where(is_exact, error, np.inf))
    limits = np.finfo(dtype.value)
    error = error + (units * float(limits.eps) + float(limits.tiny))
    if np.any(overflows := np.abs(value) > float(limits.max)):
        value = np.where(overflows, value * np.inf, value)
        error = np.where(overflows, 0, error)
    return Bounded(value, error)


def _is_undecided(op: Op, args: list[Bounded]) -> Array:
    slack: Array = sum((arg.error for arg in args), EXACT)
    if op in (Op.AND, Op.OR, Op.NOT):
        return slack
    return np.asarray(np.abs(args[0].value - args[1].value) < slack, np.float64)


def _inherited_error(op: Op, dtype: DType, value: Array, args: list[Bounded]) -> Array:
    total: Array = EXACT
    for position, arg in enumerate(args):
        if arg.error is EXACT:
            continue
        if op in (Op.ADD, Op.SUB):
            total = total + arg.error
        elif op == Op.MUL:
            total = total + arg.error * np.abs(args[1 - position].value)
        else:
            change: Array = EXACT
            for moved in (arg.value - arg.error, arg.value + arg.error):
                values = (moved if at == position else a.value for at, a in enumerate(args))
                result = numpy_function(op, dtype)(*values)
                change = np.maximum(change, np.where(result == value, 0, np.abs(result - value)))
            total = total + change
    if op == Op.DIV and args[1].error is not EXACT:
        total = np.where(np.abs(args[1].value) <= args[1].error, np.inf, total)
    return total
