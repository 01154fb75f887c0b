"""Operators that sample images at coordinates which are data.

Their images have the channels after the batch, as in ONNX, or else last.
"""

from collections.abc import Sequence
from functools import reduce

from tuner.ir.index import ZERO
from tuner.ir.size_bounds import greatest
from tuner.ir.sizes import Size
from tuner.ir.value import Op
from tuner.nn.builder import Graph
from tuner.nn.checks import one_of, require
from tuner.nn.positions import checked_position, clamped, counted
from tuner.nn.sampling import Pixels, Sampler, Tap, as_pixel, real_type
from tuner.nn.terms import Point, Sizes, Tensor, Term, apply, number, where

_MODES = {"bilinear": "linear", "bicubic": "cubic"}
_MOST_TAPS = 64


def grid_sample(
    graph: Graph,
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: bool = False,
    mode: str = "linear",
    padding_mode: str = "zeros",
    channels_last: bool = False,
) -> Tensor:
    """The grid runs from -1 to 1 across an image, and has the last side first."""

    def coordinates(side: int, size: Size) -> Tensor:
        def element(at: Point) -> Term:
            given = grid[(*at, ZERO + (count - 1 - side))].to(real_type(x.dtype))
            span = size - align_corners
            half = span / 2 if isinstance(span, int) else number(span, real_type(x.dtype)) * 0.5
            return (given + 1) * half - sampler.margin

        return graph.define(grid.shape[:-1], element)

    mode, count = _MODES.get(mode, mode), x.rank - 2
    one_of("mode", mode, "nearest", "linear", "cubic")
    one_of("padding_mode", padding_mode, "zeros", "border", "reflection")
    sampler = Sampler(mode, padding_mode, 0.5 * (not align_corners))
    problem = f"a grid of shape {list(grid.shape)} does not fit {list(x.shape)}"
    require(count > 0 and grid.rank == x.rank, problem)
    graph.same_shape((grid.shape[0], grid.shape[-1]), (x.shape[0], count), problem)
    require(grid.dtype.is_float, "its grid must be floats")
    sides = x.shape[2 - channels_last :][:count]
    places = [coordinates(side, size) for side, size in enumerate(sides)]
    return _sampled(graph, x, places, sampler, channels_last)


def affine_grid(graph: Graph, theta: Tensor, size: Sizes, *, align_corners: bool = False) -> Tensor:
    """For `grid_sample`: each image's matrix applied to the pixels of a result of that shape."""

    def element(at: Point) -> Term:
        total = theta[at[0], at[-1], ZERO + len(sides)]
        for column, (index, side) in enumerate(zip(at[-2:0:-1], sides[::-1], strict=True)):
            place = counted(index * 2 + (1 - side), theta.dtype.wide) / greatest(
                side - align_corners, 1
            )
            total += theta[at[0], at[-1], ZERO + column] * place
        return total

    sides = size[2:]
    problem = f"matrices of {theta.dtype}{list(theta.shape)} do not fit the size {list(size)}"
    require(theta.dtype.is_float, problem)
    graph.same_shape(theta.shape, (*size[:1], len(sides), len(sides) + 1), problem)
    return graph.define((size[0], *sides, len(sides)), element)


def warp_affine(
    graph: Graph,
    x: Tensor,
    matrix: Tensor,
    size: Sequence[int],
    sampler: Sampler,
    channels_last: bool,
) -> Tensor:
    """Each image's 2x3 matrix takes a result's column and row to the source's."""

    def coordinates(row: int) -> Tensor:
        def element(at: Point) -> Term:
            a, b, c = (matrix[at[0], ZERO + row, ZERO + n].to(dtype) for n in range(3))
            return a * counted(at[2]).to(dtype) + (b * counted(at[1], dtype) + c)

        return graph.define((x.shape[0], *size), element)

    dtype = real_type(x.dtype)
    return _sampled(graph, x, [coordinates(1), coordinates(0)], sampler, channels_last)


