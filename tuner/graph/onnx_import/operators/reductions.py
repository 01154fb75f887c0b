"""The Reduce operators, positions of extremes, and running sums."""

from collections.abc import Callable
from functools import partial

from tuner.base.dtypes import DType
from tuner.graph.graph import Graph
from tuner.graph.moments import mean_along, reduce_along
from tuner.graph.onnx_import.handler import Handler, distinct_axes, require, scalar
from tuner.graph.onnx_import.operators.movement import reshaped
from tuner.graph.terms import Point, Tensor, Term, apply, nonnegative, where, with_item
from tuner.ir.value import FromIndex, Op
from tuner.ops.functions import Array

_Reduce = Callable[[Graph, Tensor, list[int]], Tensor]
"""Keeps the reduced axes."""


def _of_terms(combine: Op, term: Callable[[Term], Term] = lambda x: x) -> _Reduce:
    return lambda graph, x, axes: reduce_along(
        graph, combine, x.shape, axes, lambda at: term(x[at])
    )


def _extreme(combine: Op, graph: Graph, x: Tensor, axes: list[int]) -> Tensor:
    if x.dtype != DType.BOOL:
        return _of_terms(combine)(graph, x, axes)
    as_numbers = _of_terms(combine, lambda element: element.to(DType.INT32))(graph, x, axes)
    return graph.map(lambda element: element > 0, as_numbers)


def _mean(graph: Graph, x: Tensor, axes: list[int]) -> Tensor:
    wide = DType.INT64 if x.dtype.is_integer else x.dtype
    mean = mean_along(graph, x.shape, axes, lambda at: x[at].to(wide))
    return mean if wide == x.dtype else graph.map(lambda element: element.to(x.dtype), mean)


def _length(graph: Graph, x: Tensor, axes: list[int]) -> Tensor:
    return graph.map(partial(apply, Op.SQRT), _sum_of_squares(graph, x, axes))


_sum_of_squares = _of_terms(Op.ADD, lambda x: x * x)


def _reduction(reduce: _Reduce) -> Callable[..., Tensor]:
    def define(
        graph: Graph,
        x: Tensor,
        axes: Array | None = None,
        *,
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Tensor:
        chosen = [] if axes is None else distinct_axes(axes, x.rank)
        chosen = chosen if chosen or noop_with_empty_axes else list(range(x.rank))
        result = reduce(graph, x, chosen)
        kept = [extent for axis, extent in enumerate(x.shape) if axis not in chosen]
        return result if keepdims else reshaped(graph, result, kept)

    return define


def _position_of(extreme: Op) -> Callable[..., Tensor]:
    def define(
        graph: Graph, x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Tensor:
        def position(at: Point) -> Term:
            is_it = apply(Op.EQ, x[at], best.spread(at)) | apply(Op.NE, x[at], x[at])
            neither = 0 if select_last_index else x.shape[along]
            return where(is_it, Term(FromIndex(at[along], DType.INT64)), neither)

        along = x.axis(axis)
        require(x.shape[along] > 0, "its axis is empty")
        best = _of_terms(extreme)(graph, x, [along])
        found = reduce_along(
            graph, Op.MAX if select_last_index else Op.MIN, x.shape, [along], position
        )
        return found if keepdims else reshaped(graph, found, x.shape[:along] + x.shape[along + 1 :])

    return define


def running_sum(
    graph: Graph, x: Tensor, axis: Array, *, exclusive: int = 0, reverse: int = 0
) -> Tensor:
    """Each element sums for itself, so the work is quadratic in the axis's length."""

    def term(at: Point, inner: Point) -> Term:
        behind = (at[along] - inner[0]) * (-1 if reverse else 1) - bool(exclusive)
        return where(nonnegative(behind), x[with_item(at, along, inner[0])], 0)

    along = x.axis(int(scalar(axis)))
    return graph.reduce(Op.ADD, x.shape, [x.shape[along]], term)


_REDUCTIONS: dict[str, _Reduce] = {
    "ReduceSum": _of_terms(Op.ADD),
    "ReduceL1": _of_terms(Op.ADD, abs),
    "ReduceSumSquare": _sum_of_squares,
    "ReduceL2": _length,
    "ReduceMean": _mean,
    "ReduceMax": partial(_extreme, Op.MAX),
    "ReduceMin": partial(_extreme, Op.MIN),
    "ReduceProd": _of_terms(Op.MUL),
}

HANDLERS = (
    *(Handler(name, _reduction(reduce)) for name, reduce in _REDUCTIONS.items()),
    Handler("ArgMax", _position_of(Op.MAX)),
    Handler("ArgMin", _position_of(Op.MIN)),
    Handler("CumSum", running_sum),
)
