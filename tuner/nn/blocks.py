"""Small pieces of well-known networks. Their convolutions keep an image's size."""

from collections.abc import Sequence
from typing import NamedTuple

from tuner.base.dtypes import DType
from tuner.ir.index import ZERO
from tuner.ir.sizes import Size
from tuner.nn.activations import UNARY, leaky_relu
from tuner.nn.arithmetic import cast, weighted_sum
from tuner.nn.builder import Graph
from tuner.nn.linear import gemm
from tuner.nn.movement import concat, depth_to_space
from tuner.nn.positions import counted
from tuner.nn.terms import Tensor
from tuner.nn.windows import Window, conv


class Filters(NamedTuple):
    weight: Tensor
    bias: Tensor

    def on(self, graph: Graph, x: Tensor) -> Tensor:
        pads = [side // 2 for side in self.weight.fixed_shape[2:]] * 2
        return conv(graph, x, self.weight, self.bias, window=Window(pads=pads))


def residual_in_residual(
    graph: Graph, x: Tensor, blocks: Sequence[Sequence[Filters]], slope: float, scale: float
) -> Tensor:
    """ESRGAN's. Each layer of a dense block reads the block's input and all earlier results."""
    result = x
    for *inner, last in blocks:
        seen = result
        for layer in inner:
            made = leaky_relu(graph, layer.on(graph, seen), alpha=slope)
            seen = concat(graph, seen, cast(graph, made, seen.dtype), axis=1)
        result = weighted_sum(graph, (scale, last.on(graph, seen)), (1, result))
    return weighted_sum(graph, (scale, result), (1, x))


def residual_block(
    graph: Graph, x: Tensor, first: Filters, second: Filters, scale: float
) -> Tensor:
    """EDSR's."""
    inner = UNARY["relu"](graph, first.on(graph, x))
    return weighted_sum(graph, (scale, second.on(graph, inner)), (1, x))


def upsampling_block(graph: Graph, x: Tensor, first: Filters, last: Filters, factor: int) -> Tensor:
    """EDSR's tail: the first layer's channels become pixels, from which the last makes colours."""
    return last.on(graph, depth_to_space(graph, first.on(graph, x), blocksize=factor, mode="CRD"))


def answer_span(graph: Graph, x: Tensor, weight: Tensor, bias: Tensor) -> list[Tensor]:
    """BERT's head for SQuAD: each token's logit as an answer's start, and as its end."""

    def part(number: int) -> Tensor:
        return graph.define(x.shape[:-1], lambda at: both[(*at, ZERO + number)])

    both = gemm(graph, x, weight, bias, transpose_b=True)
    return [part(0), part(1)]


def continuation_indicator(graph: Graph, steps: Size, batch: Size, dtype: DType) -> Tensor:
    return graph.define((steps, batch), lambda at: (counted(at[0]) > 0).to(dtype))
