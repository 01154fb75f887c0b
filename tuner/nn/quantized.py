"""Linear quantisation, and the matrix products and convolutions of integers.

A layer here sums products of operands less their zero points. The pass `integer_layers` then
makes it read the bytes themselves, as it does for a float layer between DequantizeLinear nodes.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

from tuner.base.dtypes import DType
from tuner.ir.index import ZERO
from tuner.ir.narrow import MOST_BYTE_TERMS
from tuner.ir.size_bounds import highest
from tuner.ir.sizes import Size, ceil_div, product
from tuner.ir.value import Op
from tuner.nn.builder import Graph
from tuner.nn.checks import require
from tuner.nn.known import constant_value
from tuner.nn.linear import matmul
from tuner.nn.moments import reduce_along
from tuner.nn.movement import reshaped
from tuner.nn.terms import (
    Combination,
    Point,
    Tensor,
    Term,
    apply,
    number,
    where,
    with_item,
)
from tuner.nn.windows import Window, conv

_Spread = Callable[[Tensor, Point], Term]
"""A scale's or a zero point's element for a point of the tensor that it describes."""
_Pair = tuple[Tensor, Tensor]
_BYTES = (DType.INT8, DType.UINT8)
_QUANTIZED = (*_BYTES, DType.INT16, DType.UINT16)


def spread_over(
    graph: Graph, x: Tensor, *parameters: Tensor | None, axis: int, block_size: int = 0
) -> _Spread:
    """Per tensor, along an axis, or in blocks along it."""

    def element(parameter: Tensor, at: Point) -> Term:
        if _is_single(parameter):
            return parameter[(ZERO,) * parameter.rank]
        along = x.axis(axis)
        return parameter[with_item(at, along, at[along] // block_size) if block_size else at[along]]

    require(block_size >= 0, "its block_size is negative")
    for parameter in parameters:
        if parameter and not _is_single(parameter):
            extent = x.shape[along := x.axis(axis)]
            blocked = with_item(x.shape, along, ceil_div(extent, block_size or 1))
            graph.same_shape(
                parameter.shape,
                blocked if block_size else (extent,),
                f"a scale or zero point of shape {list(parameter.shape)} does not fit "
                f"{list(x.shape)} along axis {axis}",
            )
    return element


def _is_single(parameter: Tensor) -> bool:
    return all(extent == 1 for extent in parameter.shape)


def _zero_point(graph: Graph, given: Tensor | None, spread: _Spread, at: Point) -> Term:
    """As int32. One that is the same everywhere is a number, which padding can be filled with."""
    known = constant_value(graph, given.name) if given else None
    if given is None or (known is not None and known.size and known.min() == known.max()):
        return number(0 if known is None else known.flat[0], DType.INT32)
    return spread(given, at).to(DType.INT32)


def _centred(graph: Graph, x: Tensor, zero_point: Tensor | None, spread: _Spread) -> Tensor:
    def element(at: Point) -> Term:
        offset = _zero_point(graph, zero_point, spread, at)
        difference = x[at] if offset == number(0, DType.INT32) else x[at] - offset
        return difference.to(DType.INT16 if x.dtype in _BYTES else DType.INT32)

    require(not zero_point or zero_point.dtype == x.dtype, "a zero point's type is not its data's")
    return graph.define(x.shape, element)


def _saturated(steps: Term, zero_point: Term, dtype: DType) -> Term:
    least, greatest = dtype.extremes
    rounded = apply(Op.RINT, steps)
    if zero_point != number(0, DType.INT32):
        rounded += zero_point.to(rounded.value.dtype)
    return apply(Op.MIN, apply(Op.MAX, rounded, least), greatest).to(dtype)


def quantize(
    graph: Graph,
    x: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: DType | None = None,
    precision: DType | None = None,
) -> Tensor:
    def element(at: Point) -> Term:
        steps = (x[at].to(real) / spread(y_scale, at).to(real)).to(real)
        return _saturated(steps, _zero_point(graph, y_zero_point, spread, at), dtype)

    usual = y_zero_point.dtype if y_zero_point else DType.UINT8
    dtype = output_dtype or usual
    require(dtype in _QUANTIZED, f"it does not give {dtype}")
    require(not y_zero_point or dtype == usual, "output_dtype is not its zero point's type")
    real = precision or y_scale.dtype
    require(real.is_float, f"it does not divide in {real}")
    spread = spread_over(graph, x, y_scale, y_zero_point, axis=axis, block_size=block_size)
    return graph.define(x.shape, element)


def dequantize(
    graph: Graph,
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: DType | None = None,
) -> Tensor:
    dtype = output_dtype or x_scale.dtype
    require(x.dtype in (*_QUANTIZED, DType.INT32), f"it does not take {x.dtype}")
    require(dtype.is_float, f"it does not give {dtype}")
    spread = spread_over(graph, x, x_scale, x_zero_point, axis=axis, block_size=block_size)
    centred, real = _centred(graph, x, x_zero_point, spread), dtype.wide
    return graph.define(
        x.shape, lambda at: (centred[at].to(real) * spread(x_scale, at).to(real)).to(dtype)
    )


def dynamic_quantize(graph: Graph, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    def with_zero(op: Op) -> Tensor:
        extreme = reduce_along(graph, op, x.shape, range(x.rank), x.__getitem__)
        return graph.define((), lambda _: apply(op, extreme[(ZERO,) * x.rank], 0))

    def step(low: Term, high: Term) -> Term:
        return where(apply(Op.EQ, low, high), 1, (high - low) / DType.UINT8.extremes[1])

    def of_zero(low: Term, scale: Term) -> Term:
        return _saturated(-low / scale, number(0, DType.INT32), DType.UINT8)

    require(x.dtype == DType.FLOAT32, f"it does not take {x.dtype}")
    least = with_zero(Op.MIN)
    scale = graph.map(step, least, with_zero(Op.MAX))
    zero_point = graph.map(of_zero, least, scale)
    return quantize(graph, x, scale, zero_point), scale, zero_point


def _for_matrix(graph: Graph, x: Tensor, parameter: Tensor, is_left: bool) -> Tensor:
    """Shaped to broadcast: by rows for the left operand, and by columns for the right one."""
    if _is_single(parameter):
        return reshaped(graph, parameter, ())
    shape = (*parameter.shape, 1) if is_left and parameter.rank == 1 else parameter.shape
    problem = f"a scale or zero point of shape {list(parameter.shape)} does not fit {list(x.shape)}"
    require(x.rank >= max(len(shape), 2) and (1, *shape)[-1 if is_left else -2] == 1, problem)
    for ours, theirs in zip(reversed(shape), reversed(x.shape), strict=False):
        if ours != 1:
            graph.same(ours, theirs, problem)
    return reshaped(graph, parameter, shape)


def matmul_integer(
    graph: Graph,
    a: Tensor,
    b: Tensor,
    a_zero_point: Tensor | None = None,
    b_zero_point: Tensor | None = None,
) -> Tensor:
    return matmul(graph, *_centred_matrices(graph, a, b, a_zero_point, b_zero_point))


def _centred_matrices(
    graph: Graph, a: Tensor, b: Tensor, a_zero_point: Tensor | None, b_zero_point: Tensor | None
) -> _Pair:
    def centred(x: Tensor, zero_point: Tensor | None, is_left: bool) -> Tensor:
        require(x.dtype in _BYTES, f"it does not take {x.dtype}")
        shaped = zero_point and _for_matrix(graph, x, zero_point, is_left)
        return _centred(graph, x, shaped, Tensor.spread)

    return centred(a, a_zero_point, True), centred(b, b_zero_point, False)


def _centred_images(
    graph: Graph, x: Tensor, w: Tensor, x_zero_point: Tensor | None, w_zero_point: Tensor | None
) -> _Pair:
    require({x.dtype, w.dtype} <= set(_BYTES), "it takes only int8 and uint8")
    require(not x_zero_point or _is_single(x_zero_point), "its input has several zero points")
    data = _centred(graph, x, x_zero_point, spread_over(graph, x, axis=1))
    return data, _centred(graph, w, w_zero_point, spread_over(graph, w, w_zero_point, axis=0))


def _never_wrapping(graph: Graph, factors: _Pair, terms: Size) -> _Pair:
    """For a sum that is scaled afterwards. Float64 holds exactly those that int32 does not."""
    if highest(terms) <= MOST_BYTE_TERMS:
        return factors
    first, second = (graph.map(partial(Term.to, dtype=DType.FLOAT64), x) for x in factors)
    return first, second


def conv_integer(
    graph: Graph,
    x: Tensor,
    w: Tensor,
    x_zero_point: Tensor | None = None,
    w_zero_point: Tensor | None = None,
    *,
    window: Window,
    group: int = 1,
) -> Tensor:
    return conv(
        graph, *_centred_images(graph, x, w, x_zero_point, w_zero_point), window=window, group=group
    )


def _requantized(
    graph: Graph, sums: Tensor, scales: tuple[Tensor, Tensor], scale: Tensor, zero_point: Tensor
) -> Tensor:
    """The operands' `scales` broadcast to the sums."""

    def ratio(*three: Term) -> Term:
        a, b, y = (term.to(DType.FLOAT32) for term in three)
        return a * b / y

    def element(at: Point) -> Term:
        offset = _zero_point(graph, zero_point, spread_over(graph, sums, axis=0), at)
        return _saturated(sums[at].to(DType.FLOAT32) * factor.spread(at), offset, zero_point.dtype)

    require(_is_single(scale) and _is_single(zero_point), "its result has several scales")
    require(zero_point.dtype in _BYTES, f"it does not give {zero_point.dtype}")
    factor = graph.map(ratio, *scales, reshaped(graph, scale, ()))
    graph.same_shape(graph.broadcast(factor.shape, sums.shape), sums.shape, "its scales do not fit")
    return graph.define(sums.shape, element)


