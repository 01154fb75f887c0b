"""Tensors of integers that are narrower than a byte: dequantising them, and gathering from them."""

from dataclasses import dataclass, replace

from tuner.base.dtypes import DType
from tuner.base.errors import InputError
from tuner.ir.index import ZERO, flatten
from tuner.ir.sizes import Shape, Size, ceil_div, product
from tuner.ir.value import Op
from tuner.nn import quantized
from tuner.nn.builder import Graph
from tuner.nn.checks import one_of, require
from tuner.nn.indexing import gather
from tuner.nn.low_bit import code_in, field_of
from tuner.nn.movement import reshaped
from tuner.nn.positions import counted
from tuner.nn.terms import Point, Tensor, Term, apply, axis_within, with_item


@dataclass(frozen=True)
class Packed:
    """Its codes are never negative: a signed number's is that number plus `offset`."""

    octets: Tensor
    """In rows like its own, or else in one row."""
    shape: Shape
    bits: int
    is_signed: bool = False

    @property
    def per_byte(self) -> int:
        return 8 // self.bits

    @property
    def offset(self) -> int:
        return self.is_signed << self.bits - 1

    @property
    def has_rows(self) -> bool:
        return self.octets.rank == len(self.shape)

    def codes(self, graph: Graph) -> Tensor:
        def element(at: Point) -> Term:
            *row, k = at if self.has_rows else [flatten(at, self.shape)]
            byte = self.octets[(*row, k // self.per_byte)]
            return code_in(byte, k % self.per_byte, self.bits, self.offset)

        return graph.define(self.shape, element)

    def gathered(self, graph: Graph, indices: Tensor, axis: int) -> Tensor:
        """The codes that `gather` would pick. No others are decoded."""

        def element(at: Point) -> Term:
            first = flatten((*at[:axis], ZERO, *at[axis + indices.rank :]), self.shape)
            index = positions[at[axis : axis + indices.rank]]
            place = counted(first, DType.INT64) + index * product(self.shape[axis + 1 :])
            byte = apply(Op.FLOOR_DIV, place, self.per_byte)
            low = (apply(Op.BIT_AND, place, self.per_byte - 1) * self.bits).to(DType.INT32)
            moved = self.octets.take([ZERO], 0, byte).to(DType.INT32) / apply(Op.POW, 2, low)
            return field_of(moved, self.bits, self.offset)

        shape = (*self.shape[:axis], *indices.shape, *self.shape[axis + 1 :])
        if self.has_rows and axis < len(self.shape) - 1:
            rows = gather(graph, self.octets, indices, axis=axis)
            return replace(self, octets=rows, shape=shape).codes(graph)
        if self.octets.rank > 1:
            flat = reshaped(graph, self.octets, [product(self.octets.shape)])
            return replace(self, octets=flat).gathered(graph, indices, axis)
        positions = _from_start(graph, indices, self.shape[axis])
        return graph.define(shape, element)


Codes = Tensor | Packed


def _from_start(graph: Graph, indices: Tensor, extent: Size) -> Tensor:
    """Looked up, so that one that is out of range fails the run as it does in `gather`."""
    return gather(graph, graph.define([extent], lambda at: counted(at[0], DType.INT64)), indices)


def _zero_points_like(x: Packed, given: Codes | None) -> Packed | None:
    if given is None:
        return None
    if isinstance(given, Packed) and (given.bits, given.is_signed) == (x.bits, x.is_signed):
        return given
    raise InputError("a zero point's type is not its data's")


def dequantize(
    graph: Graph,
    x: Codes,
    x_scale: Tensor,
    x_zero_point: Codes | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: DType | None = None,
) -> Tensor:
    def element(at: Point) -> Term:
        centred = codes[at] - (spread(zeros, at) if zeros else offset)
        return (centred.to(dtype.wide) * spread(x_scale, at).to(dtype.wide)).to(dtype)

    if isinstance(x, Tensor):
        if isinstance(x_zero_point, Packed):
            raise InputError("a zero point's type is not its data's")
        return quantized.dequantize(
            graph,
            x,
            x_scale,
            x_zero_point,
            axis=axis,
            block_size=block_size,
            output_dtype=output_dtype,
        )
    dtype, zero_points = output_dtype or x_scale.dtype, _zero_points_like(x, x_zero_point)
    require(dtype.is_float, f"it does not give {dtype}")
    codes, zeros, offset = (
        x.codes(graph),
        zero_points.codes(graph) if zero_points else None,
        x.offset,
    )
    spread = quantized.spread_over(graph, codes, x_scale, zeros, axis=axis, block_size=block_size)
    return graph.define(x.shape, element)


def gather_blocks(
    graph: Graph,
    data: Codes,
    indices: Tensor,
    scales: Tensor,
    zero_points: Codes | None = None,
    *,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    block_size: int = 128,
    bits: int = 4,
) -> Tensor:
    """Dequantises what it gathers. A table of uint8 holds `bits` a code, along its last axis."""

    def element(at: Point) -> Term:
        block = at if axis == blocked else with_item(at, moved, at[moved] // block_size)
        centred = codes[at] - (zeros[block] if zeros else usual_zero)
        return centred.to(scales.dtype.wide) * factors[block]

    axis, blocked = (axis_within(a, len(data.shape)) for a in (gather_axis, quantize_axis))
    require(block_size > 0, "its block_size must be positive")
    require(scales.dtype.is_float, f"its scales must be floats, not {scales.dtype}")
    if isinstance(data, Packed):
        usual_zero = data.offset
    else:
        one_of("bits", bits, 2, 4, 8)
        is_usual = axis == 0 and blocked == data.rank - 1 > 0
        require(is_usual, "uint8 data needs gather_axis=0, and its last axis as quantize_axis")
        usual_zero = 1 << bits - 1
        data = _in_rows(graph, data, (*data.shape[:-1], data.shape[-1] * (8 // bits)), bits)
        if isinstance(zero_points, Tensor):
            zero_points = _in_rows(graph, zero_points, scales.shape, bits)
    blocks = with_item(data.shape, blocked, ceil_div(data.shape[blocked], block_size))
    zero_points = _zero_points_like(data, zero_points)
    for shape in (scales.shape, zero_points.shape if zero_points else blocks):
        problem = f"it needs scales and zero points of shape {list(blocks)}, not {list(shape)}"
        graph.same_shape(shape, blocks, problem)
    codes = data.gathered(graph, indices, axis)
    moved = blocked + (indices.rank - 1) * (blocked > axis)
    if axis == blocked:
        positions = _from_start(graph, indices, data.shape[axis])
        indices = graph.map(lambda position: apply(Op.FLOOR_DIV, position, block_size), positions)
    factors = gather(graph, scales, indices, axis=axis)
    zeros = zero_points.gathered(graph, indices, axis) if zero_points else None
    return graph.define(codes.shape, element)


def _in_rows(graph: Graph, octets: Tensor, shape: Shape, bits: int) -> Packed:
    require(octets.dtype == DType.UINT8, f"it does not take {octets.dtype}")
    wanted = (*shape[:-1], *(ceil_div(size * bits, 8) for size in shape[-1:]))
    problem = f"packed codes of shape {list(octets.shape)} do not fit {list(shape)}"
    graph.same_shape(octets.shape, wanted, problem)
    return Packed(octets, shape, bits)
