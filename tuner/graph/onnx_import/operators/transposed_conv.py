"""ConvTranspose as a plain convolution with a filter for each phase of the stride.

Every tap that it sums meets an input, where sliding over an input spread out with zeros would not.
Where most of those filters' taps would be zeros, each product is computed once and they are added.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tuner.graph.graph import Graph
from tuner.graph.onnx_import.handler import Handler, one_of, require
from tuner.graph.onnx_import.operators.windows import Numbers
from tuner.graph.terms import Point, Tensor, Term, nonnegative, where
from tuner.ir.index import ZERO, Index, ceil_div, flatten, unflatten
from tuner.ir.value import Op
from tuner.ops.limits import MAX_ELEMENTS
from tuner.schedule.operands import within

_FILTERS_FOR_A_TILE = 16
_MOST_WASTE = 1.08
_STORING_COSTS = ((1 << 22, 24), (1 << 27, 80))
"""Up to so many sums, storing one and reading it back takes about as long as so many terms."""


@dataclass(frozen=True)
class _Spread:
    """One axis. Result `i` is at `i + before = stride * step + phase` before it is cropped."""

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    is_apart: bool = False
    """Whether phases have an axis of their own, so that each can start at its own step.

    Otherwise they are further channels, and all take the steps that any of them needs.
    """

    @property
    def taps(self) -> int:
        return ceil_div((self.kernel - 1) * self.dilation + 1, self.stride)

    @property
    def stops(self) -> int:
        return ceil_div(
            self.size + (0 if self.is_apart else self.before % self.stride), self.stride
        )

    def first_step(self, phase: Index) -> Index:
        late = (phase * -1 + (self.before % self.stride + self.stride - 1)) // self.stride
        return (late if self.is_apart else ZERO) + self.before // self.stride

    def stop(self, index: Index) -> Index:
        return (index + (0 if self.is_apart else self.before % self.stride)) // self.stride


def conv_transpose(
    graph: Graph,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Numbers = None,
    group: int = 1,
    kernel_shape: Numbers = None,
    output_padding: Numbers = None,
    pads: Numbers = None,
    strides: Numbers = None,
) -> Tensor:
    one_of("auto_pad", auto_pad, "NOTSET", "VALID")
    rank, kernel = x.rank - 2, weight.shape[2:]
    strides, dilations = strides or [1] * rank, dilations or [1] * rank
    pads, extra = pads or [0] * 2 * rank, output_padding or [0] * rank
    lengths = {len(kernel), len(strides), len(dilations), len(extra), len(pads) / 2}
    require(rank > 0 and lengths == {rank}, f"its window does not fit the shape {list(x.shape)}")
    is_sound = min(*kernel, *strides, *dilations, group) > 0 and min(*pads, *extra) >= 0
    is_sound &= max(*strides, *dilations, *pads, *extra) <= MAX_ELEMENTS
    require(is_sound, "a kernel size, stride, dilation or pad is out of range")
    filters = weight.shape[1]
    fits = weight.shape[0] == x.shape[1] and x.shape[1] % group == 0 and filters > 0
    require(fits, f"weights of shape {list(weight.shape)} do not fit {list(x.shape)}")
    require(tuple(kernel_shape or kernel) == kernel, "kernel_shape is not that of its weights")
    require(not bias or bias.shape == (filters * group,), "its bias does not fit its weights")

    spreads = []
    for axis, size in enumerate(x.shape[2:]):
        whole = (size - 1) * strides[axis] + (kernel[axis] - 1) * dilations[axis] + 1 + extra[axis]
        kept = whole - pads[axis] - pads[axis + rank]
        require(kept > 0, f"its pads crop all {whole} elements")
        spreads.append(_Spread(kept, kernel[axis], strides[axis], dilations[axis], pads[axis]))
    spared = (math.prod(s.taps * s.stride / s.kernel for s in spreads) - 1) * x.shape[1] / group
    products = math.prod((x.shape[0], group * filters, *kernel, *x.shape[2:]))
    if any(products <= most and spared > cost for most, cost in _STORING_COSTS):
        spreads = [replace(spread, is_apart=True) for spread in spreads]
        sums = _added(graph, _products(graph, x, weight, group), spreads)
    else:
        spreads = _least_wasteful(spreads, filters)
        sums = _sums(graph, x, _filters_by_phase(graph, weight, spreads, group), spreads, group)

    def interleaved(at: Point) -> Term:
        phases = [(index + s.before) % s.stride for index, s in zip(at[2:], spreads, strict=True)]
        apart = [p for p, s in zip(phases, spreads, strict=True) if s.is_apart]
        merged = [ZERO if s.is_apart else p for p, s in zip(phases, spreads, strict=True)]
        parts = (at[1] // filters, *merged, at[1] % filters)
        channel = flatten(parts, _channel_parts(spreads, group, filters))
        element = sums[(at[0], *apart, channel, *map(_Spread.stop, spreads, at[2:]))]
        return element + bias[at[1]] if bias else element

    return graph.define((x.shape[0], filters * group, *(s.size for s in spreads)), interleaved)


def _least_wasteful(merged: list[_Spread], filters: int) -> list[_Spread]:
    """With few filters, or little to save, the further channels are worth more."""
    apart = [min(s, replace(s, is_apart=True), key=lambda s: s.stops) for s in merged]
    waste = math.prod(a.stops / b.stops for a, b in zip(merged, apart, strict=True))
    return apart if filters >= _FILTERS_FOR_A_TILE and waste > _MOST_WASTE else merged


def _channel_parts(spreads: Sequence[_Spread], group: int, filters: int) -> tuple[int, ...]:
    return (group, *(1 if s.is_apart else s.stride for s in spreads), filters)


def _sums(
    graph: Graph, x: Tensor, by_phase: Tensor, spreads: Sequence[_Spread], group: int
) -> Tensor:
    """By batch, the phases that are apart, channel and stops."""

    def term(at: Point, inner: Point) -> Term:
        lead, phases = at[1:-rank], iter(at[1:])
        point = tuple(
            stop + s.first_step(next(phases) if s.is_apart else ZERO) + tap - (s.taps - 1)
            for s, stop, tap in zip(spreads, at[-rank:], inner[1:], strict=True)
        )
        channel = lead[-1] // (leading[-1] // group) * window[0] + inner[0]
        pixel = where(nonnegative(*within(point, x.shape[2:])), x[(at[0], channel, *point)], 0)
        return pixel * by_phase[(*lead, *inner)]

    rank = len(spreads)
    leading, window = by_phase.shape[: -rank - 1], by_phase.shape[-rank - 1 :]
    return graph.reduce(Op.ADD, (x.shape[0], *leading, *(s.stops for s in spreads)), window, term)


def _products(graph: Graph, x: Tensor, weight: Tensor, group: int) -> Tensor:
    """Of each tap with each pixel: by batch, channel, taps and pixels."""

    def term(at: Point, inner: Point) -> Term:
        channel = at[1] // filters * depth + inner[0]
        return (
            x[(at[0], channel, *at[x.rank :])] * weight[(channel, at[1] % filters, *at[2 : x.rank])]
        )

    depth, filters = weight.shape[0] // group, weight.shape[1]
    shape = (x.shape[0], group * filters, *weight.shape[2:], *x.shape[2:])
    return graph.reduce(Op.ADD, shape, [depth], term)


def _added(graph: Graph, products: Tensor, spreads: Sequence[_Spread]) -> Tensor:
    """The same as `_sums`, with all phases apart."""

    def term(at: Point, taps: Point) -> Term:
        places, pixels, guards = [], [], []
        for s, phase, stop, tap in zip(spreads, at[1:], at[-rank:], taps, strict=False):
            reach = tap * s.stride + phase
            places.append(reach // s.dilation)
            pixels.append(stop + s.first_step(phase) - tap)
            guards.append((reach % s.dilation) * -1)
        point = (*places, *pixels)
        is_product = nonnegative(*guards, *within(point, products.shape[2:]))
        return where(is_product, products[(at[0], at[1 + rank], *point)], 0)

    rank, (batch, channels) = len(spreads), products.shape[:2]
    shape = (batch, *(s.stride for s in spreads), channels, *(s.stops for s in spreads))
    return graph.reduce(Op.ADD, shape, [s.taps for s in spreads], term)


def _filters_by_phase(
    graph: Graph, weight: Tensor, spreads: Sequence[_Spread], group: int
) -> Tensor:
    """By the phases that are apart, the sums' channel, the input's channel and taps."""

    def element(at: Point) -> Term:
        own, *merged, k = unflatten(at[len(apart)], parts)
        phases, places, guards = iter(at), [], []
        for s, phase, tap in zip(spreads, merged, at[len(apart) + 2 :], strict=True):
            reach = (tap * -1 + (s.taps - 1)) * s.stride + (next(phases) if s.is_apart else phase)
            places.append(reach // s.dilation)
            guards += [(reach % s.dilation) * -1, places[-1] * -1 + (s.kernel - 1)]
        return where(
            nonnegative(*guards), weight[(own * depth + at[len(apart) + 1], k, *places)], 0
        )

    apart, depth = [s.stride for s in spreads if s.is_apart], weight.shape[0] // group
    parts = _channel_parts(spreads, group, weight.shape[1])
    return graph.define((*apart, math.prod(parts), depth, *(s.taps for s in spreads)), element)


HANDLERS = (Handler("ConvTranspose", conv_transpose),)
