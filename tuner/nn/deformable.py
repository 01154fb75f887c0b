"""Convolution whose taps are moved by offsets that are data."""

import math
from functools import partial

from tuner.base.dtypes import DType
from tuner.ir.index import Index, flatten
from tuner.ir.value import Op
from tuner.nn.builder import Graph
from tuner.nn.checks import require
from tuner.nn.movement import reshaped, transpose
from tuner.nn.positions import counted
from tuner.nn.sampling import Pixels, Sampler
from tuner.nn.terms import Point, Tensor, Term
from tuner.nn.windows import Window, slides_of, with_bias

_MOST_SIDES = 3


def deform_conv(
    graph: Graph,
    x: Tensor,
    weight: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    window: Window,
    group: int = 1,
    offset_group: int = 1,
) -> Tensor:
    """Samples every window once, with channels innermost, and multiplies those by the weights.

    The channels of `offset` go by group, tap and side, and those of `mask` by group and tap.
    """

    def channel(at: Point) -> Index:
        """`at` is an image, a group of offsets, a tap and a stop."""
        return at[1] * math.prod(kernel) + flatten(at[2 : 2 + rank], kernel)

    def place(side: int, at: Point) -> Term:
        stop = at[2 + rank :]
        usual = counted(slides[side].position(stop[side], at[2 + side]), DType.INT32)
        return usual.to(x.dtype.wide) + offset[(at[0], channel(at) * rank + side, *stop)]

    def sample(at: Point) -> Term:
        spot = (at[0], at[-2], *at[1 + rank : -2], *at[1 : 1 + rank])
        value = pixels.weighed((*at[: 1 + rank], *at[-2:]), [own(spot) for own in taps])
        return value * mask[(at[0], channel(spot), *at[1 : 1 + rank])] if mask else value

    def term(at: Point, inner: Point) -> Term:
        own = at[1] // (filters // group) * depth + inner[-1]
        return columns[(at[0], *at[2:], *inner[:-1], own)] * weight[(at[1], inner[-1], *inner[:-1])]

    require(0 < (rank := x.rank - 2) <= _MOST_SIDES, "its images must have one to three sides")
    require(weight.rank == x.rank, "its weights and its input differ in rank")
    filters, depth, *kernel = weight.fixed_shape
    require(x.dtype.is_float, f"it does not take {x.dtype}")
    problem = (
        f"weights of shape {list(weight.shape)} in {group} group(s) do not fit {list(x.shape)}"
    )
    require(0 < group <= filters and filters % group == 0, problem)
    channels = depth * group
    graph.same(x.shape[1], channels, problem)
    fits = offset_group > 0 and channels % offset_group == 0
    require(fits, f"offset_group: {offset_group} must divide the {channels} channels")
    slides = slides_of(graph, x, window, kernel)
    batch, stops, each = x.shape[0], [own.stops for own in slides], offset_group * math.prod(kernel)
    for name, given, count in (("offset", offset, each * rank), ("mask", mask, each)):
        if given:
            wanted = batch, count, *stops
            problem = f"its {name} has shape {list(given.shape)}, not {list(wanted)}"
            graph.same_shape(given.shape, wanted, problem)
    parts, sampler = (offset_group, channels // offset_group), Sampler("linear", "zeros")
    turned = transpose(graph, x, perm=(0, *range(2, x.rank), 1))
    pixels = Pixels.of(graph, reshaped(graph, turned, (*turned.shape[:-1], *parts)), 1, rank)
    spots = batch, offset_group, *kernel, *stops
    places = (graph.define(spots, partial(place, side)) for side in range(rank))
    taps = [sampler.stored_taps(graph, *own) for own in zip(places, pixels.sides, strict=True)]
    samples = graph.define((batch, *stops, *kernel, *parts), sample)
    columns = reshaped(graph, samples, (batch, *stops, *kernel, channels))
    sums = graph.reduce(Op.ADD, (batch, filters, *stops), (*kernel, depth), term)
    return with_bias(graph, sums, bias)
