"""Detectors' heads: each turns raw predictions into candidates, which are then suppressed.

`image` is a height and a width, and `weights` divide the four deltas of a box.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tuner.base.dtypes import DType
from tuner.ir.index import ZERO, Index
from tuner.ir.positions import position_if_extreme
from tuner.ir.size_bounds import least
from tuner.ir.sizes import Size
from tuner.ir.value import Op
from tuner.nn.boxes import Box, define_boxes, four_at, four_taken
from tuner.nn.builder import Graph
from tuner.nn.detections import (
    LEFT_OUT,
    Candidates,
    Detections,
    Suppression,
    best_of,
    by_image,
    entry,
    listed,
    scores_of,
    suppress,
)
from tuner.nn.movement import concat, reshaped
from tuner.nn.normalization import softmax
from tuner.nn.positions import counted, position_of_extreme
from tuner.nn.terms import Point, Tensor, Term, apply, number, where

_SMALLEST_REGION = 1e-2
_OBJECTNESS, _FIRST_CLASS = 4, 5
"""Among the channels of one of YOLO's anchors."""


class Level(NamedTuple):
    """The predictions for some anchors. Those may be the same for every image, or not."""

    logits: Tensor
    """`[batch, anchors, classes]`"""
    deltas: Tensor
    anchors: Tensor


class Decoding(NamedTuple):
    image: tuple[Size, Size]
    weights: Sequence[float]

    def box(self, level: Level, image: Index, anchor: Term, deltas: Term | None = None) -> Box:
        """Of the anchor at a position, and the deltas at the same one or another."""
        lead = (image,)[: level.anchors.rank - 2]
        moves = four_taken(level.deltas, (image,), deltas or anchor)
        given = Box(*four_taken(level.anchors, lead, anchor))
        return given.moved(moves, self.weights).clipped(*self.image)


def ssd(
    graph: Graph, level: Level, decoding: Decoding, per_class: Size, how: Suppression
) -> Detections:
    """The first class is the background."""

    def box(at: Point) -> Box:
        given = Box.at(level.anchors, at[1:])
        return given.moved(four_at(level.deltas, at), decoding.weights).clipped(*decoding.image)

    def of_kept(image: Index, position: Term) -> Box:
        return listed(boxes)(image, entry(rows)(image, position))

    (batch, count, classes), shares = level.logits.shape, softmax(graph, level.logits, [2])
    by_class = graph.define((batch, classes - 1, count), lambda at: shares[at[0], at[2], at[1] + 1])
    per_class = graph.resolve(least(per_class, count))
    kept = best_of(graph, by_class, per_class, how.score_threshold)
    boxes, rows = define_boxes(graph, (batch, count), box), by_image(graph, kept)
    scores = by_image(graph, scores_of(graph, by_class, kept))
    return suppress(graph, Candidates(scores, of_kept, lambda _, n: n / per_class + 1), how)


def retinanet(
    graph: Graph, levels: Sequence[Level], decoding: Decoding, per_level: Size, how: Suppression
) -> Detections:
    each = [_best_of_level(graph, own, decoding, per_level, how.score_threshold) for own in levels]
    boxes, scores, classes = (concat(graph, *parts, axis=1) for parts in zip(*each, strict=True))
    candidates = Candidates(scores, listed(boxes), entry(classes))
    return suppress(graph, candidates, replace(how, score_threshold=LEFT_OUT))


def proposals(
    graph: Graph,
    levels: Sequence[Level],
    decoding: Decoding,
    per_level: Size,
    smallest: float,
    how: Suppression,
) -> Detections:
    """Each level has one class. Only boxes of one level suppress each other."""

    def of_level(place: int) -> tuple[Tensor, Tensor, Tensor]:
        def score(at: Point) -> Term:
            return where(Box.at(boxes, at).is_at_least(smallest), scores[at], LEFT_OUT)

        boxes, scores, _ = _best_of_level(
            graph, levels[place], decoding, per_level, how.score_threshold
        )
        labels = graph.define(scores.shape, lambda _: number(place, DType.INT32))
        return boxes, graph.define(scores.shape, score), labels

    each = map(of_level, range(len(levels)))
    boxes, scores, labels = (concat(graph, *parts, axis=1) for parts in zip(*each, strict=True))
    candidates = Candidates(scores, listed(boxes), entry(labels))
    return suppress(graph, candidates, replace(how, score_threshold=LEFT_OUT))


