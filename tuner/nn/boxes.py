"""Formulas on boxes, each given as x1, y1, x2, y2 along a tensor's last axis."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tuner.ir.index import ZERO, Index
from tuner.ir.sizes import Size
from tuner.ir.value import Op
from tuner.nn.builder import Graph
from tuner.nn.terms import Operand, Point, Sizes, Tensor, Term, apply, chosen, where

LARGEST_GROWTH = math.log(1000 / 16)
"""Of a side's logarithm, as Detectron has it, so that no side overflows."""


class Box(NamedTuple):
    x1: Term
    y1: Term
    x2: Term
    y2: Term

    @staticmethod
    def at(boxes: Tensor, point: Sequence[Index]) -> "Box":
        return Box(*four_at(boxes, point))

    @staticmethod
    def around(x: Term, y: Term, width: Term, height: Term) -> "Box":
        return Box(x - width * 0.5, y - height * 0.5, x + width * 0.5, y + height * 0.5)

    @property
    def width(self) -> Term:
        return self.x2 - self.x1

    @property
    def height(self) -> Term:
        return self.y2 - self.y1

    @property
    def area(self) -> Term:
        return self.width * self.height

    @property
    def centre(self) -> tuple[Term, Term]:
        return self.x1 + self.width * 0.5, self.y1 + self.height * 0.5

    def ordered(self) -> "Box":
        """From any two opposite corners."""
        sides = (self.x1, self.x2), (self.y1, self.y2)
        return Box(*(end(*side) for end in (_lesser, _greater) for side in sides))

    def clipped(self, height: Size, width: Size) -> "Box":
        ends = zip(self, (width, height) * 2, strict=True)
        return Box(*(apply(Op.MIN, apply(Op.MAX, own, 0), end) for own, end in ends))

    def is_at_least(self, side: float) -> Term:
        return apply(Op.LE, side, self.width) & apply(Op.LE, side, self.height)

    def overlap(self, other: "Box") -> Term:
        """Their intersection over their union."""
        shared = Box(*map(_greater, self[:2], other[:2]), *map(_lesser, self[2:], other[2:]))
        both = _greater(shared.width, 0) * _greater(shared.height, 0)
        return both / (self.area + other.area - both)

    def moved(self, deltas: Sequence[Term], weights: Sequence[float]) -> "Box":
        """Its centre by shares of its size, and its size by factors that are logarithms."""
        dx, dy, dw, dh = (d / w if w != 1 else d for d, w in zip(deltas, weights, strict=True))
        wider, higher = (apply(Op.EXP, apply(Op.MIN, d, LARGEST_GROWTH)) for d in (dw, dh))
        (x, y), width, height = self.centre, self.width, self.height
        return Box.around(dx * width + x, dy * height + y, wider * width, higher * height)

    def deltas_to(self, other: "Box", weights: Sequence[float]) -> list[Term]:
        """The reverse of `moved`."""
        sides = (self.width, self.height), (other.width, other.height)
        shifts = ((b - a) / s for a, b, s in zip(self.centre, other.centre, sides[0], strict=True))
        growths = (apply(Op.LOG, new / old) for old, new in zip(*sides, strict=True))
        return [delta * weight for delta, weight in zip((*shifts, *growths), weights, strict=True)]


def four_at(x: Tensor, point: Sequence[Index]) -> list[Term]:
    return [x[(*point, ZERO + n)].to(x.dtype.wide) for n in range(4)]


def four_taken(x: Tensor, lead: Sequence[Index], position: Term) -> list[Term]:
    """From the axis after `lead`, at a position that is data."""
    taken = (x.take((*lead, ZERO, ZERO + n), len(lead), position) for n in range(4))
    return [term.to(x.dtype.wide) for term in taken]


def define_boxes(graph: Graph, shape: Sizes, box: Callable[[Point], Sequence[Term]]) -> Tensor:
    return graph.define((*shape, 4), lambda at: chosen(at[-1], box(at[:-1])))


def decode_boxes(graph: Graph, deltas: Tensor, anchors: Tensor, weights: Sequence[float]) -> Tensor:
    """`deltas` is `[batch, boxes, 4]`, and `anchors` the same for every image."""
    return define_boxes(
        graph,
        deltas.shape[:2],
        lambda at: Box.at(anchors, at[1:]).moved(four_at(deltas, at), weights),
    )


def encode_boxes(graph: Graph, boxes: Tensor, anchors: Tensor, weights: Sequence[float]) -> Tensor:
    return define_boxes(
        graph,
        boxes.shape[:2],
        lambda at: Box.at(anchors, at[1:]).deltas_to(Box.at(boxes, at), weights),
    )


def clip_boxes(graph: Graph, boxes: Tensor, height: Size, width: Size) -> Tensor:
    return define_boxes(
        graph, boxes.shape[:-1], lambda at: Box.at(boxes, at).clipped(height, width)
    )


def box_iou(graph: Graph, boxes: Tensor, others: Tensor) -> Tensor:
    """Of each pair, from two lists."""

    def element(at: Point) -> Term:
        return Box.at(boxes, at[:1]).overlap(Box(*(corner[at[1]] for corner in corners)))

    def corner(number: int) -> Tensor:
        return graph.define(others.shape[:1], lambda at: planes[ZERO + number, at[0]])

    # With each coordinate in a row of its own, vectors run along the other boxes.
    planes = graph.define((4, others.shape[0]), lambda at: chosen(at[0], Box.at(others, at[1:])))
    corners = list(map(corner, range(4)))
    return graph.define((boxes.shape[0], others.shape[0]), element)


def _lesser(a: Term, b: Term) -> Term:
    """One instruction, since it need not pass on a NaN."""
    return where(a < b, a, b)


def _greater(a: Term, b: Operand) -> Term:
    return where(a > b, a, b)
