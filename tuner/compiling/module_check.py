"""Checks what ships: the linked library and its weights file, against the workload as it was given.

No bound on rounding errors survives a deep model. So where results differ, the workload is run
again with noise on every rounding, and a difference counts only if it is beyond what that causes.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from tuner.base.abi import TensorInfo
from tuner.base.dtypes import DType
from tuner.base.errors import InputError, TunerError
from tuner.graph.fitting_sizes import fitting_sizes
from tuner.graph.interpret import fixed_tensors, interpret, interpretation_seconds
from tuner.graph.passes.fold_constants import rounds_to_integers
from tuner.ir.functions import Array
from tuner.ir.sizes import Values, as_symbol, shape_at, symbols_in
from tuner.measure.arithmetic import epsilon
from tuner.measure.folder_run import Arrays, running
from tuner.measure.gaps import gaps_between
from tuner.nn.builder import Graph
from tuner.nn.free_inputs import sizes_in
from tuner.runtime.manifest import Manifest
from tuner.system.activity import doing
from tuner.tasks import flow

_MOST_SECONDS = 20
"""For one run in NumPy."""
_SECONDS_TO_SPARE = 0.5
"""For one more, at other sizes."""
_RUN_LIMIT_S = 600
_TRIES = 3
"""A fault shows on any input. A tie that rounding breaks the other way shows on few."""
_CLOSE_EPSILONS = 1000
"""Of an element and of its tensor's usual size. Deep models differ by a twentieth of this."""
_NOISE_EPSILONS = 64
_NOISE_KEYS = (0x9E3779B97F4A7C15, 0xD1B54A32D192ED03)
"""Odd multipliers, one for each noisy run."""
_NOISE_FACTOR = 3
_MOST_NOISE = 0.25
"""Of the results' size. Beyond it, a wrong module could pass too."""
_NEGLIGIBLE = 1e-35
"""Vector functions may give zero for less."""
_VALUES_LOOKED_AT = 4096
_WRONG = "the compiled module is wrong, by a fault in Tensor Tuner"
_UNSUITABLE = "random inputs do not suit it"


@dataclass(frozen=True)
class Original:
    """A workload before any pass, and the inputs of it that were fixed."""

    graph: Graph
    fixed: Arrays
    sample: Arrays | None = None
    """Real inputs, if the user gave any."""


class WrongModuleError(TunerError):
    pass


class Verdict(NamedTuple):
    unchecked: str | None
    """Why a module could not be checked, if it could not."""
    is_thorough: bool = False
    """Whether its results were close, and varied enough for a fault in any kernel to show."""


class _Distance(NamedTuple):
    """Of an output from the reference's."""

    far: int
    """How many elements are not close."""
    finite: float
    """The L2 norm of the finite differences."""
    others: int
    """How many elements differ in being NaN or infinite, or are missing."""


def may_be_thorough(graph: Graph) -> bool:
    """A branch may not be taken, and whole numbers or a selection hide most of what led to them.

    Where data is quantised on the way, rounding breaks some ties the other way.
    """
    fixed = fixed_tensors(graph)
    varying = (s for s in graph.statements.values() if not fixed.issuperset(s.sources))
    steps = (step for pause in graph.pauses.values() for step in flow.walk(pause.steps))
    return (
        not any(isinstance(step, flow.Run) for step in steps)
        and not any(statement.pick for statement in graph.statements.values())
        and not any(map(rounds_to_integers, varying))
        and all(DType(tensor.dtype).is_float for tensor in graph.outputs.values())
        and (not graph.is_static or interpretation_seconds(graph) <= _MOST_SECONDS)
    )


def check_module(folder: Path, manifest: Manifest, original: Original) -> Verdict:
    """Raises `WrongModuleError` for wrong results."""
    # The module runs meanwhile, and BLAS's threads would spin while they wait for its cores.
    with threadpool_limits(1, "blas"):
        return _checked(folder, manifest, original)


def _checked(folder: Path, manifest: Manifest, original: Original) -> Verdict:
    verdicts = [own] if (own := _check_on_sample(folder, manifest, original)) else []
    for sizes, tensors in _cases(manifest, original.graph):
        seconds = interpretation_seconds(original.graph, sizes)
        is_checked = any(not verdict.unchecked for verdict in verdicts)
        if seconds > (_SECONDS_TO_SPARE if is_checked else _MOST_SECONDS):
            reason = f"computing its results in NumPy would take about {seconds:.0f} s"
            verdicts.append(Verdict(reason))
        else:
            verdicts.append(_check_on(folder, tensors, manifest.index_limits, original))
    return max(verdicts, key=lambda verdict: (not verdict.unchecked, verdict.is_thorough))


