"""Scaled dot-product attention, with grouped heads, masks and a cache."""

import math

from tuner.base.dtypes import DType
from tuner.ir.sizes import Size
from tuner.ir.value import FromIndex, Op
from tuner.nn.builder import Graph
from tuner.nn.checks import one_of, require
from tuner.nn.moments import reduce_along
from tuner.nn.movement import concat, reshaped, transpose
from tuner.nn.normalization import softmax
from tuner.nn.terms import Point, Tensor, Term, apply, fixed, nonnegative, number, where

_HEADS_SECOND = (0, 2, 1, 3)
_KEYS = [3]


def attention(
    graph: Graph,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    lengths: Tensor | None = None,
    *,
    is_causal: bool = False,
    q_num_heads: int | None = None,
    kv_num_heads: int | None = None,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: DType | None = None,
    qk_matmul_output_mode: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> list[Tensor]:
    """The result, the keys and values with their past, and the scores at the stage asked for."""
    one_of("qk_matmul_output_mode", qk_matmul_output_mode, 0, 1, 2, 3)
    require(q.rank == k.rank == v.rank in (3, 4), "its inputs need three axes each, or four")
    require(min(left_window_size, right_window_size) >= -1, "a window size is below -1")
    require(not (past_key and lengths), "it has both a past and lengths")
    if softmax_precision is not None:
        is_enough = softmax_precision.size <= q.dtype.wide.size
        require(is_enough, "a softmax_precision beyond its inputs' is not supported")
    if is_packed := q.rank == 3:
        q = split_heads(graph, q, q_num_heads)
        k, v = (split_heads(graph, x, kv_num_heads) for x in (k, v))
    k, v = with_past(graph, k, v, past_key, past_value)
    scores = scores_of(graph, q, k, v, scale)
    limited = capped(graph, scores, softcap)
    window = left_window_size, 0 if is_causal else right_window_size
    past = past_key.shape[2] if past_key else 0
    bias = _bias(graph, scores, mask, lengths, past, window)
    biased = graph.map(Term.__add__, limited, bias) if bias else limited
    weights = _softmax(graph, biased, bias)
    result = weighted_values(graph, weights, v)
    result = merge_heads(graph, result) if is_packed else result
    stage = (scores, limited, biased, weights)[qk_matmul_output_mode]
    return [result, graph.current(k), graph.current(v), stage]


def with_past(
    graph: Graph, k: Tensor, v: Tensor, past_key: Tensor | None, past_value: Tensor | None
) -> tuple[Tensor, Tensor]:
    require(bool(past_key) == bool(past_value), "it needs both past keys and past values")
    if past_key and past_value:
        return concat(graph, past_key, k, axis=2), concat(graph, past_value, v, axis=2)
    return k, v


def scores_of(graph: Graph, q: Tensor, k: Tensor, v: Tensor, scale: float | None) -> Tensor:
    """Checks that all three, each [batch, heads, tokens, depth], fit together."""

    def score(at: Point, inner: Point) -> Term:
        return q[(*at[:3], *inner)] * k[at[0], at[1] // sharing, at[3], inner[0]]

    batch, heads, queries, depth = q.shape
    problem = f"the shapes {list(q.shape)}, {list(k.shape)} and {list(v.shape)} do not fit together"
    graph.same_shape((*k.shape[:3], k.shape[0], k.shape[3]), (*v.shape[:3], batch, depth), problem)
    q, k = graph.current(q), graph.current(k)
    batch, heads, queries, depth = q.shape
    require(0 not in k.shape[1::2] and fixed(heads) % fixed(k.shape[1]) == 0, problem)
    sharing, shape = heads // k.shape[1], (batch, heads, queries, k.shape[2])
    factor = _usual_scale(depth, q.dtype.wide) if scale is None else scale
    return graph.map(lambda s: s * factor, graph.reduce(Op.ADD, shape, [depth], score))


def capped(graph: Graph, scores: Tensor, softcap: float) -> Tensor:
    if softcap > 0:
        return graph.map(lambda s: apply(Op.TANH, s / softcap) * softcap, scores)
    return scores


def weighted_values(graph: Graph, weights: Tensor, v: Tensor) -> Tensor:
    def weighted(at: Point, inner: Point) -> Term:
        return weights[(*at[:3], *inner)] * v[at[0], at[1] // sharing, inner[0], at[3]]

    sharing = weights.shape[1] // graph.resolve(v.shape[1])
    return graph.reduce(Op.ADD, (*weights.shape[:3], v.shape[3]), weights.shape[3:], weighted)


def merge_heads(graph: Graph, x: Tensor) -> Tensor:
    batch, heads, tokens, depth = x.shape
    return reshaped(graph, transpose(graph, x, perm=_HEADS_SECOND), (batch, tokens, heads * depth))


def _usual_scale(depth: Size, dtype: DType) -> Term | float:
    if isinstance(depth, int):
        return 1 / math.sqrt(depth)
    return 1 / apply(Op.SQRT, number(depth, dtype))


def split_heads(graph: Graph, x: Tensor, heads: int | None) -> Tensor:
    heads = heads or 0
    require(heads > 0, problem := f"{x.shape[2]} is not {heads} equal heads")
    graph.same(x.shape[2] % heads, 0, problem)
    split = reshaped(graph, x, (*x.shape[:2], heads, x.shape[2] // heads))
    return transpose(graph, split, perm=_HEADS_SECOND)


def _bias(
    graph: Graph,
    scores: Tensor,
    mask: Tensor | None,
    lengths: Tensor | None,
    past: Size,
    window: tuple[int, int],
) -> Tensor | None:
    """What is added to the scores, with no more elements than its parts need."""

    def barred_unless(is_seen: Term) -> Term:
        return where(is_seen, number(0, scores.dtype), -math.inf)

    def from_mask(given: Tensor, at: Point) -> Term:
        value = given[at]
        value = barred_unless(value) if given.dtype == DType.BOOL else value.to(scores.dtype)
        return where(nonnegative(at[-1] * -1 + (given.shape[-1] - 1)), value, -math.inf)

    def from_position(at: Point) -> Term:
        behind, is_seen = Term(FromIndex(at[2] - at[3] + past, DType.INT64)), nonnegative()
        if lengths:
            behind += lengths[at[0]] - queries
            is_seen = Term(FromIndex(at[3], DType.INT64)) < lengths[at[0]]
        if left >= 0:
            is_seen &= apply(Op.LE, behind, left)
        if right >= 0:
            is_seen &= apply(Op.LE, -right, behind)
        return barred_unless(is_seen)

    (batch, _, queries, keys), (left, right), parts = scores.shape, window, []
    if mask:
        padded = (*mask.shape[:-1], keys)
        problem = (
            f"a mask of shape {list(mask.shape)} does not fit the scores' {list(scores.shape)}"
        )
        require(0 < mask.rank <= 4, problem)
        graph.at_least(keys, mask.shape[-1], problem)
        graph.same_shape(graph.broadcast(padded, scores.shape), scores.shape, problem)
        whole = graph.define(padded, lambda at: from_mask(mask, at))
        parts.append(reshaped(graph, whole, (*[1] * (4 - mask.rank), *padded)))
    if lengths or max(window) >= 0:
        if lengths:
            graph.same_shape(lengths.shape, [batch], "it needs a length for each sequence")
        shape = (batch if lengths else 1, 1, queries if max(window) >= 0 else 1, keys)
        parts.append(graph.define(shape, from_position))
    return graph.map(Term.__add__, *parts) if len(parts) > 1 else next(iter(parts), None)


def _softmax(graph: Graph, x: Tensor, bias: Tensor | None) -> Tensor:
    """A query that the bias bars from every key gets zeros."""
    weights = softmax(graph, x, _KEYS)
    if not bias:
        return weights
    most = reduce_along(graph, Op.MAX, bias.shape, _KEYS, lambda at: bias[at])
    return graph.map(lambda w, most: where(apply(Op.EQ, most, -math.inf), 0, w), weights, most)
