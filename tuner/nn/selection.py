"""Operators that choose among candidates: the best k, the best one, and boxes that stand apart."""

import numpy as np

from tuner.base.dtypes import DType
from tuner.ir.index import ZERO
from tuner.ir.size_bounds import greatest, least
from tuner.ir.sizes import Size, product
from tuner.ir.value import Op
from tuner.nn.boxes import Box
from tuner.nn.builder import Graph
from tuner.nn.checks import one_of, require
from tuner.nn.known import constant_value
from tuner.nn.linear import gemm
from tuner.nn.movement import reshaped
from tuner.nn.picks import pick
from tuner.nn.positions import compacted, counted, position_of_extreme
from tuner.nn.terms import Point, Tensor, Term, apply, chosen, fixed, nonnegative, where


def top_k(
    graph: Graph, x: Tensor, k: Size, *, axis: int = -1, largest: bool = True
) -> tuple[Tensor, Tensor]:
    """The best along an axis, sorted, and their positions."""

    def element(row: Point, position: Term) -> Term:
        return x.take((*row[:axis], ZERO, *row[axis:]), axis, position)

    def position(at: Point) -> Term:
        return picks[(*at[:axis], *at[axis + 1 :], at[axis])]

    axis = x.axis(axis)
    for margin in (k, x.shape[axis] - k):
        graph.at_least(margin, 0, f"k={k} is out of range for an axis of {x.shape[axis]}")
    require(x.dtype != DType.BOOL, "it does not take bool")
    rows = (*x.shape[:axis], *x.shape[axis + 1 :])
    picks = pick(graph, rows, k, x.shape[axis], element, descending=largest)
    shape = (*rows[:axis], k, *rows[axis:])
    indices = graph.define(shape, lambda at: position(at).to(DType.INT64))
    return graph.define(shape, lambda at: x.take(at, axis, indices[at])), indices


def nearest_rows(
    graph: Graph, x: Tensor, library: Tensor, count: int, metric: str
) -> tuple[Tensor, Tensor]:
    """By the greatest products (`dot`), or the least squared distances (`l2`)."""

    def term(a: Term, b: Term) -> Term:
        return a * b if metric == "dot" else (a - b) * (a - b)

    scores = gemm(graph, x, library, transpose_b=True, product=term)
    return top_k(graph, scores, count, largest=metric == "dot")


def greedy_labels(
    graph: Graph, x: Tensor, lengths: Tensor | None, blank: int, merge_repeated: bool
) -> tuple[Tensor, Tensor]:
    """Decodes CTC scores `[steps, batch, classes]`: each sequence's labels, and their count."""

    def label(at: Point) -> Term:
        own, before = (best[at[1] - back, at[0], ZERO] for back in (0, 1))
        counts = apply(Op.NE, own, blank % classes)
        if merge_repeated and steps != 1:
            counts &= apply(Op.NE, own, where(nonnegative(at[1] - 1), before, -1))
        if lengths:
            counts &= counted(at[1]) < lengths[at[0]]
        return where(counts, own, -1)

    steps, batch, classes = *x.shape[:2], fixed(x.shape[2])
    require(-classes <= blank < classes, f"blank: no class is {blank}")
    best = position_of_extreme(graph, x, 2, Op.MAX)
    return compacted(graph, graph.define((batch, steps), label))


def count_kept(graph: Graph, picks: Tensor) -> Tensor:
    """In each row, those that are not padding."""
    rows, length = picks.shape[:-1], picks.shape[-1:]
    return graph.reduce(Op.ADD, rows, length, lambda a, r: (picks[a + r] > -1).to(DType.INT32))


def hardmax(graph: Graph, x: Tensor, *, axis: int = -1) -> Tensor:
    def element(at: Point) -> Term:
        return apply(Op.EQ, counted(at[axis]), best.spread(at)).to(x.dtype)

    axis = x.axis(axis)
    best = position_of_extreme(graph, x, axis, Op.MAX)
    return graph.define(x.shape, element)


def surviving_boxes(
    graph: Graph,
    boxes: Tensor,
    scores: Tensor,
    count: Size,
    iou_threshold: Term | float,
    score_threshold: Term | float | None,
    is_centred: bool,
) -> Tensor:
    """For each image and class, the boxes that are kept, best first and then -1s."""

    def score(row: Point, box: Term) -> Term:
        return scores.take((*row, ZERO), 2, box)

    def is_high(row: Point, box: Term) -> Term:
        return nonnegative() if score_threshold is None else score(row, box) > score_threshold

    def box(row: Point, position: Term) -> Box:
        given = [boxes.take((row[0], ZERO, ZERO + n), 1, position) for n in range(4)]
        return Box.around(*given) if is_centred else Box(*given).ordered()

    def overlap(row: Point, one: Term, other: Term) -> Term:
        return box(row, one).overlap(box(row, other)) > iou_threshold

    problem = f"boxes of shape {list(boxes.shape)} do not fit scores of {list(scores.shape)}"
    require(scores.rank == 3, problem)
    graph.same_shape(boxes.shape, (scores.shape[0], scores.shape[2], 4), problem)
    boxes, scores = graph.current(boxes), graph.current(scores)
    require(boxes.dtype.is_float, f"its boxes must be floats, not {boxes.dtype}")
    *rows, extent = scores.shape
    return pick(graph, rows, count, extent, score, eligible=is_high, conflict=overlap)


def non_max_suppression(
    graph: Graph,
    boxes: Tensor,
    scores: Tensor,
    most: Size = 0,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    """Has a row for each box that might be kept. Those that are left over are all -1."""

    def element(at: Point) -> Term:
        place = places[at[0]]
        box = flat.take((ZERO,), 0, apply(Op.MAX, place, 0))
        fields = [place / (count * classes), apply(Op.MOD, place / count, classes), box]
        return where(place < 0, -1, chosen(at[1], fields)).to(DType.INT64)

    one_of("center_point_box", center_point_box, 0, 1)
    require(scores.rank == 3, "its scores must have three axes")
    classes, count = scores.shape[1], graph.resolve(least(greatest(most, 0), scores.shape[2]))
    if count == 0 or 0 in scores.shape:
        return graph.constant(np.empty((0, 3), np.int64))
    overlap = _threshold(graph, iou_threshold, boxes.dtype) if iou_threshold else 0.0
    require(isinstance(overlap, Term) or 0 <= overlap <= 1, "iou_threshold must be from 0 to 1")
    thresholds = (
        overlap,
        _threshold(graph, score_threshold, scores.dtype) if score_threshold else None,
    )
    kept = surviving_boxes(graph, boxes, scores, count, *thresholds, bool(center_point_box))
    flat = reshaped(graph, kept, [product(kept.shape)])
    filled = graph.define(flat.shape, lambda at: where(flat[at] < 0, -1, counted(at[0])))
    places, total = compacted(graph, filled)
    result = graph.define((*flat.shape, 3), element)
    graph.counts[result.name] = graph.map(lambda n: n.to(DType.INT64), total)
    return result


def _threshold(graph: Graph, given: Tensor, dtype: DType) -> Term | float:
    known = constant_value(graph, (single := reshaped(graph, given, ())).name)
    return single[()].to(dtype.wide) if known is None else float(known)
