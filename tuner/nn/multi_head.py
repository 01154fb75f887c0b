"""Attention as ONNX Runtime's encoders have it, with masks of integers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from tuner.base.errors import UnsupportedError
from tuner.ir.index import constant
from tuner.ir.sizes import Size
from tuner.nn.arithmetic import cast
from tuner.nn.attention import (
    capped,
    merge_heads,
    scores_of,
    split_heads,
    weighted_values,
    with_past,
)
from tuner.nn.builder import Graph
from tuner.nn.checks import require
from tuner.nn.fused import plus_bias
from tuner.nn.linear import matmul
from tuner.nn.movement import concat, split_along, stacked
from tuner.nn.normalization import softmax
from tuner.nn.positions import counted
from tuner.nn.terms import Numbers, Point, Tensor, Term, nonnegative, number, where


@dataclass(frozen=True)
class Scoring:
    scale: float = 0.0
    """Zero stands for one over the root of a head's depth."""
    mask_filter_value: float = -10000.0
    unidirectional: bool = False


def attend(
    graph: Graph,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    biases: Sequence[Tensor | None],
    scale: float,
    softcap: float = 0.0,
) -> Tensor:
    """From heads that are split to heads that are merged. The biases broadcast to the scores."""
    require(q.dtype.is_float, f"it does not take {q.dtype}")
    scores = capped(graph, scores_of(graph, q, k, v, scale or None), softcap)
    if given := [bias for bias in biases if bias]:
        for bias in given:
            problem = f"a bias of shape {list(bias.shape)} does not fit {list(scores.shape)}"
            graph.same_shape(graph.broadcast(bias.shape, scores.shape), scores.shape, problem)
        total = reduce(lambda a, b: graph.map(Term.__add__, a, b), given)
        scores = graph.map(Term.__add__, scores, total)
    return merge_heads(graph, weighted_values(graph, softmax(graph, scores, [3]), v))


def causal_bias(graph: Graph, q: Tensor, keys: Size, window: int = -1) -> Tensor:
    """The queries are the last tokens. A window counts the query's own."""

    def element(at: Point) -> Term:
        behind = at[2] - at[3] + (keys - q.shape[2])
        is_seen = nonnegative(behind, *[behind * -1 + (window - 1)] * (window > 0))
        return where(is_seen, number(0, q.dtype.wide), -math.inf)

    return graph.define((1, 1, q.shape[2], keys), element)


def _mask_bias(graph: Graph, mask: Tensor, q: Tensor, keys: Size, fill: float) -> Tensor:
    """A mask has a number for each key, or each sequence's end, or all ends and then all starts."""

    def is_seen(at: Point) -> Term:
        if mask.rank > 1:
            return mask[(at[0], *at[5 - mask.rank :])] > 0
        key = counted(at[3], mask.dtype.wide)
        is_before_end = key < mask[at[0]]
        return is_before_end & ~(key < mask[at[0] + batch]) if has_starts else is_before_end

    require(mask.dtype.is_integer, f"its mask must hold integers, not {mask.dtype}")
    mask, (batch, _, queries, _) = graph.current(mask), graph.current(q).shape
    if mask.rank > 3 or mask.shape == (3 * batch + 2,):
        raise UnsupportedError(f"a mask of shape {list(mask.shape)} is not supported")
    has_starts = mask.shape == (2 * batch,)
    shapes = {2: (batch, keys), 3: (batch, queries, keys)}
    problem = f"a mask of shape {list(mask.shape)} does not fit {batch} sequences of {keys} keys"
    graph.same_shape(mask.shape, shapes.get(mask.rank, [batch * (1 + has_starts)]), problem)
    shape = (batch, 1, queries if mask.rank == 3 else 1, keys)
    return graph.define(shape, lambda at: where(is_seen(at), number(0, q.dtype.wide), fill))


def _masked(
    graph: Graph,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    bias: Tensor | None,
    how: Scoring,
) -> Tensor:
    keys = k.shape[2]
    padding = mask and _mask_bias(graph, mask, q, keys, how.mask_filter_value)
    order = causal_bias(graph, q, keys) if how.unidirectional else None
    return attend(graph, q, k, v, [padding, order, bias], how.scale)


def multi_head_attention(
    graph: Graph,
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    key_padding_mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    *,
    num_heads: int,
    how: Scoring,
) -> list[Tensor]:
    """The result, and the keys and values with their past. Those of four axes get no bias."""

    def heads(x: Tensor, own_bias: Tensor | None) -> Tensor:
        if x.rank == 4:
            graph.same(x.shape[1], num_heads, f"{list(x.shape)} does not have {num_heads} heads")
            return x
        return split_heads(graph, cast(graph, plus_bias(graph, x, own_bias), x.dtype), num_heads)

    if not (key and value):
        raise UnsupportedError("it needs its inputs key and value; packed ones are not supported")
    is_sound = query.rank == 3 and key.rank == value.rank in (3, 4)
    require(is_sound, "its query needs three axes, and its key and value three or four each")
    parts, biases = (query, key, value), list[Tensor | None]([None] * 3)
    if bias:
        widths = [x.shape[-1] * (num_heads if x.rank == 4 else 1) for x in parts]
        biases[:] = split_along(graph, bias, widths, outputs=3)
    q, k, v = map(heads, parts, biases)
    if how.unidirectional:
        graph.same(q.shape[2], k.shape[2], "unidirectional=1 needs as many new keys as queries")
    k, v = with_past(graph, k, v, past_key, past_value)
    return [_masked(graph, q, k, v, key_padding_mask, attention_bias, how), k, v]


def self_attention(
    graph: Graph,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask_index: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Numbers | None = None,
    how: Scoring,
) -> list[Tensor]:
    """With its projections. Its past and its second result hold keys, and then values."""

    def half(both: Tensor, which: int) -> Tensor:
        return graph.define(both.shape[1:], lambda at: both[(constant(which), *at)])

    require(x.rank == 3 and weights.rank == 2, "it needs an input of three axes and a matrix")
    projected = cast(graph, plus_bias(graph, matmul(graph, x, weights), bias), x.dtype)
    parts = split_along(graph, projected, qkv_hidden_sizes, axis=2, outputs=3)
    q, k, v = (split_heads(graph, part, num_heads) for part in parts)
    if k.shape != v.shape:
        require(not past, "with a past, its keys and values must be of one size")
        return [_masked(graph, q, k, v, mask_index, attention_bias, how)]
    present = stacked(graph, [k, v], 0)
    if past:
        present = concat(graph, past, present, axis=3)
        k, v = half(present, 0), half(present, 1)
    return [_masked(graph, q, k, v, mask_index, attention_bias, how), present]
