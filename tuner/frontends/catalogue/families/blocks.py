"""Pieces of well-known networks, each as one operator."""

from typing import Literal

from tuner.frontends.catalogue.fields import Count, Finite, NumberType, Size
from tuner.frontends.catalogue.operator import GraphOperator, OperatorGraph
from tuner.nn import blocks
from tuner.nn.checks import require
from tuner.nn.terms import Tensor

_DENSE_BLOCKS, _INNER_LAYERS = 3, 4


class _OnFeatures(GraphOperator):
    leading = ("kind", "n")

    n: Size = 1
    c: Size
    h: Size
    w: Size

    def features(self, graph: OperatorGraph) -> Tensor:
        return graph.input("x", (self.n, self.c, self.h, self.w))

    @staticmethod
    def filters(graph: OperatorGraph, name: object, made: int, read: int) -> blocks.Filters:
        weight = graph.weight(f"weight{name}", (made, read, 3, 3))
        return blocks.Filters(weight, graph.weight(f"bias{name}", (made,)))


class Rrdb(_OnFeatures):
    """ESRGAN's residual-in-residual dense block: three dense blocks of five 3x3 convolutions."""

    example = "c=64 h=64 w=64"

    growth: Size = 32
    """The channels that each of a block's first four layers adds."""
    slope: Finite = 0.2
    """Of the leaky ReLU after those."""
    scale: Finite = 0.2
    """Multiplies each block's result, and the whole's, before its input is added."""

    def define(self, graph: OperatorGraph) -> Tensor:
        def block(number: int) -> list[blocks.Filters]:
            made = [*[self.growth] * _INNER_LAYERS, self.c]
            return [
                self.filters(graph, f"{number}_{layer}", own, self.c + layer * self.growth)
                for layer, own in enumerate(made)
            ]

        x, layers = self.features(graph), [*map(block, range(_DENSE_BLOCKS))]
        return blocks.residual_in_residual(graph, x, layers, self.slope, self.scale)


class SuperResolution(_OnFeatures):
    """EDSR's `basic` residual block, or its `last`, which shuffles channels into pixels."""

    example = "kind=basic c=64 h=96 w=96"

    kind: Literal["basic", "last"]
    scale: Finite = 1
    """For `basic`: multiplies the second convolution's result before `x` is added."""
    factor: Count = 2
    """For `last`: how many times each side grows."""
    colors: Size = 3
    """For `last`: the result's channels."""

    def define(self, graph: OperatorGraph) -> Tensor:
        x, is_basic = self.features(graph), self.kind == "basic"
        foreign = {"factor", "colors"} if is_basic else {"scale"}
        for name in self.model_dump(include=foreign, exclude_defaults=True, warnings=False):
            require(False, f"{name}: the {self.kind} block has none")
        first = self.filters(graph, 0, self.c * (1 if is_basic else self.factor**2), self.c)
        second = self.filters(graph, 1, self.c if is_basic else self.colors, self.c)
        if is_basic:
            return blocks.residual_block(graph, x, first, second, self.scale)
        return blocks.upsampling_block(graph, x, first, second, self.factor)


class SquadHead(GraphOperator):
    """BERT's head for questions: each token's logit as the answer's `start`, and as its `end`."""

    example = "batch=8 tokens=384 width=768"

    batch: Size = 1
    tokens: Size
    width: Size

    def define(self, graph: OperatorGraph) -> dict[str, Tensor]:
        x = graph.input("x", (self.batch, self.tokens, self.width))
        weight, bias = graph.input("weight", (2, self.width)), graph.input("bias", (2,))
        return dict(zip(("start", "end"), blocks.answer_span(graph, x, weight, bias), strict=True))


class ContinuationIndicator(GraphOperator):
    """Caffe's marks for a recurrent layer: 0 at each sequence's first step, and 1 after it."""

    example = "steps=512 batch=256"

    dtype: NumberType = "float32"  # type: ignore[assignment]
    steps: Size
    batch: Size = 1

    def define(self, graph: OperatorGraph) -> Tensor:
        return blocks.continuation_indicator(graph, self.steps, self.batch, graph.dtype)


OPERATORS = {
    "rrdb": Rrdb,
    "super_resolution": SuperResolution,
    "squad_head": SquadHead,
    "continuation_indicator": ContinuationIndicator,
}
