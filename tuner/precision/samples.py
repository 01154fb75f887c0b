"""What the samples tell: the ranges of the layers' data, and a module's error."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tuner.base.dtypes import DType
from tuner.base.errors import InputError
from tuner.ir.functions import Array
from tuner.ir.sizes import ceil_div
from tuner.precision.layers import Layer
from tuner.precision.rewriting import Range, data_name

Arrays = Mapping[str, Array]
Run = Callable[[Arrays], Arrays]
FEWEST_SAMPLES = 4
MOST_SAMPLES = 64
_ONE_IN = 4
"""Of so many samples, one is kept aside."""
_FAINT_SAMPLES = 4
_FAINTNESS = 0.05
"""On ResNet-50, such samples have the errors that real photographs with little contrast have."""


@dataclass(frozen=True)
class Case:
    feeds: Arrays
    wanted: Arrays
    """The float outputs in full precision."""


@dataclass(frozen=True)
class Calibration:
    ranges: Sequence[Range]
    seen: Sequence[Case]
    kept_aside: Sequence[Case]
    """These decide nothing but whether a mix passes."""
    faint: Sequence[Case]
    """Some of those that are seen, with less contrast. Steps that are fixed may be too coarse."""


def check_enough(samples: Sequence[Arrays]) -> None:
    if len(samples) < FEWEST_SAMPLES:
        raise InputError(
            f"--tolerance needs at least {FEWEST_SAMPLES} different samples of real inputs, and "
            f"there {'is' if len(samples) == 1 else 'are'} {len(samples)}: some calibrate, and the "
            "others verify. Give them with --sample; 16 or more are better"
        )


def calibrate(run: Run, layers: Sequence[Layer], samples: Sequence[Arrays]) -> Calibration:
    """`run` gives the outputs in full precision, and the layers' data."""
    count = max(len(samples) // _ONE_IN, FEWEST_SAMPLES // 2)
    aside = {(2 * n + 1) * len(samples) // (2 * count) for n in range(count)}
    shown, ranges = set(map(data_name, layers)), list[Range]()
    cases: tuple[list[Case], list[Case]] = [], []
    for number, feeds in enumerate(samples):
        try:
            results = run(feeds)
        except InputError as error:
            raise InputError(f"--sample: the model refuses one: {error}") from None
        if not (wanted := _float_outputs(results, shown)):
            raise InputError(
                "--tolerance bounds the error of float outputs, and the model has none"
            )
        cases[number in aside].append(Case(feeds, wanted))
        if number not in aside:
            own = [_range_of(layer, results[data_name(layer)]) for layer in layers]
            ranges = list(map(_joined, ranges, own)) if ranges else own
    spread = cases[0][:: ceil_div(len(cases[0]), _FAINT_SAMPLES)]
    faint = (_fainter(run, case.feeds, shown) for case in spread)
    return Calibration(ranges, *cases, list(filter(None, faint)))


def _fainter(run: Run, feeds: Arrays, shown: Collection[str]) -> Case | None:
    """None if it has no signal to weaken, or if the model has no use for the weaker one."""
    signals = {
        name: array
        for name, array in feeds.items()
        if array.dtype == np.float32
        and np.isfinite(array).all()
        and np.any(array != np.rint(array))
    }
    weaker = {name: x + (x.mean() - x) * np.float32(1 - _FAINTNESS) for name, x in signals.items()}
    try:
        wanted = _float_outputs(run(feeds := {**feeds, **weaker}), shown) if weaker else {}
    except InputError:
        return None
    is_usable = wanted and all(np.isfinite(result).all() for result in wanted.values())
    return Case(feeds, wanted) if is_usable else None


def _float_outputs(results: Arrays, shown: Collection[str]) -> Arrays:
    return {n: r for n, r in results.items() if n not in shown and DType(r.dtype.name).is_float}


def greatest_error(run: Run, cases: Iterable[Case]) -> float:
    """Of any float output in any case, as an L2 norm relative to the output's own."""
    errors = [0.0]
    for case in cases:
        try:
            results = run(case.feeds)
        except InputError:
            return math.inf  # Rounding has changed a position or a size.
        errors += (_relative_error(results[name], wanted) for name, wanted in case.wanted.items())
    return max(errors)


def _relative_error(got: Array, wanted: Array) -> float:
    if got.shape != wanted.shape:
        return math.inf
    got, wanted = got.astype(float), wanted.astype(float)
    is_finite = np.isfinite(wanted)
    if not np.array_equal(got[~is_finite], wanted[~is_finite], equal_nan=True):
        return math.inf
    # Without BLAS, whose threads would spin on the module's cores.
    gap, size = (
        math.sqrt(np.square(own[is_finite]).sum())
        for own in (got - np.where(is_finite, wanted, 0), wanted)
    )
    return 0.0 if gap == 0 else gap / size if size and math.isfinite(gap) else math.inf


def _range_of(layer: Layer, data: Array) -> Range:
    others = tuple(d for d in range(data.ndim) if not layer.channels or d != layer.channels[0])
    data = np.nan_to_num(data, posinf=0, neginf=0)
    least, greatest = data.min(others, initial=0), data.max(others, initial=0)
    peaks, totals = np.maximum(greatest, -least).reshape(-1), data.sum(others, float).reshape(-1)
    return Range(peaks, float(least.min(initial=0)), totals, data.size // max(totals.size, 1))


def _joined(a: Range, b: Range) -> Range:
    peaks = np.maximum(a.peaks, b.peaks)
    return Range(peaks, min(a.least, b.least), a.totals + b.totals, a.count + b.count)
