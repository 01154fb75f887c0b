"""Steps that ONNX Runtime's optimiser joins into one operator."""

from tuner.nn.activations import gelu
from tuner.nn.builder import Graph
from tuner.nn.checks import require
from tuner.nn.linear import matmul
from tuner.nn.movement import transpose
from tuner.nn.normalization import layer_norm, rms_norm
from tuner.nn.terms import Tensor, Term


def plus_bias(graph: Graph, x: Tensor, bias: Tensor | None) -> Tensor:
    """Along its last axis."""
    if not bias:
        return x
    problem = f"a bias of shape {list(bias.shape)} does not fit {list(x.shape)}"
    graph.same_shape(bias.shape, x.shape[-1:], problem)
    return graph.map(Term.__add__, x, bias)


def biased_gelu(approximate: str, graph: Graph, x: Tensor, bias: Tensor | None = None) -> Tensor:
    return gelu(graph, plus_bias(graph, x, bias), approximate=approximate)


def _with_skip(graph: Graph, x: Tensor, skip: Tensor, bias: Tensor | None) -> Tensor:
    total = graph.map(Term.__add__, x, skip)
    graph.same_shape(total.shape, x.shape, f"its skip does not broadcast to {list(x.shape)}")
    return plus_bias(graph, total, bias)


def skip_layer_norm(
    graph: Graph,
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Tensor | None]:
    """The result, two statistics that only training needs, and the sum before normalising."""
    total = _with_skip(graph, x, skip, bias)
    return [layer_norm(graph, total, gamma, beta, epsilon=epsilon)[0], None, None, total]


def skip_rms_norm(
    graph: Graph,
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Tensor | None]:
    """With the results of `skip_layer_norm`."""
    total = _with_skip(graph, x, skip, bias)
    return [rms_norm(graph, total, gamma, epsilon=epsilon), None, None, total]


def transposed_matmul(
    graph: Graph,
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transpose_a: bool = False,
    transpose_b: bool = False,
    rows_first_a: bool = False,
    rows_first_b: bool = False,
) -> Tensor:
    """An operand with its rows first has its batch axes between its rows and its columns."""

    def arranged(x: Tensor, has_rows_first: bool, is_turned: bool) -> Tensor:
        order = list(range(x.rank))
        if has_rows_first:
            require(a.rank == b.rank > 2, "transBatch needs operands of one rank, three or more")
            order.insert(-1, order.pop(0))
        if is_turned:
            order[-2:] = reversed(order[-2:])
        return x if order == sorted(order) else transpose(graph, x, perm=order)

    require(a.dtype.is_float, f"it does not take {a.dtype}")
    # ONNX Runtime gives something other than the product for this.
    require(not (transpose_a and a.rank > b.rank == 1), "transA is not supported with a vector B")
    sums = matmul(
        graph, arranged(a, rows_first_a, transpose_a), arranged(b, rows_first_b, transpose_b)
    )
    return sums if alpha == 1 else graph.map(lambda total: total * alpha, sums)
