"""Pooling over regions of interest. A bin's extent is data, and vectors run along channels."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

from tuner.base.dtypes import DType
from tuner.ir.index import ZERO, Index
from tuner.ir.sizes import Size
from tuner.ir.value import Op
from tuner.nn.builder import Graph
from tuner.nn.checks import one_of, require
from tuner.nn.feature_maps import Maps, OneMap, one_map
from tuner.nn.movement import reshaped, transpose
from tuner.nn.positions import checked_position, clamped, counted, only_if
from tuner.nn.sampling import weighted
from tuner.nn.terms import Point, Tensor, Term, apply, fixed, nonnegative, number, where


class _Samples(NamedTuple):
    """Along one side, by region, bin, sample and which of its two neighbours."""

    offsets: Tensor
    weights: Tensor
    visited: Tensor
    """By region: how many of a bin's samples are in the tables."""
    grid: Tensor
    """By region: how many samples a bin has, with those far outside the image."""


class _Bins(NamedTuple):
    """Along one side, by region and bin."""

    starts: Tensor
    lengths: Tensor


def roi_align(
    graph: Graph,
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    *,
    coordinates: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tensor:
    one_of("mode", mode, "avg", "max")
    one_of("coordinate_transformation_mode", coordinates, "half_pixel", "output_half_pixel")
    require(min(output_height, output_width) > 0 <= sampling_ratio, "a size is not positive")
    graph.same_shape(
        rois.shape, (*batch_indices.shape, 4), "each region needs four numbers and an image"
    )
    maps, bins = one_map(graph, x, rois, spatial_scale), (output_height, output_width)
    shift, combine = 0.5 * (coordinates == "half_pixel"), Op.ADD if mode == "avg" else Op.MAX
    return sampled_regions(graph, maps, rois, batch_indices, bins, sampling_ratio, shift, combine)


def sampled_regions(
    graph: Graph,
    maps: Maps,
    rois: Tensor,
    batch_indices: Tensor,
    bins: Sequence[int],
    ratio: int,
    shift: float = 0.0,
    combine: Op = Op.ADD,
) -> Tensor:
    """The mean or the greatest of each bin's samples. `shift` moves the regions, in pixels."""

    def side(axis: int, offset: Callable[[Index, Term], Term]) -> _Samples:
        def span(roi: Index) -> tuple[Term, Term]:
            start, end = (rois[roi, ZERO + n - axis] * maps.scale(roi) - shift for n in (1, 3))
            return start, (end - start if shift else apply(Op.MAX, end - start, 1)) / bins[axis]

        return _samples(graph, rois, span, bins[axis], maps, axis, ratio, offset)

    def sample(at: Point, inner: Point) -> Term:
        def corner(dy: Index, dx: Index) -> Term:
            y, x = (at[0], at[1], inner[0], dy), (at[0], at[2], inner[1], dx)
            value = maps.pixels.take((ZERO, at[3]), 0, down.offsets[y] + across.offsets[x])
            return weighted(value, down.weights[y] * across.weights[x])

        corners = (corner(ZERO + dy, ZERO + dx) for dy in (0, 1) for dx in (0, 1))
        total = reduce(lambda a, b: apply(combine, a, b), corners)
        bounds = counted(inner[0]) < down.visited[at[0]], counted(inner[1]) < across.visited[at[0]]
        return total if ratio else only_if(combine, bounds[0] & bounds[1], total)

    def result(at: Point) -> Term:
        total, count = totals[at[0], at[2], at[3], at[1]], down.grid[at[0]] * across.grid[at[0]]
        return total / apply(Op.MAX, count, 1) if combine == Op.ADD else where(count > 0, total, 0)

    image = graph.map(lambda index: checked_position(graph, index, maps.images), batch_indices)
    down = side(0, lambda roi, y: maps.row_start(roi, image[roi], y))
    across = side(1, lambda _, x: x)
    channels, samples = maps.pixels.shape[1], [s.offsets.shape[2] for s in (down, across)]
    totals = graph.reduce(combine, (rois.shape[0], *bins, channels), samples, sample)
    return graph.define((rois.shape[0], channels, *bins), result)


def _samples(
    graph: Graph,
    rois: Tensor,
    span: Callable[[Index], tuple[Term, Term]],
    bins: int,
    maps: Maps,
    axis: int,
    ratio: int,
    offset: Callable[[Index, Term], Term],
) -> _Samples:
    """`span` gives a region's start and its bins' length."""

    def samples_a_bin(at: Point) -> Term:
        adaptive = apply(Op.CEIL, span(at[0])[1])
        return number(ratio, dtype) if ratio else where(adaptive > 0, adaptive, 0)

    def coordinate(at: Point) -> Term:
        (start, length), count = span(at[0]), grid[at[0]]
        begin, turn = start + counted(at[1], dtype) * length, counted(at[2], dtype)
        if not ratio:
            before_image = apply(Op.FLOOR, (-begin - 1) * count / length) - 2
            turn += clamped(before_image, 0, apply(Op.MAX, count - most, 0))
        return begin + (turn + 0.5) * length / count

    def neighbour(at: Point) -> Term:
        low = clamped(places[at[:3]], 0, maps.side(at[0], axis, dtype) - 1).to(DType.INT32)
        last = maps.side(at[0], axis, DType.INT32) - 1
        return offset(at[0], apply(Op.MIN, low + counted(at[3]), last))

    def weight(at: Point) -> Term:
        place, size = places[at[:3]], maps.side(at[0], axis, dtype)
        inside = clamped(place, 0, size - 1)
        share = inside - apply(Op.FLOOR, inside)
        is_near = apply(Op.LE, -1, place) & apply(Op.LE, place, size)
        return where(is_near, where(nonnegative(at[3] - 1), share, -share + 1), 0)

    # Adaptive samples are over half a pixel apart, so this many reach past both ends of the image.
    dtype, most = rois.dtype.wide, ratio or 2 * maps.largest[axis] + 8
    grid = graph.define(rois.shape[:1], samples_a_bin)
    visited = graph.map(lambda count: clamped(count, 0, most).to(DType.INT32), grid)
    places = graph.define((rois.shape[0], bins, most), coordinate)
    offsets, weights = (graph.define((*places.shape, 2), table) for table in (neighbour, weight))
    return _Samples(offsets, weights, visited, grid)


def max_roi_pool(
    graph: Graph,
    x: Tensor,
    rois: Tensor,
    *,
    pooled_shape: Sequence[int],
    spatial_scale: float = 1.0,
) -> Tensor:
    require(len(pooled_shape) == 2 and min(pooled_shape) > 0, "pooled_shape must be two sizes")
    graph.same_shape(rois.shape[1:], (5,), "each region needs an image and four numbers")
    maps = one_map(graph, x, rois, spatial_scale)
    return greatest_in_regions(graph, maps, rois, _image_in(graph, rois, maps), pooled_shape)


def greatest_in_regions(
    graph: Graph, maps: Maps, rois: Tensor, image: Callable[[Index], Term], bins: Sequence[int]
) -> Tensor:
    """A region is the last four numbers of its row."""

    def corner(at: Point) -> Term:
        row = maps.row_start(at[0], image(at[0]), down.starts[at[:2]])
        return row + across.starts[at[0], at[2]]

    def result(at: Point) -> Term:
        is_filled = (down.lengths[at[0], at[2]] > 0) & (across.lengths[at[0], at[3]] > 0)
        return where(is_filled, greatest[at[0], at[2], at[3], at[1]], 0)

    down, across = (_bins(graph, maps, rois, axis, bins[axis], 1) for axis in (0, 1))
    corners = graph.define((rois.shape[0], *bins), corner)
    greatest = _over_bins(graph, Op.MAX, maps, corners, down, across)
    return graph.define((rois.shape[0], maps.pixels.shape[1], *bins), result)


def position_sensitive_pool(
    graph: Graph, x: Tensor, rois: Tensor, bins: Sequence[int], spatial_scale: float
) -> Tensor:
    """Each bin's mean, over channels of its own. As in torchvision, no bin has the last pixel."""

    def corner(at: Point) -> Term:
        plane = image(at[0]) * each + counted(at[1] * bins[1] + at[2])
        return maps.row_start(at[0], plane, down.starts[at[:2]]) + across.starts[at[0], at[2]]

    def result(at: Point) -> Term:
        high, wide = down.lengths[at[0], at[2]], across.lengths[at[0], at[3]]
        mean = totals[at[0], at[2], at[3], at[1]] / (high * wide).to(x.dtype.wide)
        return where((high > 0) & (wide > 0), mean, 0)

    (images, _, height, width), each = x.shape, bins[0] * bins[1]
    channels, length = fixed(x.shape[1]) // each, each * height * width
    turned = transpose(graph, reshaped(graph, x, (images, channels, length)), perm=(0, 2, 1))
    pixels = reshaped(graph, turned, (images * length, channels))
    maps = OneMap(pixels, images, (height, width), spatial_scale)
    image = _image_in(graph, rois, maps)
    down, across = (_bins(graph, maps, rois, axis, bins[axis], 0) for axis in (0, 1))
    corners = graph.define((rois.shape[0], *bins), corner)
    totals = _over_bins(graph, Op.ADD, maps, corners, down, across)
    return graph.define((rois.shape[0], channels, *bins), result)


def _image_in(graph: Graph, rois: Tensor, maps: Maps) -> Callable[[Index], Term]:
    def image(roi: Index) -> Term:
        index = clamped(rois[roi, ZERO], -maps.images - 1, maps.images).to(DType.INT32)
        return checked_position(graph, index, maps.images)

    return image


def _bins(graph: Graph, maps: Maps, rois: Tensor, axis: int, count: int, last: int) -> _Bins:
    """`last` is 1 if the last pixel of a region, and of the image, counts. Otherwise it is 0."""

    def edge(at: Point, rounding: Op, further: int) -> Term:
        given = (rois[at[0], ZERO + rois.shape[1] - n - axis] for n in (3, 1))
        start, end = (_rounded(own * maps.scale(at[0])) for own in given)
        length = apply(Op.MAX, end - start + 1 if last else end - start, 1)
        reach = counted(at[1] + further, dtype) * (length / count)
        size: Term | Size = maps.side(at[0], axis, dtype)
        return clamped(apply(rounding, reach) + start, 0, size if last else size - 1).to(
            DType.INT32
        )

    dtype = maps.pixels.dtype.wide
    starts = graph.define((rois.shape[0], count), lambda at: edge(at, Op.FLOOR, 0))
    return _Bins(starts, graph.define(starts.shape, lambda at: edge(at, Op.CEIL, 1) - starts[at]))


def _over_bins(
    graph: Graph, combine: Op, maps: Maps, corners: Tensor, down: _Bins, across: _Bins
) -> Tensor:
    def pixel(at: Point, inner: Point) -> Term:
        high, wide = down.lengths[at[:2]], across.lengths[at[0], at[2]]
        is_inside = (counted(inner[0]) < high) & (counted(inner[1]) < wide)
        position = corners[at[:3]] + maps.further(at[0], *inner)
        own = maps.pixels.take((ZERO, at[3]), 0, position)
        return only_if(combine, is_inside, own)

    return graph.reduce(combine, (*corners.shape, maps.pixels.shape[1]), maps.largest, pixel)


def _rounded(x: Term) -> Term:
    """Halves go away from zero."""
    size = apply(Op.FLOOR, abs(x) + 0.5)
    return where(x < 0, -size, size)