def _sampled(
    graph: Graph, x: Tensor, places: Sequence[Tensor], sampler: Sampler, channels_last: bool
) -> Tensor:
    def is_inside(at: Point) -> Term:
        return reduce(Term.__and__, (sampler.reaches(along[at], size) for along, size in sides))

    def element(at: Point) -> Term:
        spot = at[:-1] if channels_last else (at[0], *at[2:])
        value = as_pixel(pixels.weighed(at, [own(spot) for own in taps]), x.dtype)
        return where(inside[spot], value, 0) if inside else value

    each = {"nearest": 1, "linear": 2, "cubic": 4}[sampler.mode]
    require(each ** len(places) <= _MOST_TAPS, f"it has too many axes for {sampler.mode} samples")
    is_weighable = x.dtype.is_float or (x.dtype.is_narrow and sampler.mode == "linear")
    require(is_weighable or sampler.mode == "nearest", f"it does not interpolate {x.dtype}")
    pixels = Pixels.of(graph, x, 2 - channels_last, len(places))
    for side in pixels.sides:
        graph.at_least(side, 1, "its images are empty")
    sides = list(zip(places, pixels.sides, strict=True))
    taps = [sampler.stored_taps(graph, along, size) for along, size in sides]
    # A weight of zero does not hide an infinity or a NaN.
    is_masked = sampler.padding == "zeros" and (x.dtype.is_float or sampler.mode == "nearest")
    inside = graph.define(places[0].shape, is_inside) if is_masked else None
    batch, *size = places[0].shape
    shape = (batch, *size, x.shape[-1]) if channels_last else (batch, x.shape[1], *size)
    return graph.define(shape, element)


def crop_and_resize(
    graph: Graph,
    x: Tensor,
    boxes: Tensor,
    images: Tensor,
    size: Sequence[int],
    mode: str,
    fill: float,
    channels_last: bool,
    in_pixels: bool = False,
) -> Tensor:
    """A box is y1, x1, y2, x2, where 0 and 1 are the outermost pixels' centres.

    In pixels it is x1, y1, x2, y2, each rounded down, and no pixel outside it counts.
    """

    def coordinates(side: int) -> Tensor:
        def of_cut_out(at: Point) -> Term:
            start, end = (apply(Op.FLOOR, boxes[at[0], ZERO + n - side].to(dtype)) for n in (1, 3))
            within = (counted(at[1]).to(dtype) + 0.5) * (end - start) / size[side] - 0.5
            return where(start < end, clamped(within, 0, end - start - 1) + start, -1)

        def element(at: Point) -> Term:
            start, end = (boxes[at[0], ZERO + n].to(dtype) * last for n in (side, side + 2))
            if size[side] == 1:
                return (start + end) * 0.5
            return start + (end - start) * counted(at[1]).to(dtype) / (size[side] - 1)

        last = sides[side] - 1
        return graph.define((boxes.shape[0], size[side]), of_cut_out if in_pixels else element)

    def element(at: Point) -> Term:
        spots = [(at[0], index) for index in at[2 - channels_last :][:2]]
        down, across = (own(spot) for own, spot in zip(taps, spots, strict=True))
        plane = image[at[0]] if channels_last else image[at[0]] * channels + counted(at[1])
        down = [Tap(plane * sides[0] + tap.position, tap.weight) for tap in down]
        value = pixels.weighed(at[1:] if channels_last else at[2:], [down, across])
        ends = zip(places, spots, sides, strict=True)
        tests = (apply(Op.LE, 0, p[s]) & apply(Op.LE, p[s], n - 1) for p, s, n in ends)
        return where(reduce(Term.__and__, tests), as_pixel(value, x.dtype), fill)

    dtype, sides = real_type(x.dtype), x.shape[2 - channels_last :][:2]
    channels, count = x.shape[-1 if channels_last else 1], boxes.shape[0]
    # All the planes' rows count as one side.
    table = Pixels.of(graph, x, 0, 4 - channels_last).table
    pixels = Pixels(table, 0, (table.shape[0] // sides[1], sides[1]))
    image = graph.map(lambda index: checked_position(graph, index, x.shape[0]), images)
    places, sampler = [coordinates(0), coordinates(1)], Sampler(mode, "border")
    if mode == "nearest":
        rounded = [graph.map(lambda at: apply(Op.FLOOR, at + 0.5), along) for along in places]
    pairs = zip(rounded if mode == "nearest" else places, sides, strict=True)
    taps = [sampler.stored_taps(graph, along, side) for along, side in pairs]
    shape = (count, *size, channels) if channels_last else (count, channels, *size)
    return graph.define(shape, element)
