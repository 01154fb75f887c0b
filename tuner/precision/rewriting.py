"""Rewrites a graph's layers in lower precisions. What the samples showed goes in as constants.

No number from the samples is part of a task, so tuning records hold for any calibration.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tuner.base.dtypes import DType
from tuner.base.precision import Precision
from tuner.ir.functions import Array
from tuner.ir.index import ZERO
from tuner.ir.narrow import halved, widened
from tuner.ir.value import Const, Load, Op, Value, call
from tuner.nn.builder import Graph, Origin
from tuner.nn.low_bit import rounded_in_blocks
from tuner.nn.terms import Point, Tensor, Term, apply, where, with_item
from tuner.precision.layers import BLOCK, Layer, find_layers

SWITCHES = "\0precisions"
"""The input that chooses each layer's precision, by its position among that layer's options."""
_NARROWEST_CHANNEL = 1 / 32
"""Of the widest one's range. A channel that was quiet in the samples may not be so later."""
_NARROWEST_RECTIFIED = 1 / 2
"""Such a channel detects a feature, and is silent in all samples that lack it."""
_SOFT_RECTIFIERS_DIP = 1 / 4
"""Of the peak. GELU and its kin detect features too, but go a little below zero."""
_AWAKENED = 5
"""How many times the usual channel's peak one of theirs may reach, if it was silent so far."""
_HEADROOM = 1.5
"""Above the samples' range. The search sees what coarser steps cost, but not what clamping will."""
_WIDE_HEADROOM = 4
"""For int16. Even the narrowest channel then covers the widest one's range."""
_TINY = float(np.finfo(np.float32).tiny)
_MOST_CODE = 127
_MOST_WIDE_CODE = 2**15 - 1
_MOST_SUM = 2**31 - 1
_DATA_SHARE = 64
"""The largest code of the data, against the weights' mean one. Data has outliers, and headroom."""


@dataclass(frozen=True)
class Range:
    """What a layer's data covered in the samples."""

    peaks: Array
    """The greatest magnitude in each of its channels, or in all of it."""
    least: float
    """At most zero."""
    totals: Array
    """The sum of each channel's values."""
    count: int
    """How many values each channel had."""

    @property
    def is_signed(self) -> bool:
        return self.least < 0

    @property
    def narrowest_share(self) -> float:
        """Of the widest channel's range, that each channel must cover."""
        peak = float(self.peaks.max())
        if not self.is_signed:
            return _NARROWEST_RECTIFIED
        if -self.least > _SOFT_RECTIFIERS_DIP * peak:
            return _NARROWEST_CHANNEL
        awake = _AWAKENED * float(np.median(self.peaks)) / peak
        return min(max(awake, _NARROWEST_CHANNEL), _NARROWEST_RECTIFIED)


def data_name(layer: Layer) -> str:
    """Of the output that `show_data` adds."""
    return f"\0{layer.data.tensor}"


def tag(number: int, precision: Precision) -> str:
    """The node that a layer's statements have in a switchable graph."""
    return f"\0{number} {precision}"


def show_data(graph: Graph) -> None:
    for name, layer in {data_name(layer): layer for layer in find_layers(graph)}.items():
        graph.origin = graph.origins[layer.statement.name]
        graph.add_output(name, graph.current(graph.tensors[layer.data.tensor]))


def lower_precisions(graph: Graph, ranges: Sequence[Range], chosen: Sequence[Precision]) -> None:
    rewriter = _Rewriter(graph)
    for layer, seen, precision in zip(find_layers(graph), ranges, chosen, strict=True):
        if precision != Precision.FLOAT32:
            graph.origin = graph.origins[layer.statement.name]
            _replace(graph, layer, rewriter.result(layer, seen, precision))


