"""Causal attention as ONNX Runtime's decoders have it, with shared heads and a growing past."""

from tuner.base.dtypes import DType
from tuner.base.errors import InputError
from tuner.ir.index import ZERO, constant
from tuner.ir.size_bounds import is_positive
from tuner.ir.sizes import Size, product, value_of
from tuner.ir.value import Op
from tuner.nn.attention import split_heads, with_past
from tuner.nn.builder import Graph
from tuner.nn.checks import one_of, require
from tuner.nn.known import sizes_of
from tuner.nn.movement import reshaped, split_along, stacked
from tuner.nn.multi_head import attend, causal_bias
from tuner.nn.positions import counted
from tuner.nn.rotary import angles_at, angles_from, rotated
from tuner.nn.terms import Point, Tensor, Term, nonnegative, where

_UNUSED_ROOM = "a past with unused room is not supported"


def _extremes(graph: Graph, x: Tensor, typical: int) -> list[Size]:
    """Its least and greatest element. A run pauses for them once, however many nodes ask."""
    if (name := f"extremes of {x.name}") not in graph.ratios:
        row = reshaped(graph, x, [product(x.shape)])
        ends = [graph.reduce(op, (), row.shape, lambda _, at: row[at]) for op in (Op.MIN, Op.MAX)]
        found = sizes_of(graph, stacked(graph, ends, 0), typical)
        graph.ratios[name] = [(size, 1) for size in found]
    return [ratio[0] for ratio in graph.ratios[name] if ratio]


def _require_full_past(
    graph: Graph, last_positions: Tensor, stated_total: Tensor, past: Size, tokens: Size
) -> None:
    """Padding on the right of a first prompt does no harm, since no real token can see it."""
    total = past + tokens
    require(product(stated_total.shape) == 1, "its total_sequence_length must be one number")
    [stated] = sizes_of(graph, stated_total, value_of(total))
    problem = f"total_sequence_length must count the past and the new tokens; {_UNUSED_ROOM}"
    total = graph.same(stated, total, problem)
    least, greatest = _extremes(graph, last_positions, max(value_of(total) - 1, 0))
    problem = (
        "seqlens_k must be total_sequence_length - 1 for every sequence, or less in a first "
        f"prompt that is padded on the right; {_UNUSED_ROOM}"
    )
    graph.at_least(total - 1, greatest, problem)
    graph.at_least(least, is_positive(past) * (total - 1), problem)


def _positions(graph: Graph, given: Tensor, q: Tensor, past: Size) -> Tensor:
    """For a first prompt, ONNX Runtime counts up from the very first of them."""

    def element(at: Point) -> Term:
        first = given[ZERO, ZERO].to(DType.INT64) + counted(at[1], DType.INT64)
        return where(nonnegative(constant(past - 1)), given[at].to(DType.INT64), first)

    require(given.dtype.is_integer, "its position_ids must be integers")
    shape = graph.same_shape(given.shape, q.shape[::2], "it needs a position for each token")
    return graph.define(shape, element)


def grouped_query_attention(
    graph: Graph,
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    seqlens_k: Tensor,
    total_sequence_length: Tensor,
    cos_cache: Tensor | None = None,
    sin_cache: Tensor | None = None,
    position_ids: Tensor | None = None,
    attention_bias: Tensor | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    local_window_size: int = -1,
    do_rotary: bool = False,
    rotary_interleaved: bool = False,
    smooth_softmax: int = 0,
) -> list[Tensor]:
    """The result, and the keys and values with their past. The query may hold all three inputs."""
    one_of("smooth_softmax", smooth_softmax, 0, -1)
    require(local_window_size == -1 or local_window_size > 0, "its window must be -1 or positive")
    require(bool(key) == bool(value), "it needs both keys and values, or neither")
    require(all(x.rank == 3 for x in (query, key, value) if x), "its inputs need three axes each")
    require(not past_key or past_key.rank == 4, "its past needs four axes")
    require(min(num_heads, kv_num_heads) > 0, "its numbers of heads must be positive")
    counts = num_heads, kv_num_heads, kv_num_heads
    if not (key and value):
        depth = query.shape[2] // sum(counts)
        query, key, value = split_along(
            graph, query, [n * depth for n in counts], axis=2, outputs=3
        )
    tokens = graph.same(query.shape[1], key.shape[1], "it needs as many new keys as queries")
    q, k, v = (split_heads(graph, x, n) for x, n in zip((query, key, value), counts, strict=True))
    past = past_key.shape[2] if past_key else 0
    require(seqlens_k.dtype.is_integer, "its seqlens_k must be integers")
    graph.same(product(seqlens_k.shape), q.shape[0], "seqlens_k needs a number for each sequence")
    _require_full_past(graph, seqlens_k, total_sequence_length, past, tokens)
    if do_rotary:
        if not (cos_cache and sin_cache):
            raise InputError("do_rotary=1 needs cos_cache and sin_cache")
        if position_ids:
            angles = angles_at(
                graph, cos_cache, sin_cache, _positions(graph, position_ids, q, past)
            )
        else:
            angles = angles_from(graph, cos_cache, sin_cache, past, tokens)
        q, k = (rotated(graph, x, angles, rotary_interleaved) for x in (q, k))
    k, v = with_past(graph, k, v, past_key, past_value)
    order = causal_bias(graph, q, k.shape[2], local_window_size)
    return [attend(graph, q, k, v, [order, attention_bias], scale, softcap), k, v]
