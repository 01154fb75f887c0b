"""Convolution and pooling: operators that slide a window over the axes after the channels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from tuner.base.dtypes import DType
from tuner.ir.index import Index, flatten
from tuner.ir.limits import MAX_ELEMENTS
from tuner.ir.size_bounds import greatest, is_positive, lowest
from tuner.ir.sizes import Size, ceil_div, product, shape_at, symbols_in
from tuner.ir.value import Op
from tuner.nn.builder import Graph
from tuner.nn.checks import one_of, require
from tuner.nn.known import constant_value
from tuner.nn.moments import mean_along, reduce_along
from tuner.nn.positions import counted
from tuner.nn.terms import (
    Combination,
    Numbers,
    Point,
    Tensor,
    Term,
    apply,
    fixed,
    inside,
    number,
    where,
)


@dataclass(frozen=True)
class Window:
    """By axis. What is left out is a stride and a dilation of 1, and no padding."""

    kernel_shape: Numbers = ()
    """A convolution's is that of its weights."""
    strides: Numbers = ()
    dilations: Numbers = ()
    pads: Numbers = ()
    """All begins, then all ends."""
    auto_pad: str = "NOTSET"
    ceil_mode: bool = False

    def along(self, x: Tensor, kernel: Numbers) -> tuple[Numbers, Numbers, Numbers]:
        """The strides, dilations and pads, checked and filled in."""
        rank = x.rank - 2
        strides, dilations = self.strides or [1] * rank, self.dilations or [1] * rank
        pads = self.pads or [0] * 2 * rank
        lengths = {len(kernel), len(strides), len(dilations), len(pads) / 2}
        fits = rank > 0 and lengths == {rank}
        require(fits, f"its window does not fit the shape {list(x.shape)}")
        steps = (*kernel, *strides, *dilations)
        is_sound = min(steps) > 0 and min(pads) >= 0 and max(*steps, *pads) <= MAX_ELEMENTS
        require(is_sound, "a kernel size, stride, dilation or pad is out of range")
        is_own = list(self.kernel_shape or kernel) == list(kernel)
        require(is_own, "kernel_shape is not that of its weights")
        return strides, dilations, pads


@dataclass(frozen=True)
class _Slide:
    """A window's way along one axis."""

    size: Size
    taps: int
    stride: int
    dilation: int
    before: Size
    after: Size
    stops: Size

    def position(self, stop: Index, tap: Index) -> Index:
        return stop * self.stride + tap * self.dilation - self.before

    @property
    def overhangs(self) -> bool:
        """Whether the last window may reach beyond the stated padding."""
        last = (self.stops - 1) * self.stride + (self.taps - 1) * self.dilation
        return lowest(self.before + self.size + self.after - 1 - last) < 0

    def counts(self, graph: Graph, with_padding: bool) -> Tensor:
        """At each stop, how many taps fall on the input, or on the input and its stated padding."""

        def falls(stop: Point, tap: Point) -> Term:
            at = self.position(stop[0], tap[0])
            return inside((at - low,), (end - low,)).to(DType.INT32)

        low, end = (-self.before, self.size + self.after) if with_padding else (0, self.size)
        if not self.overhangs and (with_padding or self.before == self.after == 0):
            return graph.constant(np.array([self.taps], np.int32))
        return graph.reduce(Op.ADD, [self.stops], [self.taps], falls)


def side_name(axis: int, rank: int) -> str:
    return "dhw"[axis - rank] if rank <= 3 else f"axis {axis + 2}"


