"""The operators that ONNX asks for in a way of its own, or whose results are known at once."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from tuner.base.dtypes import DType
from tuner.base.errors import UnsupportedError
from tuner.frontends.onnx.handler import Given, Passed, dtype_of, scalar
from tuner.ir.functions import Array
from tuner.ir.sizes import Size, product
from tuner.nn import activations, arithmetic, fourier, normalization, padding, resize, selection
from tuner.nn.builder import Graph
from tuner.nn.checks import one_of, require
from tuner.nn.known import constant_value, size_tensor, sizes_of
from tuner.nn.movement import reshaped, transpose
from tuner.nn.recurrences import Cell, Layer, gru_cell, lstm_cell, rnn_cell
from tuner.nn.terms import Numbers, Sizes, Tensor, nonnegative, number

_LARGEST = float(np.finfo(np.float32).max)
_OverAxes = Callable[[Graph, Tensor, Collection[int]], Tensor]


def identity(graph: Graph, x: Passed) -> Passed:
    return x


def dropout(
    graph: Graph, x: Tensor, ratio: Tensor | None = None, training: Tensor | None = None
) -> list[Tensor]:
    """With its mask. Training drops nothing either if the ratio is zero."""
    if training:
        drops = graph.map(lambda r, t: t & (r > 0), ratio, training) if ratio else training
        if (known := constant_value(graph, drops.name)) is not None and known.any():
            raise UnsupportedError("training is not supported")
        for size in sizes_of(graph, drops, 0):
            graph.at_least(0, size, "training is not supported")
    return [x, graph.define(x.shape, lambda _: nonnegative())]


def dropout_with_float_mask(graph: Graph, x: Tensor) -> list[Tensor]:
    return [x, graph.define(x.shape, lambda _: number(1, x.dtype))]


def constant(
    graph: Graph,
    *,
    value: Array | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Numbers | None = None,
) -> Array:
    given = [] if value is None else [value]
    given += [np.array(v, np.float32) for v in (value_float, value_floats) if v is not None]
    given += [np.array(v, np.int64) for v in (value_int, value_ints) if v is not None]
    require(len(given) == 1, "it needs exactly one value")
    return given[0]


def constant_of_shape(graph: Graph, shape: Sizes, *, value: Array | None = None) -> Tensor:
    fill = number(0, DType.FLOAT32) if value is None else number(scalar(value), dtype_of(value))
    return graph.define(shape, lambda _: fill)


def shape_of(graph: Graph, x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return size_tensor(graph, x.shape[start:end], [len(x.shape[start:end])])


def size_of(graph: Graph, x: Tensor) -> Tensor:
    return size_tensor(graph, [product(x.shape)], [])


def cast(graph: Graph, x: Given, *, to: DType) -> Given:
    """A constant may have any numeric type, as weights stored in half precision do."""
    if isinstance(x, Tensor):
        return arithmetic.cast(graph, x, to)
    require(x.dtype.kind not in "OSUc", "strings and complex numbers are not supported")
    with np.errstate(all="ignore"):
        return x.astype(to.value, copy=False)


def cast_like(graph: Graph, x: Given, like: Tensor) -> Given:
    return cast(graph, x, to=like.dtype)


def clip_by_attributes(
    graph: Graph, x: Tensor, *, min: float = -_LARGEST, max: float = _LARGEST
) -> Tensor:
    return graph.map(lambda x: activations.clamp(x, min, max), x)


def pad_by_attributes(
    graph: Graph, x: Tensor, pads: Numbers, *, mode: str = "constant", value: float = 0.0
) -> Tensor:
    require(x.dtype.is_float or x.dtype.holds(value), f"its value, {value}, is no {x.dtype}")
    return padding.pad(graph, x, pads, graph.constant(np.array(value, x.dtype.value)), mode=mode)


def over_trailing_axes(function: _OverAxes, graph: Graph, x: Tensor, *, axis: int = 1) -> Tensor:
    return function(graph, x, range(x.axis(axis), x.rank))


def over_one_axis(function: _OverAxes, graph: Graph, x: Tensor, *, axis: int = -1) -> Tensor:
    return function(graph, x, [x.axis(axis)])


def dft_by_attribute(
    graph: Graph,
    x: Tensor,
    dft_length: Size | None = None,
    *,
    axis: int = 1,
    inverse: bool = False,
    onesided: bool = False,
) -> Tensor:
    return fourier.dft(graph, x, dft_length, axis, inverse=inverse, onesided=onesided)


def hardmax_of_rows(graph: Graph, x: Tensor, *, axis: int = 1) -> Tensor:
    rows = reshaped(graph, x, (*x.shape[: x.axis(axis)], product(x.shape[x.axis(axis) :])))
    return reshaped(graph, selection.hardmax(graph, rows), x.shape)


def batch_norm(
    graph: Graph, *tensors: Tensor, epsilon: float = 1e-5, training_mode: int = 0, outputs: int
) -> Tensor:
    """Older opsets ask for training by the number of outputs."""
    require(not training_mode and outputs == 1, "training is not supported")
    return normalization.batch_norm(graph, *tensors, epsilon=epsilon)


def layer_norm_alone(
    graph: Graph,
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
) -> Tensor:
    return normalization.layer_norm(graph, x, scale, bias, axis=axis, epsilon=epsilon)[0]


def quick_gelu(graph: Graph, x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return activations.swish(graph, x, alpha=alpha)


def resize_by_scales(graph: Graph, x: Tensor, scales: Tensor, *, mode: str = "nearest") -> Tensor:
    """Before opset 11. ONNX Runtime takes the later pixel where an axis shrinks."""
    one_of("mode", mode, "nearest", "linear")
    return resize.resize(
        graph, x, None, scales, mode=mode, coordinates="asymmetric", nearest_mode="by_scale"
    )


@dataclass(frozen=True)
class Recurrence:
    """The attributes of the recurrent operators."""

    activations: Sequence[str] = ()
    activation_alpha: Sequence[float] = ()
    activation_beta: Sequence[float] = ()
    clip: float | None = None
    direction: str = "forward"
    hidden_size: int | None = None
    layout: int = 0
    input_forget: bool = False
    linear_before_reset: bool = False


def recurrent(
    kind: str,
    graph: Graph,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    how: Recurrence,
) -> list[Tensor]:
    def turned(tensor: Tensor) -> Tensor:
        order = (1, 0, 2) if tensor.rank == 3 else (2, 0, 1, 3)
        return transpose(graph, tensor, perm=order) if how.layout else tensor

    one_of("layout", how.layout, 0, 1)
    require(how.hidden_size in (None, *r.shape[2:]), "hidden_size does not fit its weights")
    fits = not peepholes or (r.rank == 3 and peepholes.shape == (r.shape[0], 3 * r.shape[2]))
    require(fits, "its peepholes do not fit its weights")
    cells: dict[str, Cell] = {"RNN": rnn_cell(), "GRU": gru_cell(how.linear_before_reset)}
    cell = cells.get(kind) or lstm_cell(peepholes, how.input_forget)
    initial = [s and turned(s) for s in ([initial_h] if kind in cells else [initial_h, initial_c])]
    functions = how.activations, how.clip, how.activation_alpha, how.activation_beta
    layer = Layer(cell, w, r, bias, lengths, initial, how.direction, *functions)
    return [*map(turned, layer.run(graph, turned(x)))]
