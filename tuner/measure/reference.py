"""What candidates are checked against: inputs that would show a fault, and their results."""

import itertools
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from tuner.base.dtypes import DType
from tuner.ir.functions import Array
from tuner.ir.layers import LONG_KEYS, may_have_dense_layer
from tuner.ir.program import Program, Statement
from tuner.ir.subscripts import Integers
from tuner.ir.sums import has_random_signs, is_filter, long_sums, terms_needed
from tuner.ir.value import Op
from tuner.measure.arithmetic import greatest_whole
from tuner.measure.evaluator import Evaluator, TooCostlyError
from tuner.measure.pick_problem import pick_problem
from tuner.measure.problem import Expected, Launch, Problem

MAX_TERMS = 1 << 23
MAX_CHECKED_ELEMENTS = 1 << 17
"""Beyond either, an output is checked on a sample."""
_MOST_TERMS_EVER = 1 << 26
"""A few seconds' work. An output of which one element needs more is left to `Problem.by_peer`."""
_PASSES = 8
_FEWEST_CHECKED = 256
_TAIL = 64
_SAFETY = 2
"""The tolerance, as a multiple of the error's bound, which for sums is only a likely one."""
_SCALE_BOUNDS = (2.0**-7, 2.0**-11, 2.0**-15)
_GREATEST_WHOLE = 15
_SPIKES_A_SUM = 64
_WINDOWS_AN_OUTLIER = 12
"""About a quarter of the tiles then hold one."""
_ROWS_AN_OUTLIER = 2
"""Times the above, for a dense layer, whose tiles are eight rows."""
_FILTER_TERMS = 1 << 20
_WIDEST_TOLERANCE = 0.25
"""Of an output's usual size."""
_NEGLIGIBLE = 1e-30


def make_problem(program: Program, launch: Launch) -> Problem:
    if program.statements[0].pick:
        return pick_problem(program, launch)
    usual = _with_suitable_inputs(program, launch)
    probes = (*_for_long_sums(program, usual.launch), *_for_filters(program, usual.launch))
    outputs = zip(launch.outputs, *(p.expected for p in (usual, *probes)), strict=True)
    blind = tuple(tensor.name for tensor, *own in outputs if not any(map(_is_telling, own)))
    return replace(usual, probes=probes, by_peer=blind)


def _with_suitable_inputs(program: Program, launch: Launch) -> Problem:
    """Moves to other inputs where the usual ones leave too few results that show a fault."""
    problem = _problem(program, launch)
    if _clamped_share(program, problem) > 0.5:
        return _with_smaller_scales(program, problem)
    if _finite_share(problem) < 0.9:
        positive = replace(launch, positive=True)
        # With weights below a half, a mean of neighbouring pixels is a pixel too.
        weights = (t.label for t in program.inputs if t.constant and t.dtype.is_float)
        light = replace(positive, bounds=dict.fromkeys(weights, 0.5) | dict(launch.bounds))
        others = [positive, light] if light != positive else [positive]
        return max(problem, *(_problem(program, other) for other in others), key=_finite_share)
    return problem


def _problem(program: Program, launch: Launch) -> Problem:
    return Problem(launch, expected_outputs(program, _inputs(program, launch), launch.seed))


def _inputs(program: Program, launch: Launch) -> dict[str, Array]:
    return {tensor.name: launch.input_values(at) for at, tensor in enumerate(program.inputs)}


def _clamped_share(program: Program, problem: Problem) -> float:
    """Of the results in bytes that integer sums are scaled to."""
    if not any(s.combine == Op.ADD and s.dtype.is_integer for s in program.statements):
        return 0
    pairs = zip(map(program.statement, program.outputs), problem.expected, strict=True)
    in_bytes = ((s, e) for s, e in pairs if s.dtype.size == 1 and e.values.size)
    shares = (np.isin(e.values, s.dtype.extremes).mean() for s, e in in_bytes)
    return float(max(shares, default=0))


def _with_smaller_scales(program: Program, problem: Problem) -> Problem:
    launch, tried = problem.launch, [problem]
    floats = [tensor.name for tensor in launch.inputs if DType(tensor.dtype).is_float]
    for bound in _SCALE_BOUNDS if floats else ():
        bounds = {**dict.fromkeys(floats, bound), **launch.bounds}
        tried.append(_problem(program, replace(launch, bounds=bounds, coarse=False)))
    return max(tried, key=lambda other: sum(len(np.unique(e.values)) for e in other.expected))


def _finite_share(problem: Problem) -> float:
    known = (e.values + e.tolerances for e in problem.expected if e.values.size)
    return min((float(np.isfinite(ends).mean()) for ends in known), default=1)