def slides_of(graph: Graph, x: Tensor, window: Window, kernel: Numbers = ()) -> list[_Slide]:
    rank, kernel, auto_pad = x.rank - 2, kernel or window.kernel_shape, window.auto_pad
    one_of("auto_pad", auto_pad, "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    strides, dilations, pads = window.along(x, kernel)
    require(auto_pad == "NOTSET" or not any(pads), "it has both auto_pad and pads")
    slides = []
    for axis, size in enumerate(x.shape[2:]):
        stride, span = strides[axis], (kernel[axis] - 1) * dilations[axis] + 1
        before: Size = pads[axis]
        after: Size = pads[axis + rank]
        if auto_pad.startswith("SAME"):
            total = greatest((ceil_div(size, stride) - 1) * stride + span - size, 0)
            before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
            after = total - before
        room = size + before + after - span
        stops = ceil_div(size, stride) if auto_pad.startswith("SAME") else room // stride + 1
        # One more window may overhang the end, unless it would start in the padding.
        if window.ceil_mode and not auto_pad.startswith("SAME"):
            overhangs = is_positive(room % stride) * is_positive(size + before - stops * stride)
            if lowest(stride * -1 + span - after) > 0:
                overhangs = ceil_div(room, stride) - room // stride
            stops += overhangs
        too_wide = f"it spans {span}, more than the padded input's {room + span}"
        graph.at_least(stops, 1, f"kernel: along {side_name(axis, rank)} {too_wide}")
        slides.append(_Slide(size, kernel[axis], stride, dilations[axis], before, after, stops))
    return slides


def _in_window(
    x: Tensor, lead: Point, slides: Sequence[_Slide], stops: Point, taps: Point, fill: float
) -> Term:
    point = tuple(map(_Slide.position, slides, stops, taps))
    return where(inside(point, x.shape[2:]), x[(*lead, *point)], fill)


def conv(
    graph: Graph,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    window: Window,
    group: int = 1,
    product: Combination = Term.__mul__,
    fill: float = 0,
) -> Tensor:
    """`product` makes a term of a pixel and a weight. The padding holds `fill`."""

    def term(at: Point, inner: Point) -> Term:
        channel = at[1] // (filters // group) * depth + inner[0]
        pixel = _in_window(x, (at[0], channel), slides, at[2:], inner[1:], fill)
        return product(pixel, weight[(at[1], *inner)])

    slides = slides_of(graph, x, window, weight.fixed_shape[2:])
    require(weight.rank == x.rank, "its weights and its input differ in rank")
    filters, depth = weight.fixed_shape[:2]
    problem = (
        f"weights of shape {list(weight.shape)} in {group} group(s) do not fit {list(x.shape)}"
    )
    require(0 < group <= filters and filters % group == 0, problem)
    graph.same(x.shape[1], depth * group, problem)
    shape = (x.shape[0], filters, *(slide.stops for slide in slides))
    return with_bias(graph, graph.reduce(Op.ADD, shape, weight.shape[1:], term), bias)


def with_bias(graph: Graph, sums: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return sums
    filters = sums.shape[1]
    graph.same_shape(
        bias.shape, (filters,), f"its bias has shape {list(bias.shape)}, not [{filters}]"
    )
    return graph.define(sums.shape, lambda at: sums[at] + bias[at[1]])


def _pool(graph: Graph, x: Tensor, slides: Sequence[_Slide], combine: Op, fill: float) -> Tensor:
    return graph.reduce(
        combine,
        (*x.shape[:2], *(slide.stops for slide in slides)),
        [slide.taps for slide in slides],
        lambda at, taps: _in_window(x, at[:2], slides, at[2:], taps, fill),
    )


def max_pool(graph: Graph, x: Tensor, *, window: Window) -> Tensor:
    return _pool(graph, x, slides_of(graph, x, window), Op.MAX, x.dtype.extremes[0])


def max_pool_with_indices(
    graph: Graph, x: Tensor, *, window: Window, storage_order: int = 0, outputs: int
) -> list[Tensor]:
    """An index counts through all of `x`, with the sides reversed for a `storage_order` of 1."""

    def if_greatest(at: Point, taps: Point) -> Term:
        point = tuple(map(_Slide.position, slides, at[2:], taps))
        pixel = x[(*at[:2], *point)]
        is_it = apply(Op.EQ, pixel, greatest_ones[at]) | apply(Op.NE, pixel, pixel)
        place = where(is_it, counted(flatten(point, sides), DType.INT64), product(sides))
        return where(inside(point, sides), place, product(sides))

    def index(at: Point) -> Term:
        place = firsts[at]
        if storage_order:
            rest, place = place, number(0, DType.INT64)
            for side in reversed(sides):
                rest, place = rest / side, place * side + apply(Op.MOD, rest, side)
        return place + counted(flatten(at[:2], x.shape[:2]) * product(sides), DType.INT64)

    one_of("storage_order", storage_order, 0, 1)
    greatest_ones = max_pool(graph, x, window=window)
    if outputs == 1:
        return [greatest_ones]
    slides, sides = slides_of(graph, x, window), x.shape[2:]
    firsts = graph.reduce(Op.MIN, greatest_ones.shape, [s.taps for s in slides], if_greatest)
    return [greatest_ones, graph.define(firsts.shape, index)]


def average_pool(
    graph: Graph, x: Tensor, *, window: Window, count_include_pad: bool = False
) -> Tensor:
    require(x.dtype.is_float, f"it does not take {x.dtype}")
    slides = slides_of(graph, x, window)
    total = _pool(graph, x, slides, Op.ADD, 0)
    each = [slide.counts(graph, count_include_pad) for slide in slides]
    known = [array for own in each if (array := constant_value(graph, own.name)) is not None]
    if len(known) < len(each):

        def share(at: Point) -> Term:
            counts = (own.spread((index,)) for own, index in zip(each, at, strict=True))
            return 1 / reduce(Term.__mul__, counts).to(x.dtype.wide)

        return graph.map(Term.__mul__, total, graph.define(total.shape[2:], share))
    shape = [fixed(s.stops) if np.ptp(own) else 1 for s, own in zip(slides, known, strict=True)]
    counts = reduce(np.multiply.outer, (own[:size] for own, size in zip(known, shape, strict=True)))
    if np.ptp(counts) and not symbols_in(total.shape[2:]):
        counts = np.broadcast_to(counts, shape_at(total.shape[2:]))
    require(counts.min() > 0, "a window lies wholly in the padding")
    shares = 1 / (counts if np.ptp(counts) else np.array(counts.flat[0]))
    return graph.map(Term.__mul__, total, graph.constant(np.asarray(shares, x.dtype.wide.value)))


def lp_pool(graph: Graph, x: Tensor, *, window: Window, p: int = 2) -> Tensor:
    slides = slides_of(graph, x, window)
    return _lp(graph, x, p, lambda powers: _pool(graph, powers, slides, Op.ADD, 0))


def global_lp_pool(graph: Graph, x: Tensor, *, p: int = 2) -> Tensor:
    def total(powers: Tensor) -> Tensor:
        return reduce_along(graph, Op.ADD, x.shape, range(2, x.rank), lambda at: powers[at])

    return _lp(graph, x, p, total)


def _lp(graph: Graph, x: Tensor, p: int, total: Callable[[Tensor], Tensor]) -> Tensor:
    require(p > 0, f"p={p} is not positive")
    powers = graph.map(lambda x: x * x if p == 2 else apply(Op.POW, abs(x), p), x)
    sums = total(powers)
    return graph.map(lambda t: apply(Op.SQRT, t) if p == 2 else apply(Op.POW, t, 1 / p), sums)


def global_average_pool(graph: Graph, x: Tensor) -> Tensor:
    return mean_along(graph, x.shape, range(2, x.rank), lambda at: x[at])


def global_max_pool(graph: Graph, x: Tensor) -> Tensor:
    return reduce_along(graph, Op.MAX, x.shape, range(2, x.rank), lambda at: x[at])