def qlinear_matmul(
    graph: Graph,
    a: Tensor,
    a_scale: Tensor,
    a_zero_point: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
) -> Tensor:
    sums, scales = sums_and_scales(graph, a, a_scale, a_zero_point, b, b_scale, b_zero_point)
    return _requantized(graph, sums, scales, y_scale, y_zero_point)


def sums_and_scales(
    graph: Graph,
    a: Tensor,
    a_scale: Tensor,
    a_zero_point: Tensor | None,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor | None,
) -> tuple[Tensor, _Pair]:
    """An exact matrix product, and its operands' scales in shapes that broadcast to it."""
    factors = _centred_matrices(graph, a, b, a_zero_point, b_zero_point)
    if a.rank and b.rank:
        problem = f"the shapes {list(a.shape)} and {list(b.shape)} cannot be multiplied"
        graph.same(a.shape[-1], b.shape[-2:][0], problem)
    sums = matmul(graph, *_never_wrapping(graph, factors, graph.resolve(product(a.shape[-1:]))))
    scales = _for_matrix(graph, a, a_scale, True), _for_matrix(graph, b, b_scale, False)
    require(b.rank > 1 or not scales[0].rank, "scales by rows need a matrix on the right")
    return sums, scales


def qlinear_conv(
    graph: Graph,
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
    bias: Tensor | None = None,
    *,
    window: Window,
    group: int = 1,
) -> Tensor:
    def by_channel(parameter: Tensor) -> Tensor:
        if _is_single(parameter):
            return reshaped(graph, parameter, ())
        require(parameter.shape == w.shape[:1], f"it needs one or {w.shape[0]} scales and biases")
        return reshaped(graph, parameter, (*parameter.shape, *[1] * (w.rank - 2)))

    factors = _centred_images(graph, x, w, x_zero_point, w_zero_point)
    sums = conv(
        graph, *_never_wrapping(graph, factors, product(w.shape[1:])), window=window, group=group
    )
    if bias:
        sums = graph.map(lambda total, b: total + b.to(total.value.dtype), sums, by_channel(bias))
    require(_is_single(x_scale), "its input has several scales")
    scales = by_channel(x_scale), by_channel(w_scale)
    return _requantized(graph, sums, scales, y_scale, y_zero_point)


