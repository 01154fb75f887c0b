"""Operators that write at positions given by a tensor.

Each is a reduction over the updates, of those that name the element. Of several that replace one
element, the last wins.
"""

from collections.abc import Callable
from functools import partial

from tuner.base.dtypes import DType
from tuner.ir.index import ZERO, variable
from tuner.ir.sizes import Shape, product
from tuner.ir.value import Load, Op, variables
from tuner.nn.builder import Graph
from tuner.nn.checks import one_of, require
from tuner.nn.movement import reshaped
from tuner.nn.positions import checked_position, counted, only_if
from tuner.nn.terms import Point, Tensor, Term, apply, fixed, inside, number, where, with_item

REDUCTIONS = {"none": None, "add": Op.ADD, "mul": Op.MUL, "max": Op.MAX, "min": Op.MIN}


def scatter_elements(
    graph: Graph,
    x: Tensor,
    indices: Tensor,
    updates: Tensor,
    *,
    axis: int = 0,
    reduction: str = "none",
) -> Tensor:
    def is_given(at: Point) -> Term:
        return inside(with_item(at, axis, ZERO), indices.shape)

    def position(at: Point) -> Term:
        at += (ZERO,) * (x.rank - len(at))
        return where(is_given(at), checked_position(graph, indices[at], x.shape[axis]), -1)

    def replaced(at: Point) -> Term:
        update = updates.take(at, axis, apply(Op.MAX, own := last[at[:depth]], 0))
        return where(is_given(at) & (own > -1), update, x[at])

    axis, combine = x.axis(axis), _combiner(reduction, x, updates)
    problem = f"indices of shape {list(indices.shape)} do not fit {list(x.shape)}"
    require(indices.rank == x.rank, problem)
    for ours, theirs in zip(with_item(indices.shape, axis, 0), x.shape, strict=True):
        graph.at_least(theirs, ours, problem)
    graph.same_shape(updates.shape, indices.shape, "its indices and its updates differ in shape")
    if 0 in indices.shape:
        return x
    shape, depth = with_item(x.shape, axis, indices.shape[axis]), _depth(graph, x, indices, axis)
    positions = graph.define(shape[:depth], position)
    if combine:
        given = graph.define(shape, lambda at: where(is_given(at), updates[at], 0))
        totals = _collected(graph, combine, x.shape, axis, positions, lambda at: given[at])
        return graph.map(partial(apply, combine), x, totals)
    last = _collected(graph, Op.MAX, x.shape[:depth], axis, positions, lambda at: counted(at[axis]))
    return graph.define(x.shape, replaced)


def _depth(graph: Graph, x: Tensor, indices: Tensor, axis: int) -> int:
    """Along the axes from here on, the indices only repeat, so whole slices move together."""
    value = indices[(variable(str(d)) for d in range(x.rank))].value
    while isinstance(value, Load) and (copy := graph.statements.get(value.tensor)):
        if copy.combine or not isinstance(copy.body, Load):
            break
        value = copy.body_at(value.subscripts)
    ours, theirs = (graph.current(own).shape for own in (indices, x))
    deciding = (d for d in range(x.rank) if str(d) in variables(value) or ours[d] != theirs[d])
    return max(axis, *deciding, 0) + 1


def scatter_nd(
    graph: Graph, x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none"
) -> Tensor:
    def position(at: Point) -> Term:
        total = number(0, DType.INT32)
        for axis, extent in enumerate(x.shape[:depth]):
            total = total * extent + checked_position(graph, given[at[0], ZERO + axis], extent)
        return total

    def replaced(at: Point) -> Term:
        update = rows.take(at, 0, apply(Op.MAX, last[at[0]], 0))
        return where(last[at[0]] > -1, update, old[at])

    combine = _combiner(reduction, x, updates)
    depth = fixed(indices.shape[-1]) if indices.rank else -1
    problem = f"its indices and updates do not fit data of shape {list(x.shape)}"
    require(0 <= depth <= x.rank, problem)
    graph.same_shape(updates.shape, (*indices.shape[:-1], *x.shape[depth:]), problem)
    if 0 in updates.shape:
        return x
    count, width = product(indices.shape[:-1]), product(x.shape[depth:])
    old = reshaped(graph, x, (product(x.shape[:depth]), width))
    given, rows = reshaped(graph, indices, (count, depth)), reshaped(graph, updates, (count, width))
    positions = graph.define((count,), position)
    if combine:
        totals = _collected(graph, combine, old.shape, 0, positions, lambda at: rows[at])
        return reshaped(graph, graph.map(partial(apply, combine), old, totals), x.shape)
    last = _collected(graph, Op.MAX, old.shape[:1], 0, positions, lambda at: counted(at[0]))
    return reshaped(graph, graph.define(old.shape, replaced), x.shape)


def overwrite_steps(
    graph: Graph,
    cache: Tensor,
    update: Tensor,
    starts: Tensor | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Tensor:
    """Along an axis, from a start for each of the batch. `circular` wraps around."""

    def start(at: Point) -> Term:
        given = starts[at].to(DType.INT64) if starts else number(0, DType.INT64)
        if mode == "circular":
            return apply(Op.MOD, given, room).to(DType.INT32)
        places = room - steps + 1
        return checked_position(graph, where(given < 0, places, given), places)

    def element(at: Point) -> Term:
        step = counted(at[axis]) - firsts[at[0]]
        step = where(step < 0, step + room, step)
        return where(step < steps, update.take(at, axis, step), cache[at])

    one_of("mode", mode, "linear", "circular")
    problem = f"an update of shape {list(update.shape)} does not fit {list(cache.shape)}"
    require((axis := cache.axis(axis)) > 0 and update.rank == cache.rank, problem)
    room, steps = cache.shape[axis], update.shape[axis]
    graph.same_shape(with_item(update.shape, axis, room), cache.shape, problem)
    graph.at_least(room, steps, problem)
    if starts:
        graph.same_shape(starts.shape, cache.shape[:1], "it needs a start for each of the batch")
    firsts = graph.define(cache.shape[:1], start)
    return graph.define(cache.shape, element) if steps else cache


def _combiner(reduction: str, x: Tensor, updates: Tensor) -> Op | None:
    one_of("reduction", reduction, *REDUCTIONS)
    require(x.dtype == updates.dtype, f"its operands' types differ: {x.dtype} and {updates.dtype}")
    return REDUCTIONS[reduction]


def _collected(
    graph: Graph,
    combine: Op,
    shape: Shape,
    axis: int,
    positions: Tensor,
    update: Callable[[Point], Term],
) -> Tensor:
    """Each element's updates, combined. `positions` may lack the last axes."""

    def term(at: Point, source: Point) -> Term:
        point = with_item(at, axis, source[0])
        is_ours = apply(Op.EQ, counted(at[axis]), positions[point[: positions.rank]])
        return only_if(combine, is_ours, update(point))

    return graph.reduce(combine, shape, [positions.shape[axis]], term)
