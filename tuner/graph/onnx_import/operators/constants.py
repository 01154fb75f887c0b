"""Operators whose results are known at compile time, since every shape is."""

import math
from collections.abc import Sequence

import numpy as np

from tuner.base.dtypes import DType
from tuner.graph.graph import Graph
from tuner.graph.onnx_import.handler import Handler, dtype_of, integers, require, scalar
from tuner.graph.terms import Tensor, Term, number
from tuner.ir.value import FromIndex
from tuner.ops.functions import Array


def constant(
    graph: Graph,
    *,
    value: Array | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
) -> Array:
    given = [] if value is None else [value]
    given += [np.array(v, np.float32) for v in (value_float, value_floats) if v is not None]
    given += [np.array(v, np.int64) for v in (value_int, value_ints) if v is not None]
    require(len(given) == 1, "it needs exactly one value")
    return given[0]


def constant_of_shape(graph: Graph, shape: Array, *, value: Array | None = None) -> Tensor:
    fill = number(0, DType.FLOAT32) if value is None else number(scalar(value), dtype_of(value))
    return graph.define(integers(shape), lambda _: fill)


def shape_of(graph: Graph, x: Tensor, *, start: int = 0, end: int | None = None) -> Array:
    return np.array(x.shape[start:end], np.int64)


def size_of(graph: Graph, x: Tensor) -> Array:
    return np.array(math.prod(x.shape), np.int64)


def count_up(
    graph: Graph, start: Array, limit: Array, delta: Array, *, stash_type: int = 1
) -> Tensor:
    """`stash_type` concerns only half precision, which is refused."""
    dtype, (first, end, step) = dtype_of(start), map(scalar, (start, limit, delta))
    require(step != 0 and math.isfinite((end - first) / step), "its range has no end")
    count = -((first - end) // step) if dtype.is_integer else math.ceil((end - first) / step)
    return graph.define(
        [max(int(count), 0)], lambda at: Term(FromIndex(at[0], dtype)) * step + first
    )


HANDLERS = (
    Handler("Constant", constant),
    Handler("ConstantOfShape", constant_of_shape),
    Handler("Shape", shape_of),
    Handler("Size", size_of),
    Handler("Range", count_up),
)
