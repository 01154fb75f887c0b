"""The steps that detectors' heads share: keeping the best candidates, and suppressing overlaps.

Every list has a fixed length. A candidate that is left out scores minus infinity.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tuner.base.dtypes import DType
from tuner.ir.index import ZERO, Index
from tuner.ir.size_bounds import least, lowest
from tuner.ir.sizes import Size, product
from tuner.ir.value import Op
from tuner.nn.boxes import Box, define_boxes, four_taken
from tuner.nn.builder import Graph
from tuner.nn.movement import reshaped, transpose
from tuner.nn.picks import pick
from tuner.nn.selection import count_kept
from tuner.nn.terms import Point, Tensor, Term, apply, where

LEFT_OUT = -math.inf


@dataclass(frozen=True)
class Suppression:
    most: Size
    iou_threshold: float
    score_threshold: float = LEFT_OUT
    """Only a greater score counts."""


class Candidates(NamedTuple):
    """The functions take an image and a candidate's position."""

    scores: Tensor
    box: Callable[[Index, Term], Box]
    label: Callable[[Index, Term], Term]
    """Only boxes with equal labels suppress each other."""


class Detections(NamedTuple):
    """By image, best first. The padding has zeros, and the class -1."""

    boxes: Tensor
    scores: Tensor
    classes: Tensor
    found: Tensor


def suppress(graph: Graph, candidates: Candidates, how: Suppression) -> Detections:
    """All labels in one pass, which ends as soon as it has enough."""

    def conflict(row: Point, one: Term, other: Term) -> Term:
        ours, theirs = (candidates.box(row[0], own) for own in (one, other))
        is_alike = apply(Op.EQ, label(row[0], one), label(row[0], other))
        return is_alike & (ours.overlap(theirs) > how.iou_threshold)

    def label(image: Index, position: Term) -> Term:
        return candidates.label(image, position).to(DType.INT32)

    def box(at: Point) -> list[Term]:
        return [where(kept[at] > -1, own, 0) for own in candidates.box(at[0], kept[at])]

    kept = best_of(graph, candidates.scores, how.most, how.score_threshold, conflict)
    return Detections(
        define_boxes(graph, kept.shape, box),
        scores_of(graph, candidates.scores, kept, 0),
        graph.define(kept.shape, lambda at: where(kept[at] > -1, label(at[0], kept[at]), -1)),
        count_kept(graph, kept),
    )


def best_of(
    graph: Graph,
    scores: Tensor,
    count: Size,
    threshold: float,
    conflict: Callable[[Point, Term, Term], Term] | None = None,
) -> Tensor:
    """Along the last axis: the positions of the best scores above a threshold, and then -1s."""

    def score(row: Point, position: Term) -> Term:
        return scores.take((*row, ZERO), len(row), position)

    def is_high(row: Point, position: Term) -> Term:
        return score(row, position) > threshold

    *rows, extent = scores.shape
    return pick(graph, rows, count, extent, score, eligible=is_high, conflict=conflict)


def scores_of(graph: Graph, scores: Tensor, kept: Tensor, fill: float = LEFT_OUT) -> Tensor:
    def element(at: Point) -> Term:
        own = scores.take(at, scores.rank - 1, kept[at]).to(scores.dtype.wide)
        return where(kept[at] > -1, own, fill)

    return graph.define(kept.shape, element)


def by_image(graph: Graph, x: Tensor, trailing: Sequence[int] = ()) -> Tensor:
    """With one axis for all of an image's candidates."""
    merged = product(x.shape[1 : x.rank - len(trailing)])
    return reshaped(graph, x, (x.shape[0], merged, *trailing))


def listed(boxes: Tensor) -> Callable[[Index, Term], Box]:
    return lambda image, position: Box(*four_taken(boxes, (image,), position))


def entry(table: Tensor) -> Callable[[Index, Term], Term]:
    return lambda image, position: table.take((image, ZERO), 1, position)


def combined_nms(
    graph: Graph, boxes: Tensor, scores: Tensor, per_class: Size, how: Suppression
) -> Detections:
    """`scores` is `[batch, boxes, classes]`. `boxes` has one for all classes, or one for each."""

    def box(image: Index, position: Term, label: Term) -> Box:
        own = position if sets == 1 else position * sets + label.to(position.value.dtype)
        return listed(flat)(image, own)

    def conflict(row: Point, one: Term, other: Term) -> Term:
        lead = row[0], ZERO, row[1] if sets != 1 else ZERO
        ours, theirs = (
            Box(*(boxes.take((*lead, ZERO + n), 1, own) for n in range(4))) for own in (one, other)
        )
        return ours.overlap(theirs) > how.iou_threshold

    def of_any(image: Index, position: Term) -> Box:
        return box(image, apply(Op.MOD, position, count), position / count)

    def of_kept(image: Index, position: Term) -> Box:
        return box(image, entry(rows)(image, position), position / per_class)

    (_, count, sets, _), flat = boxes.shape, by_image(graph, boxes, (4,))
    by_class = transpose(graph, scores, perm=(0, 2, 1))
    if lowest(per_class - least(how.most, count)) >= 0:
        # No class can reach its own limit, so the first pass would change nothing.
        everyone = Candidates(by_image(graph, by_class), of_any, lambda _, n: n / count)
        return suppress(graph, everyone, how)
    kept = best_of(graph, by_class, per_class, how.score_threshold, conflict)
    rows = by_image(graph, graph.map(lambda row: apply(Op.MAX, row, 0), kept))
    left = by_image(graph, scores_of(graph, by_class, kept))
    return suppress(graph, Candidates(left, of_kept, lambda _, n: n / per_class), how)
