"""The parts of a transformer."""

from typing import Literal

from tuner.catalogue.operator import Epsilon, GraphOperator, OperatorGraph, Size
from tuner.graph.onnx_import.operators.linear import gemm
from tuner.graph.onnx_import.operators.normalization import layer_norm
from tuner.graph.terms import Tensor, Term, apply
from tuner.ir.value import Op


class FeedForward(GraphOperator):
    """Two dense layers with an activation between them, a residual and a layer norm."""

    example = "tokens=128 width=768 hidden=3072"

    tokens: Size
    width: Size
    hidden: Size
    norm: Literal["pre", "post"] = "post"
    """Whether the layer norm comes before the layers, or after the residual."""
    epsilon: Epsilon = 1e-5

    def define(self, graph: OperatorGraph) -> Tensor:
        def dense(name: str, x: Tensor, size: int) -> Tensor:
            weight = graph.weight(f"{name}_weight", (size, x.shape[-1]))
            return gemm(graph, x, weight, graph.weight(f"{name}_bias", (size,)), transB=1)

        x = graph.input("x", (self.tokens, self.width))
        gamma, beta = (graph.weight(name, (self.width,)) for name in ("gamma", "beta"))
        inner = layer_norm(graph, x, gamma, beta)[0] if self.norm == "pre" else x
        inner = graph.map(lambda v: apply(Op.GELU, v), dense("up", inner, self.hidden))
        out = graph.map(Term.__add__, dense("down", inner, self.width), x)
        return layer_norm(graph, out, gamma, beta)[0] if self.norm == "post" else out


OPERATORS = {"feed_forward": FeedForward}
