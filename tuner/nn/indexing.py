"""Operators that read at positions given by a tensor."""

import math

from tuner.base.dtypes import DType
from tuner.ir.evaluate import check_positions
from tuner.ir.index import ZERO, Index, constant, variable
from tuner.ir.limits import MAX_ELEMENTS
from tuner.ir.size_bounds import highest, is_positive
from tuner.ir.sizes import Size, product, symbols_in
from tuner.ir.value import FromIndex, Op
from tuner.nn.builder import Graph
from tuner.nn.checks import require
from tuner.nn.counting import as_subscript
from tuner.nn.known import constant_value, sizes_of
from tuner.nn.movement import reshaped
from tuner.nn.positions import clamped, counted
from tuner.nn.size_values import size_values
from tuner.nn.terms import (
    Point,
    Tensor,
    Term,
    apply,
    axis_within,
    fixed,
    nonnegative,
    number,
    where,
    with_item,
)

_WHOLE_IN_FLOAT32 = 1 << 24


def gather(graph: Graph, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    def element(at: Point) -> Term:
        point = (*at[:axis], ZERO, *at[axis + indices.rank :])
        if place is not None:
            return x[with_item(point, axis, constant(place))]
        return x.take(point, axis, indices[at[axis : axis + indices.rank]])

    axis = x.axis(axis)
    _check_if_known(graph, indices, x.shape[axis])
    place = _only_position(graph, indices, x.shape[axis])
    return graph.define((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]), element)


def _only_position(graph: Graph, indices: Tensor, extent: Size) -> Size | None:
    """From the axis's start, if there is just one and it depends on no data."""
    if (
        product(indices.shape) != 1
        or (given := (size_values(graph, indices.name) or [None])[0]) is None
    ):
        return None
    place = graph.resolve(given + is_positive(-given) * extent)
    for margin in (place, extent - 1 - place):
        graph.at_least(margin, 0, f"the index {given} is out of range for an axis of {extent}")
    return place


def with_positions(graph: Graph, x: Tensor, table: Tensor) -> Tensor:
    """Adds row i of a table to token i of each sequence."""
    return graph.define(x.shape, lambda at: x[at] + table[at[1:]])


def gather_elements(graph: Graph, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    require(indices.rank == x.rank, "its data and its indices differ in rank")
    _check_if_known(graph, indices, x.shape[x.axis(axis)])
    return graph.define(indices.shape, lambda at: x.take(at, x.axis(axis), indices[at]))


def gather_nd(graph: Graph, x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    def position(at: Point) -> Term:
        """Among the selected axes, merged. It is out of range if any coordinate is."""
        offset, is_valid = number(0, indices.dtype), nonnegative()
        for axis, extent in enumerate(selected):
            given = indices[(*at, constant(axis))]
            is_valid &= (given > -extent - 1) & (given < extent)
            offset = offset * extent + where(given < 0, given + extent, given)
        return where(is_valid, offset, product(selected))

    def element(at: Point) -> Term:
        return table.take((*at[:batch_dims], ZERO, *at[lead:]), batch_dims, positions[at[:lead]])

    def counted_point(at: Point) -> list[Index | None]:
        given = (indices[(*at[:lead], constant(axis))] for axis in range(len(selected)))
        return [as_subscript(graph, term.value) for term in given]

    require(0 <= batch_dims < indices.rank, f"batch_dims={batch_dims} is out of range")
    lead, end = indices.rank - 1, batch_dims + fixed(indices.shape[-1])
    problem = f"indices of shape {list(indices.shape)} do not fit {list(x.shape)}"
    require(end <= x.rank, problem)
    graph.same_shape(x.shape[:batch_dims], indices.shape[:batch_dims], problem)
    selected = x.shape[batch_dims:end]
    if symbols_in(indices.shape) and all(
        counted_point(tuple(variable(f"a{n}") for n in range(lead)))
    ):
        # As when a mask is read at every position. A plain read tells which sizes it needs.
        return graph.define(
            (*indices.shape[:-1], *x.shape[end:]),
            lambda at: x[(*at[:batch_dims], *filter(None, counted_point(at)), *at[lead:])],
        )
    table = reshaped(graph, x, (*x.shape[:batch_dims], product(selected), *x.shape[end:]))
    positions = graph.define(indices.shape[:-1], position)
    _check_if_known(graph, positions, product(selected))
    return graph.define((*positions.shape, *x.shape[end:]), element)


def reverse_sequences(
    graph: Graph, x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0
) -> Tensor:
    """Each sequence's first steps, as many as its length."""

    def element(at: Point) -> Term:
        step, length = counted(at[time_axis], DType.INT64), lengths[at[batch_axis]].to(DType.INT64)
        source = where(step < length, length - 1 - step, step)
        return x.take(at, time_axis, where(length < 0, x.shape[time_axis], source))

    require(x.rank > 1 and {batch_axis, time_axis} == {0, 1}, "its axes must be the first two")
    graph.same_shape(lengths.shape, [x.shape[batch_axis]], "it needs a length for each sequence")
    return graph.define(x.shape, element)


def one_hot(
    graph: Graph, indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1
) -> Tensor:
    graph.same_shape(
        values.shape, [2], f"it needs two values, not a tensor of {list(values.shape)}"
    )
    depth = reshaped(graph, depth, ())
    if depth.dtype.is_float:
        known = constant_value(graph, depth.name)
        require(known is None or math.isfinite(known), "its depth is not finite")
        depth = graph.map(lambda d: clamped(d, -1, 2.0 * MAX_ELEMENTS).to(DType.INT64), depth)
    [classes] = sizes_of(graph, depth)
    return marked(graph, indices, classes, axis, values[constant(1)], values[ZERO])


def marked(graph: Graph, indices: Tensor, depth: Size, axis: int, on: Term, off: Term) -> Tensor:
    """`on` where the position along a new axis is the index, which may count from the end."""

    def position(index: Term) -> Term:
        whole = index.to(DType.INT64)
        # As a number that vectors can compare. Those out of range match nothing either way.
        from_start = where(whole < 0, whole + depth, whole)
        return apply(Op.MIN, apply(Op.MAX, from_start, -1), depth).to(compared)

    def element(at: Point) -> Term:
        own = positions[(*at[:axis], *at[axis + 1 :])]
        return where(apply(Op.EQ, own, Term(FromIndex(at[axis], compared))), on, off)

    for margin in (depth - 1, MAX_ELEMENTS - depth):
        graph.at_least(margin, 0, f"its depth is {depth}")
    depth = graph.resolve(depth)
    axis = axis_within(axis, indices.rank + 1)
    compared = DType.FLOAT32 if highest(depth) <= _WHOLE_IN_FLOAT32 else DType.INT64
    positions = graph.map(position, indices)
    return graph.define((*indices.shape[:axis], depth, *indices.shape[axis:]), element)


def _check_if_known(graph: Graph, indices: Tensor, extent: Size) -> None:
    require(indices.dtype.is_integer, f"indices must be integers, not {indices.dtype}")
    if (known := constant_value(graph, indices.name)) is not None and isinstance(extent, int):
        check_positions(known, extent)
