"""What each operator computes, in NumPy."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.base.dtypes import DType
from tuner.ir.value import DOTS, Op, Parts

Array = NDArray[Any]

REDUCERS = {Op.ADD: np.add, Op.MUL: np.multiply, Op.MAX: np.maximum, Op.MIN: np.minimum}


def numpy_function(op: Op, dtype: DType) -> Callable[..., Array]:
    """For a result of the given type, to which the caller converts it."""
    return _INTEGER_FUNCTIONS.get(op, _FUNCTIONS[op]) if dtype.is_integer else _FUNCTIONS[op]


def _quotient(a: Array, b: Array) -> Array:
    return np.where(b == 0, 0, (a - np.fmod(a, b)) // b)


def _whole_power(a: Array, b: Array) -> Array:
    """NumPy refuses negative powers of integers."""
    return np.where(b >= 0, np.power(a, np.maximum(b, 0)), np.power(a, b % 2) * (np.abs(a) == 1))


def _word(*parts: Array) -> Array:
    return np.ascontiguousarray(np.stack(np.broadcast_arrays(*parts), -1)).view(np.int32)[..., 0]


def _dot(parts: Parts, *words: Array) -> Array:
    a, b = (
        np.ascontiguousarray(own[..., None]).view(part.value).astype(part.wide.value)
        for own, part in zip(words, parts, strict=True)
    )
    return np.asarray((a * b).sum(-1, a.dtype))


def _erf(x: Array) -> Array:
    flat = np.ravel(x).astype(np.float64)
    return np.fromiter(map(math.erf, flat.data), np.float64, flat.size).reshape(np.shape(x))


_FUNCTIONS: dict[Op, Callable[..., Array]] = {
    **{Op.ADD: np.add, Op.SUB: np.subtract, Op.MUL: np.multiply, Op.DIV: np.divide},
    **{Op.MOD: np.mod, Op.POW: np.power, Op.NEG: np.negative, Op.ABS: np.abs},
    **{Op.MIN: np.minimum, Op.MAX: np.maximum, Op.SQRT: np.sqrt, Op.CAST: np.asarray},
    **{Op.FLOOR: np.floor, Op.CEIL: np.ceil, Op.EXP: np.exp, Op.LOG: np.log},
    **{Op.SIN: np.sin, Op.COS: np.cos, Op.TANH: np.tanh, Op.ERF: _erf},
    **{Op.FLOOR_DIV: np.floor_divide, Op.SELECT: np.where, Op.RINT: np.rint},
    Op.ATAN: np.arctan,
    Op.WORD: _word,
    **{op: partial(_dot, parts) for op, parts in DOTS.items()},
    Op.BIT_AND: lambda a, b: np.asarray(a).astype(np.int64) & np.asarray(b).astype(np.int64),
    Op.BIT_XOR: lambda a, b: np.asarray(a).astype(np.int64) ^ np.asarray(b).astype(np.int64),
    Op.GATE: lambda a, b: np.where(b == 0, 0, a),
    Op.SIGMOID: lambda x: 1 / (1 + np.exp(-x)),
    Op.SILU: lambda x: x / (1 + np.exp(-x)),
    Op.GELU: lambda x: 0.5 * x * (1 + _erf(x / math.sqrt(2))),
    Op.MISH: lambda x: x * np.tanh(np.logaddexp(0, x)),
    **{Op.LT: np.less, Op.LE: np.less_equal, Op.EQ: np.equal, Op.NE: np.not_equal},
    **{Op.AND: np.logical_and, Op.OR: np.logical_or, Op.NOT: np.logical_not},
}
_INTEGER_FUNCTIONS: dict[Op, Callable[..., Array]] = {
    Op.DIV: _quotient,
    Op.POW: _whole_power,
    Op.MOD: lambda a, b: np.where(b == 0, 0, np.mod(a, b)),
    Op.CAST: np.trunc,
}