def make_switchable(
    graph: Graph, ranges: Sequence[Range], options: Sequence[Sequence[Precision]]
) -> None:
    """Each layer is computed in all of its options, so one module runs every mix."""
    layers, rewriter = find_layers(graph), _Rewriter(graph)
    switches = graph.add_input(SWITCHES, [len(layers)], DType.INT32)
    for number, (layer, seen, own) in enumerate(zip(layers, ranges, options, strict=True)):
        origin, results = graph.origins[layer.statement.name], []
        for precision in own:
            graph.origin = Origin(origin.op, tag(number, precision))
            results.append(rewriter.result(layer, seen, precision))
        chosen = results[0]
        for position, result in enumerate(results[1:], 1):
            chosen = where(apply(Op.EQ, switches[ZERO + number], position), result, chosen)
        _replace(graph, layer, chosen)


def _replace(graph: Graph, layer: Layer, result: Term) -> None:
    graph.set_body(replace(layer.statement, combine=None, reduce_axes=()), result.value)


class _Rewriter:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._made: dict[object, Tensor] = {}
        """Layers with the same data share its rounding."""

    def result(self, layer: Layer, seen: Range, precision: Precision) -> Term:
        """An element of the layer's, in terms of its own axes."""
        graph = self._graph
        x = graph.current(graph.tensors[layer.data.tensor])
        match precision:
            case Precision.FLOAT32:
                return self._sums(layer, x, graph.tensors[layer.weight.tensor])
            case Precision.HALF_WEIGHTS:
                return self._in_halves(layer, x)
            case Precision.BFLOAT16:
                narrow = self._once((x, precision), lambda: graph.map(_to_bfloat16, x))
                weights = graph.constant(layer.weights.astype(DType.BFLOAT16.value))
                return self._sums(layer, narrow, weights)
            case Precision.INT8_BLOCKS:
                return self._in_blocks(layer, x)
        return self._in_integers(layer, x, seen, precision)

    def _in_halves(self, layer: Layer, x: Tensor) -> Term:
        """Scaled by a power of two, so that neither end of a half's range is met."""
        _, exponent = np.frexp(np.abs(layer.weights).max(layer.summed, keepdims=True))
        scales = np.ldexp(np.float32(1), np.maximum(exponent, -120) - 1)
        weights = self._graph.constant((layer.weights / scales).astype(np.float16))
        return self._sums(layer, x, weights) * self._by_column(layer, scales)

    def _in_integers(self, layer: Layer, x: Tensor, seen: Range, precision: Precision) -> Term:
        def rounded(at: Point) -> Term:
            steps = apply(Op.RINT, x[at] * factors[ZERO if along is None else at[along]])
            return apply(Op.MIN, apply(Op.MAX, steps, least), greatest).to(dtype)

        is_wide, is_smooth = precision == Precision.INT16, precision != Precision.INT8
        is_halved = precision == Precision.INT7
        dtype = DType.INT16 if is_wide else DType.INT8 if seen.is_signed else DType.UINT8
        (least, greatest), (along, across) = dtype.extremes, layer.channels or (None, 0)
        if is_wide:
            least = -(greatest := _most_wide_data(layer.statement.terms))
        peak, shares = max(float(seen.peaks.max()), _TINY * greatest), np.ones_like(seen.peaks)
        if is_smooth:
            # Half of a channel's excess, on a logarithmic scale, moves into its weights.
            narrowest = 1 / _WIDE_HEADROOM if is_wide else seen.narrowest_share
            shares = np.maximum(np.sqrt(seen.peaks / peak), narrowest)
        peak *= _WIDE_HEADROOM if is_wide else _HEADROOM
        steps = (shares * (peak / greatest)).astype(np.float32)
        factors = self._graph.constant(1 / steps)
        key = x, along, is_smooth, greatest
        codes = self._once(key, lambda: self._graph.define(x.shape, rounded))
        spread = with_item([1] * layer.weights.ndim, across, len(steps))
        smoothed = layer.weights * shares.reshape(spread)
        if is_wide:
            weights, scales = _as_wide_codes(smoothed, layer.summed, _MOST_SUM // int(greatest))
        else:
            weights, scales = _as_codes(smoothed, layer.summed, _MOST_CODE >> is_halved)
        stored = self._graph.constant(weights << is_halved)
        sums = self._sums(layer, codes, stored, halved if is_halved else widened).to(x.dtype)
        # What the weights' rounding loses on average is added back: no later mean would remove it.
        lost = layer.weights - weights * scales / shares.reshape(spread)
        means = (seen.totals / max(seen.count, 1)).astype(np.float32).reshape(spread)
        bias = self._by_column(layer, (lost * means).sum(layer.summed, np.float32, keepdims=True))
        return sums * self._by_column(layer, scales * np.float32(peak / greatest)) + bias

    def _in_blocks(self, layer: Layer, x: Tensor) -> Term:
        def weight(at: Point) -> Term:
            column, k = at[1 - along], at[along]
            return codes[column, k].to(x.dtype) * scales[column, k // BLOCK]

        graph, [along], depth = self._graph, layer.summed, layer.statement.terms
        rows = np.pad(
            layer.weights.T if along == 0 else layer.weights, ((0, 0), (0, -depth % BLOCK))
        )
        whole, steps = _as_codes(rows.reshape(len(rows), -1, BLOCK), (2,))
        codes, scales = graph.constant(whole.reshape(rows.shape)), graph.constant(steps[..., 0])
        data = self._once((x, BLOCK), lambda: rounded_in_blocks(graph, x, depth, BLOCK))
        return self._sums(layer, data, graph.define(layer.weights.shape, weight))

    def _sums(
        self,
        layer: Layer,
        x: Tensor,
        weights: Tensor,
        as_factor: Callable[[Value], Value] = widened,
    ) -> Term:
        graph, old = self._graph, layer.statement
        data: Value = Load(x.name, layer.data.subscripts, x.dtype)
        if layer.guard:
            data = call(Op.SELECT, layer.guard, data, Const(0, x.dtype))
        term = call(Op.MUL, widened(data), as_factor(weights[layer.weight.subscripts].value))
        sums = graph.new_tensor(old.shape, term.dtype)
        graph.origins[sums.name] = graph.origin
        graph.set_body(replace(old, name=sums.name), term)
        return sums[old.element().subscripts]

    def _by_column(self, layer: Layer, scales: Array) -> Term:
        """`scales` have the weights' shape, but for the dimensions that are summed."""
        return self._graph.constant(scales).spread(layer.weight.subscripts)

    def _once(self, key: object, make: Callable[[], Tensor]) -> Tensor:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]


def _to_bfloat16(x: Term) -> Term:
    return x.to(DType.BFLOAT16)


def _as_codes(
    weights: Array, summed: tuple[int, ...], most: int = _MOST_CODE
) -> tuple[Array, Array]:
    """Int8 weights, and the scales that they share along those dimensions."""
    scales = np.maximum(np.abs(weights).max(summed, keepdims=True) / most, _TINY)
    return np.rint(weights / scales).astype(np.int8), scales.astype(np.float32)


def _most_wide_data(terms: int) -> int:
    """The data and the weights share what an int32 sum of so many terms can hold."""
    return min(math.isqrt(_DATA_SHARE * _MOST_SUM // terms), _MOST_WIDE_CODE)


def _as_wide_codes(weights: Array, summed: tuple[int, ...], most_total: int) -> tuple[Array, Array]:
    """Int16 weights whose magnitudes add up to no more than that, and their scales."""
    sizes = np.abs(weights)
    # Rounding may add a half to each, and float32's errors less than the other half.
    room = most_total - math.prod(weights.shape[d] for d in summed)
    for_total = sizes.sum(summed, np.float64, keepdims=True) / room
    for_each = np.maximum(sizes.max(summed, keepdims=True) / _MOST_WIDE_CODE, _TINY)
    scales = np.maximum(for_total, for_each).astype(np.float32)
    return np.rint(weights / scales).astype(np.int16), scales