def _best_of_level(
    graph: Graph, level: Level, decoding: Decoding, count: Size, threshold: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Boxes, scores and classes. It chooses by logits, and so decodes only what it keeps."""

    def score(logit: Term, position: Term) -> Term:
        return where(position > -1, apply(Op.SIGMOID, logit), LEFT_OUT)

    classes, logits = level.logits.shape[2], by_image(graph, level.logits)
    kept = best_of(graph, logits, least(count, logits.shape[1]), _logit(threshold))
    rows = graph.map(lambda position: apply(Op.MAX, position, 0) / classes, kept)
    return (
        define_boxes(graph, kept.shape, lambda at: decoding.box(level, at[0], rows[at])),
        graph.map(score, scores_of(graph, logits, kept, 0), kept),
        graph.map(lambda position, row: position - row * classes, kept, rows),
    )


def _logit(share: float) -> float:
    if 0 < share < 1:
        return math.log(share / (1 - share))
    return math.inf if share >= 1 else -math.inf


def faster_rcnn(graph: Graph, level: Level, decoding: Decoding, how: Suppression) -> Detections:
    """Each region has deltas for each class, and is a candidate for all but the first."""

    def box(at: Point) -> Box:
        moves = four_at(level.deltas, (at[0], at[1] * classes + at[2]))
        return Box.at(level.anchors, at[:2]).moved(moves, decoding.weights).clipped(*decoding.image)

    def score(at: Point) -> Term:
        counts = (counted(at[2]) > 0) & Box.at(boxes, at).is_at_least(_SMALLEST_REGION)
        return where(counts, shares[at], LEFT_OUT)

    classes, shares = level.logits.shape[2], softmax(graph, level.logits, [2])
    boxes = define_boxes(graph, shares.shape, box)
    scores, flat = by_image(graph, graph.define(shares.shape, score)), by_image(graph, boxes, (4,))
    candidates = Candidates(scores, listed(flat), lambda _, n: apply(Op.MOD, n, classes))
    return suppress(graph, candidates, how)


def mask_rcnn(graph: Graph, level: Level, decoding: Decoding, how: Suppression) -> Detections:
    """As `faster_rcnn`, but a region is a candidate only for its best class."""

    def box(at: Point) -> Box:
        return decoding.box(level, at[0], counted(at[1]), counted(at[1] * classes) + best[at])

    def score(at: Point) -> Term:
        return where(best[at] > 0, shares.take((*at, ZERO), 2, best[at]), LEFT_OUT)

    (*shape, classes), shares = level.logits.shape, softmax(graph, level.logits, [2])
    best = reshaped(graph, position_of_extreme(graph, level.logits, 2, Op.MAX), shape)
    boxes, scores = define_boxes(graph, shape, box), graph.define(shape, score)
    return suppress(graph, Candidates(scores, listed(boxes), entry(best)), how)


class YoloLevel(NamedTuple):
    x: Tensor
    """`[batch, anchors, 5 + classes, height, width]`"""
    stride: int
    anchors: Sequence[float]
    """Widths and heights in turn, in pixels."""


def yolo(graph: Graph, levels: Sequence[YoloLevel], version: int, how: Suppression) -> Detections:
    """A box is a candidate for its best class, and scores that one's share of its objectness."""
    each = [_yolo_candidates(graph, level, version) for level in levels]
    boxes, scores, classes = (concat(graph, *parts, axis=1) for parts in zip(*each, strict=True))
    return suppress(graph, Candidates(scores, listed(boxes), entry(classes)), how)


def _yolo_candidates(graph: Graph, level: YoloLevel, version: int) -> tuple[Tensor, ...]:
    def share(at: Point, channel: int) -> Term:
        return apply(Op.SIGMOID, x[(*at[:2], ZERO + channel, *at[2:])])

    def place(at: Point, side: int) -> Term:
        within = share(at, side) * 2 - 0.5 if version == 5 else share(at, side)
        return (within + counted(at[3 - side]).to(real)) * level.stride

    def size(at: Point, side: int) -> Term:
        if version == 5:
            return share(at, 2 + side) * share(at, 2 + side) * (sizes[at[1], ZERO + side] * 4)
        return apply(Op.EXP, x[(*at[:2], ZERO + 2 + side, *at[2:])]) * sizes[at[1], ZERO + side]

    def box(at: Point) -> Box:
        return Box.around(place(at, 0), place(at, 1), size(at, 0), size(at, 1))

    def logit(at: Point, own: Point) -> Term:
        return cells[at[0], at[1], own[0] + _FIRST_CLASS, at[2]]

    def if_best(at: Point, own: Point) -> Term:
        return Term(position_if_extreme(logit(at, own).value, peak[at].value, own[0], classes - 1))

    def power(at: Point, own: Point) -> Term:
        return apply(Op.EXP, logit(at, own) - peak[at])

    def score(at: Point) -> Term:
        objectness = apply(Op.SIGMOID, cells[at[0], at[1], ZERO + _OBJECTNESS, at[2]])
        return objectness / total[at] if total else objectness * apply(Op.SIGMOID, peak[at])

    x, real = level.x, level.x.dtype.wide
    batch, anchors, channels, height, width = x.shape
    shape, classes = (batch, anchors, height * width), channels - _FIRST_CLASS
    sizes = graph.constant(np.reshape(level.anchors, (-1, 2)).astype(real.value))
    cells = reshaped(graph, x, (batch, anchors, channels, height * width))
    peak = graph.reduce(Op.MAX, shape, [classes], logit)
    # The second version's classes share a softmax, and the later ones' each have a sigmoid.
    total = graph.reduce(Op.ADD, shape, [classes], power) if version == 2 else None
    return (
        by_image(graph, define_boxes(graph, (batch, anchors, height, width), box), (4,)),
        by_image(graph, graph.define(shape, score)),
        by_image(graph, graph.reduce(Op.MIN, shape, [classes], if_best)),
    )
