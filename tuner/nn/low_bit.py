"""Weights of a few bits each, packed into bytes from the low bits up, and scaled in blocks.

Codes are expressions of the packed bytes, so that no unpacked copy of a weight need exist.
"""

import math

import numpy as np

from tuner.base.dtypes import DType
from tuner.ir.index import Index, unflatten
from tuner.ir.sizes import product
from tuner.ir.value import Op
from tuner.nn.builder import Graph
from tuner.nn.checks import one_of, require
from tuner.nn.fused import plus_bias
from tuner.nn.movement import reshaped
from tuner.nn.terms import Point, Tensor, Term, apply, chosen, nonnegative, where

_INT8_ACCURACY = 4
_LEAST_STEP = float(np.finfo(np.float32).tiny)
"""One over a smaller step may overflow."""


def field_of(whole: Term, bits: int, offset: int = 0) -> Term:
    """Its low bits. Adding half their range first puts signed numbers in order, from zero up."""
    return apply(Op.BIT_AND, whole + offset if offset else whole, (1 << bits) - 1)


def code_in(byte: Term, place: Index, bits: int, offset: int = 0) -> Term:
    """The one at that place in a byte, as int32."""
    whole = byte.to(DType.INT32)
    shifted = [apply(Op.FLOOR_DIV, whole, 1 << low) for low in range(bits, 8, bits)]
    return field_of(chosen(place, [whole, *shifted]), bits, offset)


def _as_rows(graph: Graph, x: Tensor, role: str, rows: int, length: int) -> Tensor:
    """Exporters also flatten these, or split their rows into blocks."""
    problem = f"its {role} have the shape {list(x.shape)}, not {rows} rows of {length}"
    graph.same(product(x.shape), rows * length, problem)
    if x.rank < 2:
        return reshaped(graph, x, (rows, length))
    graph.same(x.shape[0], rows, problem)
    return graph.current(x)


def _codes_of_rows(graph: Graph, packed: Tensor, length: int, bits: int) -> Tensor:
    def element(at: Point) -> Term:
        row, k = at
        byte = packed[(row, *unflatten(k // per_byte, packed.shape[1:]))]
        return code_in(byte, k % per_byte, bits)

    require(packed.dtype == DType.UINT8, f"packed codes must be uint8, not {packed.dtype}")
    per_byte = 8 // bits
    return graph.define((packed.shape[0], length), element)


def rounded_in_blocks(graph: Graph, x: Tensor, depth: int, block: int) -> Tensor:
    """To int8 and back. NaN and infinity live on in their block's step."""

    def element(at: Point) -> Term:
        k = at[-2] * block + at[-1]
        return where(nonnegative(k * -1 + (depth - 1)), x[(*at[:-2], k)], 0)

    def rounded(at: Point) -> Term:
        step = steps[at[:-1]]
        is_usable = (step > _LEAST_STEP) & (step < math.inf)
        return where(is_usable, apply(Op.RINT, element(at) * (1 / step)), 0).to(DType.INT8)

    def restored(at: Point) -> Term:
        return whole[at].to(steps.dtype) * steps[(*at[:-1], at[-1] // block)]

    *rows, blocks = shape = (*x.shape[:-1], -(-depth // block))
    peaks = graph.reduce(Op.MAX, shape, [block], lambda at, inner: abs(element(at + inner)))
    steps = graph.map(lambda peak: peak / DType.INT8.extremes[1], peaks)
    whole = reshaped(graph, graph.define((*shape, block), rounded), (*rows, blocks * block))
    return graph.define(x.shape, restored)


def matmul_low_bit(
    graph: Graph,
    x: Tensor,
    packed: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    depth: int,
    columns: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Tensor:
    """Each row of the weight gives a column of the result. Zero points are packed, or floats."""

    def weight_at(at: Point) -> Term:
        block = at[0], at[1] // block_size
        if zeros and zeros.dtype.is_float:
            return (codes[at].to(real) - zeros[block]) * scales[block]
        return (codes[at] - (zeros[block] if zeros else 1 << bits - 1)).to(real) * scales[block]

    def term(at: Point, k: Point) -> Term:
        return x[(*at[:-1], *k)] * weight[(at[-1], *k)]

    one_of("bits", bits, 2, 4, 8)
    one_of("accuracy_level", accuracy_level, *range(_INT8_ACCURACY + 1))
    require(min(depth, columns, block_size) > 0, "its K, N and block_size must be positive")
    require(x.dtype.is_float and x.dtype == scales.dtype, "it needs floats of its scales' type")
    problem = f"its input's shape, {list(x.shape)}, does not end in K={depth}"
    graph.same_shape(x.shape[-1:], [depth], problem)
    require(block_size * bits % 8 == 0, f"a block of {block_size} does not fill whole bytes")
    x, real, blocks = graph.current(x), x.dtype.wide, -(-depth // block_size)
    packed = _as_rows(graph, packed, "weights", columns, blocks * block_size * bits // 8)
    codes = _codes_of_rows(graph, packed, depth, bits)
    scales, zeros = _as_rows(graph, scales, "scales", columns, blocks), None
    if zero_points and zero_points.dtype.is_float:
        zeros = _as_rows(graph, zero_points, "zero points", columns, blocks)
    elif zero_points:
        zero_points = _as_rows(graph, zero_points, "zero points", columns, -(-blocks * bits // 8))
        zeros = _codes_of_rows(graph, zero_points, blocks, bits)
    weight = graph.define((columns, depth), weight_at)
    if accuracy_level == _INT8_ACCURACY:
        x = rounded_in_blocks(graph, x, depth, block_size)
    return plus_bias(graph, graph.reduce(Op.ADD, (*x.shape[:-1], columns), [depth], term), bias)
