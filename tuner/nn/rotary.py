"""Rotary position embeddings: pairs of a head's elements are turned by angles from two tables."""

from tuner.base.dtypes import DType
from tuner.ir.index import ZERO, Index
from tuner.ir.sizes import Size
from tuner.nn.attention import merge_heads, split_heads
from tuner.nn.builder import Graph
from tuner.nn.checks import require
from tuner.nn.embedding import rows_at
from tuner.nn.movement import reshaped
from tuner.nn.positions import counted
from tuner.nn.terms import Point, Tensor, Term, chosen, fixed, nonnegative, where

Angles = tuple[Tensor, Tensor]
"""Cosines and sines. Each broadcasts to [batch, tokens, pairs]."""


def _check_tables(graph: Graph, cos: Tensor, sin: Tensor) -> None:
    require(cos.rank == 2, problem := "it needs cosines and sines as two matrices of one shape")
    graph.same_shape(cos.shape, sin.shape, problem)


def angles_at(graph: Graph, cos: Tensor, sin: Tensor, positions: Tensor) -> Angles:
    _check_tables(graph, cos, sin)
    return rows_at(graph, cos, positions), rows_at(graph, sin, positions)


def angles_from(graph: Graph, cos: Tensor, sin: Tensor, start: Size, tokens: Size) -> Angles:
    """For consecutive positions that depend on no data."""

    def rows(table: Tensor) -> Tensor:
        return graph.define((tokens, table.shape[1]), lambda at: table[at[0] + start, at[1]])

    _check_tables(graph, cos, sin)
    problem = f"its tables of cosines and sines end after {cos.shape[0]} positions"
    graph.at_least(cos.shape[0], start + tokens, problem)
    return rows(cos), rows(sin)


def rotated(graph: Graph, x: Tensor, angles: Angles, interleaved: bool) -> Tensor:
    """`x` is [batch, heads, tokens, depth]. Elements beyond the angles' pairs stay as they are."""

    def turned(at: Point, pair: Index) -> tuple[Term, Term]:
        places = (pair * 2, pair * 2 + 1) if interleaved else (pair, pair + pairs)
        first, second = (x[(*at[:3], place)] for place in places)
        cos, sin = (table.spread((at[0], at[2], pair)) for table in angles)
        return first * cos - second * sin, second * cos + first * sin

    def element(at: Point) -> Term:
        if interleaved:
            value = chosen(at[3] % 2, turned(at, at[3] // 2))
        else:
            is_second = nonnegative(at[3] - pairs)
            value = where(is_second, turned(at, at[3] - pairs)[1], turned(at, at[3])[0])
        return where(nonnegative(at[3] - 2 * pairs), x[at], value).to(x.dtype)

    pairs = fixed(angles[0].shape[-1])
    graph.at_least(x.shape[3], 2 * pairs, f"a head of {x.shape[3]} has no {pairs} pairs to turn")
    return graph.define(x.shape, element)


def rotary_embedding(
    graph: Graph,
    x: Tensor,
    position_ids: Tensor,
    cos_cache: Tensor,
    sin_cache: Tensor,
    *,
    interleaved: bool = False,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    """There is a position for each token, or just the first token's."""
    require(x.rank in (3, 4), "its input needs three axes or four")
    require(position_ids.dtype.is_integer, "its position_ids must be integers")
    _check_tables(graph, cos_cache, sin_cache)
    width = 2 * fixed(cos_cache.shape[1])
    is_sound = width > 0 and rotary_embedding_dim in (0, width)
    require(is_sound, f"its tables, of shape {list(cos_cache.shape)}, do not fit its heads")
    require(num_heads > 0 or not rotary_embedding_dim, "rotary_embedding_dim needs num_heads")
    heads = x if x.rank == 4 else split_heads(graph, x, num_heads or fixed(x.shape[2]) // width)
    batch, _, tokens, depth = heads.shape
    if not rotary_embedding_dim:
        graph.same(depth, width, f"its tables turn {width} elements, and a head has {depth}")
    if position_ids.rank < 2:
        first = reshaped(graph, position_ids, [1])[ZERO].to(DType.INT64)
        positions = graph.define([tokens], lambda at: first + counted(at[0], DType.INT64))
    else:
        graph.same_shape(position_ids.shape, (batch, tokens), "it needs a position for each token")
        positions = graph.current(position_ids)
    result = rotated(graph, heads, angles_at(graph, cos_cache, sin_cache, positions), interleaved)
    return result if x.rank == 4 else merge_heads(graph, result)
