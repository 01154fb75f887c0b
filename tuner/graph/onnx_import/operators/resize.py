"""Resize, an axis at a time: each result is a weighted sum of a few taps, all worked out now."""

import math
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from tuner.graph.graph import Graph
from tuner.graph.onnx_import.handler import Handler, distinct_axes, integers, one_of, require
from tuner.graph.onnx_import.operators.indexing import gather
from tuner.graph.terms import Point, Tensor, Term, with_item
from tuner.ir.index import constant
from tuner.ops.functions import Array
from tuner.ops.limits import check_memory

_TIE = 1e-6
"""ONNX Runtime counts a coordinate this near to a half as one."""
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5 - _TIE),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5 + _TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}
_COORDINATES = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
)
_BYTES_PER_RESULT = 256
"""What the tables of one axis take while they are being worked out."""


def resize_by_scales(graph: Graph, x: Tensor, scales: Array, *, mode: str = "nearest") -> Tensor:
    """Upsample, and Resize before opset 11."""
    one_of("mode", mode, "nearest", "linear")
    is_defined = mode == "linear" or bool((scales >= 1).all())
    require(is_defined, "before opset 11, shrinking to the nearest is not defined")
    return resize(
        graph,
        x,
        None,
        scales,
        mode=mode,
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
    )


def resize(
    graph: Graph,
    x: Tensor,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    *,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    axes: Sequence[int] | None = None,
    antialias: int = 0,
    keep_aspect_ratio_policy: str = "stretch",
    extrapolation_value: float = 0.0,
) -> Tensor:
    """`roi` and `extrapolation_value` concern only tf_crop_and_resize, which is refused."""
    one_of("mode", mode, "nearest", "linear", "cubic")
    one_of("coordinate_transformation_mode", coordinate_transformation_mode, *_COORDINATES)
    one_of("nearest_mode", nearest_mode, *_ROUNDINGS)
    one_of("antialias", antialias, 0)
    one_of("keep_aspect_ratio_policy", keep_aspect_ratio_policy, "stretch")
    require(mode == "nearest" or x.dtype.is_float, f"it does not interpolate {x.dtype}")
    chosen = distinct_axes(range(x.rank) if axes is None else axes, x.rank)
    targets = dict(zip(chosen, _targets(x, chosen, scales, sizes), strict=True))
    require(
        any(size != x.shape[axis] for axis, (size, _) in targets.items())
        or all(scale == 1 for _, scale in targets.values()),
        "runtimes disagree on scales that change no size",
    )
    for axis, (size, scale) in targets.items():
        if scale == 1:
            continue
        check_memory(size * _BYTES_PER_RESULT)
        at = _coordinates(coordinate_transformation_mode, x.shape[axis], size, scale)
        if mode == "nearest":
            x = _nearest(graph, x, axis, _ROUNDINGS[nearest_mode](at.astype(float)))
        else:
            taps, weights = _taps(at.astype(float), mode, cubic_coeff_a)
            if exclude_outside:
                weights *= (taps >= 0) & (taps < x.shape[axis])
                weights /= weights.sum(axis=1, keepdims=True)
            x = _weighted(graph, x, axis, taps, weights)
    return x


def _targets(
    x: Tensor, axes: list[int], scales: Array | None, sizes: Array | None
) -> list[tuple[int, float]]:
    """Each axis's new size and its scale."""
    given = [array for array in (scales, sizes) if array is not None and array.size]
    require(
        len(given) == 1 and given[0].shape == (len(axes),), f"it needs {len(axes)} scales or sizes"
    )
    require(
        0 not in x.shape and bool((given[0] > 0).all() and np.isfinite(given[0]).all()),
        "a size is not positive",
    )
    old = [x.shape[axis] for axis in axes]
    if given[0] is sizes:
        return [(new, new / size) for new, size in zip(integers(given[0]), old, strict=True)]
    # In float32, as runtimes and ONNX's own shape inference compute it.
    return [(math.floor(np.float32(e) * s), float(s)) for e, s in zip(old, given[0], strict=True)]


def _coordinates(mode: str, old: int, new: int, scale: float) -> Array:
    """In float32, as runtimes compute them: a scale of 0.2 must lead from 1 to 5, not to 4.9999."""
    steps = np.arange(new, dtype=np.float32)
    if mode == "asymmetric":
        return steps / scale
    if mode == "align_corners":
        require(
            math.isclose(old * scale, new, rel_tol=1e-6),
            "runtimes disagree on align_corners with a scale that gives no whole size; give sizes",
        )
        return steps * (old - 1) / max(new - 1, 1)
    if mode == "pytorch_half_pixel" and new == 1:
        return steps
    offset = old / 2 * (1 - new / (old * scale)) if mode == "half_pixel_symmetric" else 0
    return np.asarray(offset + (steps + 0.5) / scale - 0.5)


def _taps(at: Array, mode: str, a: float) -> tuple[Array, Array]:
    taps = np.floor(at)[:, None] + (np.arange(2) if mode == "linear" else np.arange(-1, 3))
    d = np.abs(taps - at[:, None])
    if mode == "linear":
        return taps, 1 - d
    return taps, np.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, a * (d - 1) * (d - 2) ** 2)


def _nearest(graph: Graph, x: Tensor, axis: int, rounded: Array) -> Tensor:
    positions = np.clip(rounded, 0, x.shape[axis] - 1).astype(np.int64)
    repeats = len(positions) // x.shape[axis]
    if repeats and np.array_equal(positions, np.arange(len(positions)) // repeats):
        shape = with_item(x.shape, axis, len(positions))
        return graph.define(shape, lambda at: x[with_item(at, axis, at[axis] // repeats)])
    return gather(graph, x, graph.constant(positions), axis=axis)


def _weighted(graph: Graph, x: Tensor, axis: int, taps: Array, weights: Array) -> Tensor:
    def element(at: Point) -> Term:
        entries = [(at[axis], constant(tap)) for tap in range(taps.shape[1])]
        terms = (x.take(at, axis, positions[entry]) * shares[entry] for entry in entries)
        return reduce(Term.__add__, terms)

    positions = graph.constant(np.clip(taps, 0, x.shape[axis] - 1).astype(np.int64))
    shares = graph.constant(weights.astype(x.dtype.value))
    return graph.define(with_item(x.shape, axis, len(taps)), element)


HANDLERS = (
    Handler("Upsample", resize_by_scales),
    Handler("Resize", resize_by_scales),
    Handler("Resize", resize, since=11),
)
