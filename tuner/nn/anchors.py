"""The boxes that a detector's predictions refer to: the same few around each cell of a map."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tuner.base.dtypes import DType
from tuner.nn.boxes import Box, define_boxes, four_at
from tuner.nn.builder import Graph
from tuner.nn.movement import concat, reshaped
from tuner.nn.positions import counted
from tuner.nn.terms import Point, Tensor

Corners = tuple[float, float, float, float]


class Tiling(NamedTuple):
    """One map's anchors. Pairs have the height first."""

    cells: tuple[int, int]
    steps: tuple[float, float]
    first: Sequence[Corners]
    """The first cell's anchors."""


def tiled_anchors(
    graph: Graph, maps: Sequence[Tiling], dtype: DType, within: tuple[int, int] | None = None
) -> Tensor:
    """Map by map, row by row and cell by cell. They are clipped to an image of size `within`."""

    def of_map(own: Tiling) -> Tensor:
        def anchor(at: Point) -> Box:
            y, x = (counted(at[axis], dtype) * own.steps[axis] for axis in (0, 1))
            box = Box(*(a + b for a, b in zip(four_at(first, at[2:]), (x, y) * 2, strict=True)))
            return box.clipped(*within) if within else box

        first, shape = (
            graph.constant(np.array(own.first, dtype.value)),
            (*own.cells, len(own.first)),
        )
        return reshaped(graph, define_boxes(graph, shape, anchor), (math.prod(shape), 4))

    return concat(graph, *map(of_map, maps), axis=0)


def grid_anchors(sizes: Sequence[float], ratios: Sequence[float]) -> list[Corners]:
    """Faster R-CNN's, in whole pixels around a cell's corner. A ratio is height over width."""
    roots = np.sqrt(np.array(ratios, np.float32))[:, None]
    sides = (own * np.array(sizes, np.float32) for own in (1 / roots, roots))
    widths, heights = (np.round(side / 2).ravel().tolist() for side in sides)
    return [(-x, -y, x, y) for x, y in zip(widths, heights, strict=True)]


def prior_boxes(
    image: tuple[int, int],
    steps: tuple[float, float],
    scales: tuple[float, float],
    ratios: Sequence[float],
    clip: bool,
) -> list[Corners]:
    """SSD's, from this map's scale and the next one's. Each ratio is also turned on its side."""
    scale, between = scales[0], math.sqrt(scales[0] * scales[1])
    shares = [(scale, scale), (between, between)]
    for root in map(math.sqrt, ratios):
        shares += [(scale * root, scale / root), (scale / root, scale * root)]
    sides = np.minimum(shares, 1 if clip else np.inf) * image[::-1]
    return [_around(steps[1] / 2, steps[0] / 2, *own) for own in sides]


def density_boxes(
    steps: tuple[float, float],
    sizes: Sequence[float],
    densities: Sequence[int],
    ratios: Sequence[float],
) -> list[Corners]:
    """Each size stands on a square grid within the cell. A ratio is width over height."""
    mean_step, boxes = int(sum(steps) / 2), []
    for (size, density), ratio in itertools.product(zip(sizes, densities, strict=True), ratios):
        apart, root = mean_step // density, math.sqrt(ratio)
        places = [(apart - mean_step) / 2 + apart * n for n in range(density)]
        for down, across in itertools.product(places, places):
            boxes.append(
                _around(steps[1] / 2 + across, steps[0] / 2 + down, size * root, size / root)
            )
    return boxes


def _around(x: float, y: float, width: float, height: float) -> Corners:
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2