def product_of_bytes(
    dtypes: Sequence[DType], zero_points: Sequence[int], terms: int
) -> Combination:
    """For zero points that are known now. A sum of so many `terms` of it never wraps around."""

    def multiplied(*factors: Term) -> Term:
        pairs = zip(factors, zero_points, strict=True)
        a, b = ((factor - zero if zero else factor).to(exact) for factor, zero in pairs)
        return a * b

    ends = zip(dtypes, zero_points, strict=True)
    greatest = math.prod(max(abs(end - zero) for end in dtype.extremes) for dtype, zero in ends)
    # Float64 has vectors, which int64 lacks here.
    exact = DType.INT32 if terms * greatest <= DType.INT32.extremes[1] else DType.FLOAT64
    return multiplied


def rescaled(graph: Graph, sums: Tensor, bias: Tensor | None, scale: Tensor, axis: int) -> Tensor:
    """Sums of bytes as float32, with a bias in whole numbers and a scale along an axis."""

    def element(at: Point) -> Term:
        total = sums[at] + bias[at[axis]].to(sums.dtype) if bias else sums[at]
        return total.to(DType.FLOAT32) * scale[at[axis]]

    return graph.define(sums.shape, element)


def quantize_by(graph: Graph, x: Tensor, scale: float, zero_point: int, dtype: DType) -> Tensor:
    """By parameters that are known now."""
    offset = number(zero_point, DType.INT32)
    return graph.map(lambda x: _saturated(x if scale == 1 else x / scale, offset, dtype), x)
