"""The images that regions are pooled from: one batch, or a pyramid of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate

import numpy as np

from tuner.base.dtypes import DType
from tuner.ir.index import ZERO, Index
from tuner.ir.sizes import Size
from tuner.ir.value import Op
from tuner.nn.boxes import Box
from tuner.nn.builder import Graph
from tuner.nn.checks import require
from tuner.nn.movement import concat, reshaped, transpose
from tuner.nn.positions import counted
from tuner.nn.terms import Point, Tensor, Term, apply

_CANONICAL_SIDE, _CANONICAL_STRIDE = 224, 16
"""A region of this size belongs to the level of this stride, by the paper on feature pyramids."""
_NUDGE = 2**-1e-6
"""Keeps a region of exactly a level's size in that level."""


@dataclass(frozen=True)
class OneMap:
    """The methods take a region, which changes nothing here."""

    pixels: Tensor
    """All images' pixels in one list, each with its channels."""
    images: Size
    largest: tuple[Size, Size]
    """The height and the width."""
    spatial_scale: float

    def scale(self, roi: Index) -> Term | float:
        return self.spatial_scale

    def side(self, roi: Index, axis: int, dtype: DType) -> Term | Size:
        return self.largest[axis]

    def row_start(self, roi: Index, image: Term, row: Term) -> Term:
        return (image * self.largest[0] + row) * self.largest[1]

    def further(self, roi: Index, rows: Index, columns: Index) -> Term:
        return counted(rows * self.largest[1] + columns)


@dataclass(frozen=True)
class Pyramid:
    """As `OneMap`, with tables by region. An image's levels lie one after the other."""

    pixels: Tensor
    images: Size
    largest: tuple[Size, Size]
    scales: Tensor
    sides: tuple[Tensor, Tensor]
    starts: Tensor
    image_pixels: int

    def scale(self, roi: Index) -> Term | float:
        return self.scales[roi]

    def side(self, roi: Index, axis: int, dtype: DType) -> Term | Size:
        return self.sides[axis][roi].to(dtype)

    def row_start(self, roi: Index, image: Term, row: Term) -> Term:
        return image * self.image_pixels + self.starts[roi] + row * self.sides[1][roi]

    def further(self, roi: Index, rows: Index, columns: Index) -> Term:
        return counted(rows) * self.sides[1][roi] + counted(columns)


Maps = OneMap | Pyramid


def one_map(graph: Graph, x: Tensor, rois: Tensor, spatial_scale: float) -> OneMap:
    require(x.rank == 4 and rois.rank == 2, "it takes images with four axes, and regions with two")
    require(x.dtype.is_float and 0 not in x.shape, "its images must be floats, and not empty")
    images, channels, height, width = x.shape
    turned = transpose(graph, x, perm=(0, 2, 3, 1))
    pixels = reshaped(graph, turned, (images * height * width, channels))
    return OneMap(pixels, images, (height, width), spatial_scale)


def pyramid(
    graph: Graph, levels: Sequence[Tensor], strides: Sequence[int], rois: Tensor
) -> Pyramid:
    """The finest level comes first. Each region goes to the level that suits its size."""

    def level(at: Point) -> Term:
        side = apply(Op.SQRT, Box.at(rois, at).area)
        least = (_CANONICAL_SIDE * stride / _CANONICAL_STRIDE * _NUDGE for stride in strides[1:])
        reached = (apply(Op.LE, own, side).to(DType.INT32) for own in least)
        return reduce(Term.__add__, reached, counted(ZERO))

    def by_region(values: Sequence[float], dtype: DType = DType.INT32) -> Tensor:
        table = graph.constant(np.array(values, dtype.value))
        return graph.map(lambda own: table.take((ZERO,), 0, own), chosen)

    def as_list(x: Tensor, count: int) -> Tensor:
        return transpose(graph, reshaped(graph, x, (images, channels, count)), perm=(0, 2, 1))

    images, channels = levels[0].shape[:2]
    heights, widths = ([x.fixed_shape[axis] for x in levels] for axis in (2, 3))
    counts = [height * width for height, width in zip(heights, widths, strict=True)]
    joined = concat(graph, *map(as_list, levels, counts), axis=1)
    chosen = graph.define(rois.shape[:1], level)
    return Pyramid(
        reshaped(graph, joined, (images * sum(counts), channels)),
        images,
        (max(heights), max(widths)),
        by_region([1 / stride for stride in strides], rois.dtype.wide),
        (by_region(heights), by_region(widths)),
        by_region([*accumulate(counts, initial=0)][:-1]),
        sum(counts),
    )
