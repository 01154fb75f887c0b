"""Operators from bytes to bytes, each with a scale and a zero point. Only products stay whole."""

from collections.abc import Callable
from functools import partial

from tuner.base.dtypes import DType
from tuner.ir.sizes import product
from tuner.nn import activations, arithmetic, movement, normalization, windows
from tuner.nn.builder import Graph
from tuner.nn.checks import require
from tuner.nn.fused import plus_bias
from tuner.nn.quantized import dequantize, dynamic_quantize, quantize, sums_and_scales
from tuner.nn.terms import Tensor

_SOFTMAX_OF_ONE_AXIS = 13


def _single(graph: Graph, *parameters: Tensor | None) -> None:
    for parameter in filter(None, parameters):
        graph.same(product(parameter.shape), 1, "it needs one scale and zero point for a tensor")


def _real(graph: Graph, x: Tensor, scale: Tensor, zero_point: Tensor | None) -> Tensor:
    require(x.dtype in (DType.INT8, DType.UINT8), f"it does not take {x.dtype}")
    _single(graph, scale, zero_point)
    return dequantize(graph, x, scale, zero_point)


def _bytes(
    graph: Graph, y: Tensor, scale: Tensor, zero_point: Tensor | None, dtype: DType
) -> Tensor:
    _single(graph, scale, zero_point)
    require(not zero_point or zero_point.dtype == dtype, "a zero point's type is not its data's")
    return quantize(graph, y, scale, zero_point, output_dtype=dtype)


def binary(
    name: str,
    graph: Graph,
    a: Tensor,
    a_scale: Tensor,
    a_zero_point: Tensor | None,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor | None,
    c_scale: Tensor,
    c_zero_point: Tensor | None = None,
) -> Tensor:
    operands = _real(graph, a, a_scale, a_zero_point), _real(graph, b, b_scale, b_zero_point)
    return _bytes(graph, arithmetic.BINARY[name](graph, *operands), c_scale, c_zero_point, a.dtype)


def unary(
    function: Callable[[Graph, Tensor], Tensor],
    graph: Graph,
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor | None,
    y_scale: Tensor,
    y_zero_point: Tensor | None = None,
) -> Tensor:
    y = function(graph, _real(graph, x, x_scale, x_zero_point))
    return _bytes(graph, y, y_scale, y_zero_point, x.dtype)


def leaky_relu(
    graph: Graph,
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor | None,
    y_scale: Tensor,
    y_zero_point: Tensor | None = None,
    *,
    alpha: float = 0.01,
) -> Tensor:
    function = partial(activations.leaky_relu, alpha=alpha)
    return unary(function, graph, x, x_scale, x_zero_point, y_scale, y_zero_point)


def softmax(
    graph: Graph,
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor | None,
    y_scale: Tensor,
    y_zero_point: Tensor,
    *,
    opset: int,
    axis: int = -1,
) -> Tensor:
    """As ONNX's of that opset."""
    axes = [x.axis(axis)] if opset >= _SOFTMAX_OF_ONE_AXIS else range(x.axis(axis), x.rank)
    function = partial(normalization.softmax, axes=axes)
    return unary(function, graph, x, x_scale, x_zero_point, y_scale, y_zero_point)


def _pooled(
    pool: Callable[[Graph, Tensor], Tensor], channels_last: bool, graph: Graph, x: Tensor
) -> Tensor:
    require(x.rank > 2, "its input needs three axes or more")
    if not channels_last:
        return pool(graph, x)
    y = pool(graph, movement.transpose(graph, x, perm=(0, x.rank - 1, *range(1, x.rank - 1))))
    return movement.transpose(graph, y, perm=(0, *range(2, x.rank), 1))


def average_pool(
    graph: Graph,
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor | None,
    y_scale: Tensor,
    y_zero_point: Tensor | None = None,
    *,
    window: windows.Window,
    count_include_pad: bool = False,
    channels_last: bool = False,
) -> Tensor:
    pool = partial(windows.average_pool, window=window, count_include_pad=count_include_pad)
    function = partial(_pooled, pool, channels_last)
    return unary(function, graph, x, x_scale, x_zero_point, y_scale, y_zero_point)


def global_average_pool(
    graph: Graph,
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
    *,
    channels_last: bool = False,
) -> Tensor:
    function = partial(_pooled, windows.global_average_pool, channels_last)
    return unary(function, graph, x, x_scale, x_zero_point, y_scale, y_zero_point)


def concat(
    graph: Graph, y_scale: Tensor, y_zero_point: Tensor, *inputs: Tensor, axis: int
) -> Tensor:
    require(bool(inputs) and len(inputs) % 3 == 0, "each part needs a scale and a zero point")
    reals = (_real(graph, *inputs[at : at + 3]) for at in range(0, len(inputs), 3))
    parts = [_bytes(graph, part, y_scale, y_zero_point, inputs[0].dtype) for part in reals]
    return movement.concat(graph, *parts, axis=axis)


def select(
    graph: Graph,
    condition: Tensor,
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor,
    y: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
    z_scale: Tensor,
    z_zero_point: Tensor,
) -> Tensor:
    sides = _real(graph, x, x_scale, x_zero_point), _real(graph, y, y_scale, y_zero_point)
    z = arithmetic.select(graph, condition, *sides)
    return _bytes(graph, z, z_scale, z_zero_point, x.dtype)


def _scaled(graph: Graph, sums: Tensor, scales: tuple[Tensor, Tensor], alpha: float = 1) -> Tensor:
    factor = graph.map(lambda a, b: a * alpha * b, *scales)
    graph.same_shape(graph.broadcast(factor.shape, sums.shape), sums.shape, "its scales do not fit")
    return graph.map(lambda total, factor: total.to(DType.FLOAT32) * factor, sums, factor)


def gemm(
    graph: Graph,
    a: Tensor,
    a_scale: Tensor,
    a_zero_point: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor,
    c: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero_point: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Tensor:
    """`c` is in the sums' units. Without a scale of its own, the result is float32."""
    require(a.rank == b.rank == 2, "it needs two matrices")
    require(bool(y_scale) == bool(y_zero_point), "it needs y_scale and y_zero_point, or neither")
    a = movement.transpose(graph, a) if transpose_a else a
    b = movement.transpose(graph, b) if transpose_b else b
    sums, scales = sums_and_scales(graph, a, a_scale, a_zero_point, b, b_scale, b_zero_point)
    if c:
        require(c.dtype == DType.INT32, f"its C must be int32, not {c.dtype}")
        problem = f"C does not broadcast to {list(sums.shape)}"
        graph.same_shape(graph.broadcast(c.shape, sums.shape), sums.shape, problem)
        sums = graph.map(lambda total, bias: total + bias.to(total.value.dtype), sums, c)
    y = _scaled(graph, sums, scales, alpha)
    if y_scale and y_zero_point:
        return _bytes(graph, y, y_scale, y_zero_point, y_zero_point.dtype)
    return y


def matmul_to_float(
    graph: Graph,
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero_point: Tensor | None = None,
    b_zero_point: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    sums, scales = sums_and_scales(graph, a, a_scale, a_zero_point, b, b_scale, b_zero_point)
    return plus_bias(graph, _scaled(graph, sums, scales), bias)


def dynamic_matmul(
    graph: Graph,
    a: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    whole, scale, zero_point = dynamic_quantize(graph, a)
    return matmul_to_float(graph, whole, b, scale, b_scale, zero_point, b_zero_point, bias)
