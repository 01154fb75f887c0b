"""ConvTranspose as a plain convolution with a filter for each phase of the stride.

Every tap that it sums meets an input, where sliding over an input spread out with zeros would not.
"""

import math
from collections.abc import Sequence

from tuner.graph.graph import Graph
from tuner.graph.onnx_import.handler import Handler, one_of, require
from tuner.graph.onnx_import.operators.windows import Numbers, conv
from tuner.graph.terms import Point, Tensor, Term, nonnegative, where
from tuner.ir.index import ceil_div, flatten, unflatten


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
    require(is_sound, "a kernel size, stride, dilation or pad is out of range")
    filters = weight.shape[1]
    fits = weight.shape[0] == x.shape[1] and x.shape[1] % group == 0 and filters > 0
    require(fits, f"weights of shape {list(weight.shape)} do not fit {list(x.shape)}")
    require(tuple(kernel_shape or kernel) == kernel, "kernel_shape is not that of its weights")
    require(not bias or bias.shape == (filters * group,), "its bias does not fit its weights")

    by_phase = _filters_by_phase(graph, weight, strides, dilations, group)
    sizes, before, after = [], [taps - 1 for taps in by_phase.shape[2:]], []
    for axis, size in enumerate(x.shape[2:]):
        whole = (size - 1) * strides[axis] + (kernel[axis] - 1) * dilations[axis] + 1 + extra[axis]
        sizes.append(whole - pads[axis] - pads[axis + rank])
        after.append(max(ceil_div(whole - pads[axis + rank], strides[axis]) - size, 0))
    phases = conv(graph, x, by_phase, group=group, pads=[*before, *after])

    def interleaved(at: Point) -> Term:
        places = [(index + b, s) for index, b, s in zip(at[2:], pads, strides, strict=False)]
        phase = flatten((index % s for index, s in places), strides)
        channel = (at[1] // filters * math.prod(strides) + phase) * filters + at[1] % filters
        element = phases[(at[0], channel, *(index // s for index, s in places))]
        return element + bias[at[1]] if bias else element

    return graph.define((x.shape[0], filters * group, *sizes), interleaved)


def _filters_by_phase(
    graph: Graph, weight: Tensor, strides: Sequence[int], dilations: Sequence[int], group: int
) -> Tensor:
    def element(at: Point) -> Term:
        own, *phase, k = unflatten(at[0], (group, *strides, filters))
        axes = zip(at[2:], taps, strides, phase, strict=True)
        reaches = [(tap * -1 + (count - 1)) * stride + p for tap, count, stride, p in axes]
        places = [reach // d for reach, d in zip(reaches, dilations, strict=True)]
        is_tap = nonnegative(
            *((reach % d) * -1 for reach, d in zip(reaches, dilations, strict=True)),
            *(place * -1 + (size - 1) for place, size in zip(places, kernel, strict=True)),
        )
        return where(is_tap, weight[(own * depth + at[1], k, *places)], 0)

    channels, filters, *kernel = weight.shape
    depth, axes = channels // group, zip(kernel, dilations, strides, strict=True)
    taps = [ceil_div((size - 1) * dilation + 1, stride) for size, dilation, stride in axes]
    return graph.define((group * math.prod(strides) * filters, depth, *taps), element)


HANDLERS = (Handler("ConvTranspose", conv_transpose),)
