"""The first layer of a transformer: looking up its tokens."""

from tuner.base.dtypes import DType
from tuner.ir.value import Op
from tuner.nn.builder import Graph
from tuner.nn.checks import require
from tuner.nn.indexing import gather, with_positions
from tuner.nn.normalization import layer_norm
from tuner.nn.terms import Tensor, Term, apply, number, where


def rows_at(graph: Graph, table: Tensor, ids: Tensor) -> Tensor:
    """Unlike in `gather`, a negative id is out of range."""
    require(ids.dtype in (DType.INT32, DType.INT64), f"ids must be int32 or int64, not {ids.dtype}")
    return gather(graph, table, graph.map(lambda id_: where(id_ < 0, table.shape[0], id_), ids))


def embed_and_normalize(
    graph: Graph,
    input_ids: Tensor,
    segment_ids: Tensor | None,
    word_embedding: Tensor,
    position_embedding: Tensor,
    segment_embedding: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Tensor]:
    """The result, how many tokens each row of the mask has, and the sum before normalising."""

    def plus_rows(total: Tensor, table: Tensor, ids: Tensor) -> Tensor:
        problem = f"ids of shape {list(ids.shape)} do not fit {list(input_ids.shape)}"
        graph.same_shape(graph.broadcast(ids.shape, input_ids.shape), input_ids.shape, problem)
        return graph.map(Term.__add__, total, rows_at(graph, table, ids))

    require(input_ids.rank == 2 and gamma.rank == 1, "it needs a matrix of ids and a vector gamma")
    require(bool(segment_ids) == bool(segment_embedding), "it needs segments and their table both")
    for table in filter(None, (word_embedding, position_embedding, segment_embedding)):
        graph.same_shape(table.shape[1:], gamma.shape, "its tables do not fit its gamma")
    batch, tokens = input_ids.shape
    total = rows_at(graph, word_embedding, input_ids)
    if position_ids:
        total = plus_rows(total, position_embedding, position_ids)
    else:
        most = position_embedding.shape[0]
        graph.at_least(most, tokens, f"its table of positions ends after {most} tokens")
        total = with_positions(graph, total, position_embedding)
    if segment_ids and segment_embedding:
        total = plus_rows(total, segment_embedding, segment_ids)
    if mask:
        graph.same_shape(mask.shape, input_ids.shape, "its mask does not fit its ids")
        lengths = graph.reduce(
            Op.ADD, [batch], [tokens], lambda b, s: apply(Op.EQ, mask[(*b, *s)], 1).to(DType.INT32)
        )
    else:
        lengths = graph.define([batch], lambda _: number(0, DType.INT32))
    return [layer_norm(graph, total, gamma, beta, epsilon=epsilon)[0], lengths, total]