def _check_on_sample(folder: Path, manifest: Manifest, original: Original) -> Verdict | None:
    """None where that tells nothing, which leaves it to random inputs."""
    graph, sample = original.graph, original.sample or {}
    if not sample or any(tensor.name not in sample for tensor in manifest.inputs):
        return None
    inputs = {tensor.name: sample[tensor.name] for tensor in manifest.inputs}
    shapes = {name: array.shape for name, array in inputs.items()}
    if interpretation_seconds(graph, sizes_in(manifest.inputs, shapes)) > _MOST_SECONDS:
        return None
    try:
        with running(folder, inputs, _RUN_LIMIT_S) as got:
            wanted = interpret(graph, {**original.fixed, **inputs})
            fault, verdict = _judge(original, inputs, wanted, _awaited(got))
    except MemoryError:
        return None
    except InputError as error:
        raise InputError(f"--sample: the workload refuses it: {error}") from None
    if fault:
        raise WrongModuleError(f"{_WRONG}: on the smallest sample, {fault}")
    return None if verdict.unchecked else verdict


def _cases(manifest: Manifest, graph: Graph) -> Iterator[tuple[Values, Sequence[TensorInfo]]]:
    """With free sizes: small ones, which leave partial tiles, and then the typical ones."""
    typical: dict[str, int] = {}
    shapes = {info.name: graph.shapes[name] for name, info in graph.inputs.items()}
    for tensor in manifest.usual_inputs:
        pairs = zip(map(as_symbol, shapes[tensor.name]), tensor.shape, strict=True)
        typical |= {own.name: size for own, size in pairs if own}
    conditions = graph.assumptions.conditions
    early = [c for c in conditions if all(own.name in typical for own in symbols_in([c]))]
    wanted = {name: min(size, max(size // 6 | 1, 2)) for name, size in typical.items()}
    if (small := fitting_sizes(graph, wanted, early)) and small != typical:
        yield small, [t.with_shape(shape_at(shapes[t.name], small)) for t in manifest.inputs]
    yield typical, manifest.usual_inputs


def _check_on(
    folder: Path, tensors: Sequence[TensorInfo], limits: Mapping[str, int], original: Original
) -> Verdict:
    faults: list[str] = []
    try:
        for seed in range(_TRIES):
            if not (suitable := _on_suitable_inputs(folder, tensors, limits, original, seed)):
                return Verdict(_UNSUITABLE)
            fault, verdict = _judge(original, *suitable)
            if not fault:
                return Verdict(verdict.unchecked) if faults else verdict
            faults.append(fault)
    except MemoryError:
        return Verdict("there is too little memory to compute its results twice")
    except InputError as error:
        return Verdict(f"it could not be run on random inputs ({error})")
    raise WrongModuleError(f"{_WRONG}: {faults[0]}")


def _awaited(results: Callable[[], Arrays]) -> Arrays:
    doing("running the module to check it")
    try:
        return results()
    except InputError:
        raise
    except TunerError as error:
        raise WrongModuleError(f"the compiled module fails its check: {error}") from None


def _on_suitable_inputs(
    folder: Path,
    tensors: Sequence[TensorInfo],
    limits: Mapping[str, int],
    original: Original,
    seed: int,
) -> tuple[Arrays, Arrays, Arrays] | None:
    """Inputs, their right results, and the module's.

    Positive ones suit logarithms, and lengths that must not be zero.
    """
    for positive in (False, True):
        rng = np.random.default_rng(seed)
        inputs = {
            tensor.name: _draw(tensor, limits.get(tensor.name), positive, rng) for tensor in tensors
        }
        with running(folder, inputs, _RUN_LIMIT_S) as got:
            try:
                wanted = interpret(original.graph, {**original.fixed, **inputs})
            except InputError:
                continue
            if any(np.isfinite(result).any() or not result.size for result in wanted.values()) and (
                positive or all(2 * np.isfinite(r).sum() >= r.size for r in wanted.values())
            ):
                return inputs, wanted, _awaited(got)
    return None


def _draw(tensor: TensorInfo, limit: int | None, positive: bool, rng: np.random.Generator) -> Array:
    dtype = DType(tensor.dtype)
    if dtype.is_float:
        values = rng.random(tensor.shape, np.float32)
        values = values * 0.9 + 0.1 if positive else values * 2 - 1
        return np.asarray(values).astype(tensor.dtype, copy=False)
    least, greatest = map(int, dtype.extremes)
    if limit:
        least, greatest = 0, min(greatest, limit - 1)
    elif dtype.size > 2:
        # Wide integers that are no positions are mostly masks.
        least, greatest = int(positive), 1
    return rng.integers(least, greatest, tensor.shape, tensor.dtype, endpoint=True)


def _judge(
    original: Original, inputs: Arrays, wanted: Arrays, got: Arrays
) -> tuple[str | None, Verdict]:
    """What is wrong, and whether a wrong module would have been noticed."""
    graph, is_telling = original.graph, True
    sums = (s.work // math.prod(s.extents) for s in graph.statements.values() if s.combine)
    terms = max(sums, default=1)
    distances = {name: _distance(got[name], wanted[name], terms) for name in wanted}
    differing = [name for name in wanted if distances[name].far]
    noises = dict.fromkeys(differing, _Distance(0, 0, 0))
    unexplained, noisy = differing, _noisy_results(original, inputs)
    while unexplained and (results := next(noisy, None)) is not None:
        for name in differing:
            theirs = _distance(results[name], wanted[name], terms)
            noises[name] = _Distance._make(map(max, noises[name], theirs))
        unexplained = [name for name in differing if _is_beyond(distances[name], noises[name])]
    for name in unexplained:
        return _describe(name, got[name], wanted[name], terms), Verdict(None)
    for name, noise in noises.items():
        size = _distance(np.zeros_like(wanted[name]), wanted[name], terms).finite
        is_telling &= noise.finite <= _MOST_NOISE * size
        is_telling &= noise.others <= _MOST_NOISE * wanted[name].size
    if not is_telling:
        return None, Verdict("rounding decides its results on random inputs")
    return None, Verdict(None, not differing and all(map(_is_varied, wanted.values())))


def _is_beyond(distance: _Distance, noise: _Distance) -> bool:
    return any(a > _NOISE_FACTOR * b for a, b in zip(distance, noise, strict=True))


def _is_varied(result: Array) -> bool:
    """Unlike one that has saturated, or that a rectifier has set to zero."""
    values = result.reshape(-1)[:: max(result.size // _VALUES_LOOKED_AT, 1) | 1].astype(float)
    kept = values[
        np.isfinite(values) & (np.abs(values) > _NEGLIGIBLE) & (values != np.rint(values))
    ]
    return 4 * len(np.unique(kept)) > len(values)


def _noisy_results(original: Original, inputs: Arrays) -> Iterator[Mapping[str, Array]]:
    for key in _NOISE_KEYS:
        yield interpret(original.graph, {**original.fixed, **inputs}, partial(_disturbed, key))


def _disturbed(key: int, array: Array) -> Array:
    """By a hash of each value, since equal values round alike and formulas count on that.

    Whole numbers stay: they are exact in any schedule, and may be positions.
    """
    if not (dtype := DType(array.dtype.name)).is_float or np.all(array == np.rint(array)):
        return array
    size = max(_NOISE_EPSILONS * epsilon(dtype.wide), epsilon(dtype))
    wide, width = array.astype(dtype.wide.value, copy=False), dtype.wide.size
    factor = np.array(key % 256**width, f"u{width}")
    with np.errstate(all="ignore"):
        mixed = wide.view(factor.dtype) * factor
        mixed = ((mixed ^ mixed >> 4 * width) * factor).view(f"i{width}")
        noise = mixed.astype(wide.dtype) * (2 * size / 256**width)
        return np.asarray(wide * (1 + noise)).astype(array.dtype, copy=False)


def _far(got: Array, wanted: Array, terms: int) -> Array:
    """`terms` is the length of the longest sum, whose roundings add up like a random walk."""
    if not (dtype := DType(wanted.dtype.name)).is_float:
        return np.asarray(got != wanted)
    epsilons = max(_CLOSE_EPSILONS, 4 * math.sqrt(terms))
    # Float64 results may come from float32 steps, or from constants of that precision.
    share = max(epsilons * epsilon(DType.FLOAT32), 2 * epsilon(dtype))
    sizes = np.abs(wanted.astype(float))
    usual = np.median(finite) if (finite := sizes[(sizes > 0) & (sizes < np.inf)]).size else 0
    allowed = share * (np.nan_to_num(sizes, posinf=0) + usual) + _NEGLIGIBLE
    return np.asarray(~(gaps_between(got, wanted) <= allowed))


def _distance(got: Array, wanted: Array, terms: int) -> _Distance:
    if got.shape != wanted.shape:
        return _Distance(most := max(got.size, wanted.size), 0, most)
    if np.array_equal(got, wanted):
        return _Distance(0, 0, 0)
    gaps, count = gaps_between(got, wanted), int(np.sum(_far(got, wanted, terms)))
    is_finite = np.isfinite(gaps)
    return _Distance(count, float(np.linalg.norm(gaps[is_finite])), int(np.sum(~is_finite)))


def _describe(name: str, got: Array, wanted: Array, terms: int) -> str:
    if got.shape != wanted.shape:
        return f"{name} has shape {list(got.shape)}, not {list(wanted.shape)}"
    far = _far(got, wanted, terms)
    place = np.unravel_index(np.argmax(far), far.shape)
    return (
        f"{np.count_nonzero(far):,} of {far.size:,} elements differ: "
        f"{name}{list(map(int, place))} is {got[place]}, not {wanted[place]}"
    )