def _for_filters(program: Program, launch: Launch) -> Iterator[Problem]:
    """Outliers make Winograd's algorithms compute some tiles directly, the last among them."""
    filters = [s for s in program.statements if is_filter(program, s)]
    depths = [s.work // math.prod(s.extents) for s in filters if len(s.reduce_axes) >= 3]
    if program.may_use_winograd and may_have_dense_layer(program):
        depths = depths or [_ROWS_AN_OUTLIER * max(s.terms for s in program.statements)]
    peaks = (s.terms for s in program.statements if s.combine == Op.MAX)
    if depths and (launch.constants or max(peaks, default=0) >= LONG_KEYS):
        probe = replace(launch, outlier_share=1 / (_WINDOWS_AN_OUTLIER * max(depths)))
        evaluator = _evaluator(program, _inputs(program, probe), probe)
        yield Problem(probe, _expected(program, evaluator, launch.seed, _FILTER_TERMS))


def _for_long_sums(program: Program, launch: Launch) -> Iterator[Problem]:
    """Whole numbers make most long sums exact. In the others, spikes make a few terms count."""
    if not (sums := long_sums(program)):
        return
    longest = max(sums.values())
    walks = not launch.positive and all(
        has_random_signs(program, program.statement(n)) for n in sums
    )
    # A sum of their squares must stay whole too.
    most = _GREATEST_WHOLE if walks else math.isqrt(int(greatest_whole(DType.FLOAT32)) // longest)
    whole = replace(launch, whole_up_to=min(max(most, 1), _GREATEST_WHOLE))
    for probe in (whole, replace(launch, spike_share=_SPIKES_A_SUM / longest)):
        evaluator = _evaluator(program, _inputs(program, probe), probe)
        yield Problem(probe, _expected(program, evaluator, launch.seed))
        if evaluator.rounded_sums.isdisjoint(sums):
            return


def _is_telling(expected: Expected) -> bool:
    """Whether most of the results are known well enough for a wrong one to show."""
    is_finite = np.isfinite(expected.values)
    usual = np.abs(expected.values[is_finite]).mean() if is_finite.any() else 0
    is_narrow = expected.tolerances <= max(usual * _WIDEST_TOLERANCE, _NEGLIGIBLE)
    return bool(2 * np.sum(is_finite & is_narrow) > len(is_finite))


def expected_outputs(
    program: Program, inputs: Mapping[str, Array], seed: int = 0
) -> tuple[Expected, ...]:
    return _expected(program, _evaluator(program, inputs), seed)


def _evaluator(
    program: Program, inputs: Mapping[str, Array], probe: Launch | None = None
) -> Evaluator:
    return Evaluator(program, inputs, 2 * _most_terms(program), probe)


def _most_terms(program: Program) -> int:
    """A few passes over the inputs are always allowed: drawing them costs as much."""
    return max(_MOST_TERMS_EVER, _PASSES * sum(math.prod(t.extents) for t in program.inputs))


def _expected(
    program: Program, evaluator: Evaluator, seed: int, terms: int = MAX_TERMS
) -> tuple[Expected, ...]:
    rng, results = np.random.default_rng(seed), []
    for done, statement in enumerate(map(program.statement, program.outputs), 1):
        allowed = terms * done // len(program.outputs) // 2
        known = Expected(np.empty(0, np.int64), np.empty(0), np.empty(0))
        with np.errstate(all="ignore"), suppress(TooCostlyError):
            more = _first_positions(program, statement, rng)
            while 0 < len(more) <= MAX_CHECKED_ELEMENTS - len(known.positions):
                value, error = evaluator.elements(statement, more)
                known = Expected(
                    np.concatenate([known.positions, more]),
                    np.concatenate([known.values, value]),
                    np.concatenate([known.tolerances, _SAFETY * error]),
                )
                count = len(known.positions) * (evaluator.terms < allowed)
                more = np.setdiff1d(_sample(statement.extents, count, rng), known.positions)[:count]
        results.append(known)
    return tuple(results)


def _first_positions(program: Program, output: Statement, rng: np.random.Generator) -> Integers:
    """All, or a sample, which is smaller than usual where nested reductions make elements dear."""
    size, count = math.prod(output.extents), _FEWEST_CHECKED
    is_small = sum(statement.iterations for statement in program.statements) <= MAX_TERMS
    if is_small and size <= MAX_CHECKED_ELEMENTS:
        return np.arange(size)
    drawn = np.arange(size) if size <= count else _sample(output.extents, count, rng)
    most = _most_terms(program) // len(program.outputs)
    while count and terms_needed(program, output, count) > (most // 2 if count > 1 else most):
        count //= 2
    if count == _FEWEST_CHECKED:
        return drawn
    return np.sort(np.concatenate([drawn[-1:], rng.permutation(drawn[:-1])])[:count])


def _sample(shape: tuple[int, ...], count: int, rng: np.random.Generator) -> Integers:
    """Every corner, and points that favour each axis's borders and last tile."""
    if not shape:
        return np.zeros(1, np.int64)
    corners = np.array(list(itertools.product(*({0, extent - 1} for extent in shape))))
    coordinates = []
    for axis, extent in enumerate(shape):
        anywhere = rng.integers(extent, size=count)
        tail = extent - 1 - anywhere % _TAIL
        kinds = rng.choice(4, count, p=[0.7, 0.08, 0.08, 0.14])
        drawn = np.choose(kinds, [anywhere, 0, extent - 1, tail])
        coordinates.append(np.concatenate([corners[:, axis], drawn]))
    return np.unique(np.ravel_multi_index(coordinates, shape)).astype(np.int64)
