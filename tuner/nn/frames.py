"""Fits images and video frames to the size that a model takes."""

from collections.abc import Sequence
from typing import NamedTuple

from tuner.ir.sizes import Size
from tuner.nn.builder import Graph
from tuner.nn.movement import Cut, concat, reshaped, sliced
from tuner.nn.resize import resample
from tuner.nn.terms import Point, Tensor, Term, inside, where


class Fit(NamedTuple):
    """Where an image lies in a letterbox. Pairs have the height first."""

    size: tuple[int, int]
    corner: tuple[int, int]


def fit_in_letterbox(image: Sequence[int], box: Sequence[int], enlarge: bool = True) -> Fit:
    scale = min(box[0] / image[0], box[1] / image[1], float("inf") if enlarge else 1)
    height, width = (max(round(side * scale), 1) for side in image)
    return Fit((height, width), ((box[0] - height) // 2, (box[1] - width) // 2))


def letterbox(
    graph: Graph, x: Tensor, first: int, box: Sequence[int], fit: Fit, mode: str, fill: float
) -> Tensor:
    """The sides are the axis `first` and the next."""

    def element(at: Point) -> Term:
        moved = tuple(at[first + n] - fit.corner[n] * each[n] for n in (0, 1))
        return where(inside(moved, rows.shape[first:]), rows[(*at[:first], *moved)], fill)

    scaled = scaled_sides(graph, x, first, fit.size, mode)
    # Channels that come last count as part of a row, which is then copied in whole vectors.
    lead, rest = x.shape[:first], x.shape[first + 2 :]
    each: tuple[Size, Size] = 1, rest[0] if rest else 1
    rows = reshaped(graph, scaled, (*lead, fit.size[0], fit.size[1] * each[1]))
    padded = graph.define((*lead, box[0], box[1] * each[1]), element)
    return reshaped(graph, padded, (*lead, *box, *rest))


def resize_yuv(graph: Graph, x: Tensor, size: Sequence[int], mode: str) -> Tensor:
    """NV12 or NV21 frames `[n, rows, w]`: their luma, and their pairs of chroma, each by itself."""
    images, rows, width = x.shape
    height, halves = rows * 2 // 3, [side // 2 for side in size]
    luma = sliced(graph, x, [Cut(0, images), Cut(0, height), Cut(0, width)])
    pairs = graph.define(
        (images, height // 2, width // 2, 2),
        lambda at: x[at[0], at[1] + height, at[2] * 2 + at[3]],
    )
    chroma = reshaped(
        graph, scaled_sides(graph, pairs, 1, halves, mode), (images, halves[0], size[1])
    )
    return concat(graph, scaled_sides(graph, luma, 1, size, mode), chroma, axis=1)


def scaled_sides(
    graph: Graph,
    x: Tensor,
    first: int,
    sides: Sequence[Size],
    mode: str,
    coordinates: str = "half_pixel",
) -> Tensor:
    rounding = "floor" if coordinates == "asymmetric" else "round_prefer_ceil"
    return resample(graph, x, dict(enumerate(sides, first)), mode, coordinates, rounding)
