"""Evaluates a task's expressions as written, in float64, for candidates to be checked against.

Elements are computed on demand and in bounded chunks, so a sample of a large output costs only
the terms that it needs.
"""

import itertools
import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tuner.base.dtypes import DType
from tuner.ir.value import Call, Const, FromIndex, Holds, Load, Op, Read, Take, Value, identity
from tuner.measure.arithmetic import EXACT, Bounded, apply, converted, rounded
from tuner.measure.pick_problem import pick_problem
from tuner.measure.problem import Expected, Launch, Problem
from tuner.ops.functions import REDUCERS, Array
from tuner.ops.program import Input, Program, Statement
from tuner.ops.subscripts import Integers, evaluate_index

MAX_TERMS = 1 << 23
MAX_CHECKED_ELEMENTS = 1 << 17
"""Beyond either, an output is checked on a sample."""
_FEWEST_CHECKED = 256
_CHUNK = 1 << 16
_TAIL = 64
_SAFETY = 2
_SCALE_BOUNDS = (2.0**-7, 2.0**-11, 2.0**-15)


def make_problem(program: Program, launch: Launch) -> Problem:
    """Moves to other inputs where the usual ones leave too few results that show a fault."""
    if program.statements[0].pick:
        return pick_problem(program, launch)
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
    inputs = {tensor.name: launch.input_values(at) for at, tensor in enumerate(program.inputs)}
    return Problem(launch, expected_outputs(program, inputs, launch.seed))


def _clamped_share(program: Program, problem: Problem) -> float:
    """Of the results in bytes that integer sums are scaled to."""
    if not any(s.combine == Op.ADD and s.dtype.is_integer for s in program.statements):
        return 0
    pairs = zip(map(program.statement, program.outputs), problem.expected, strict=True)
    shares = (np.isin(e.values, s.dtype.extremes).mean() for s, e in pairs if s.dtype.size == 1)
    return float(max(shares, default=0))


def _with_smaller_scales(program: Program, problem: Problem) -> Problem:
    launch, tried = problem.launch, [problem]
    floats = [tensor.name for tensor in launch.inputs if DType(tensor.dtype).is_float]
    for bound in _SCALE_BOUNDS if floats else ():
        bounds = {**dict.fromkeys(floats, bound), **launch.bounds}
        tried.append(_problem(program, replace(launch, bounds=bounds, coarse=False)))
    return max(tried, key=lambda other: sum(len(np.unique(e.values)) for e in other.expected))


def _finite_share(problem: Problem) -> float:
    return min(float(np.isfinite(e.values + e.tolerances).mean()) for e in problem.expected)


def expected_outputs(
    program: Program, inputs: Mapping[str, Array], seed: int = 0
) -> tuple[Expected, ...]:
    evaluator, rng = _Evaluator(program, inputs), np.random.default_rng(seed)
    is_small = sum(statement.iterations for statement in program.statements) <= MAX_TERMS
    results = []
    with np.errstate(all="ignore"):
        for done, statement in enumerate(map(program.statement, program.outputs), 1):
            size = math.prod(statement.shape)
            if (is_small and size <= MAX_CHECKED_ELEMENTS) or size <= _FEWEST_CHECKED:
                positions = np.arange(size)
            else:
                positions = _sample(statement.shape, _FEWEST_CHECKED, rng)
                allowed = MAX_TERMS * done // len(program.outputs) // 2
                for _ in range((MAX_CHECKED_ELEMENTS // _FEWEST_CHECKED).bit_length() - 1):
                    evaluator.elements(statement, positions)
                    if evaluator.terms < allowed:
                        more = _sample(statement.shape, len(positions), rng)
                        positions = np.union1d(positions, more)
            value, error = evaluator.elements(statement, positions)
            results.append(Expected(positions, value, _SAFETY * error))
    return tuple(results)


def _sample(shape: tuple[int, ...], count: int, rng: np.random.Generator) -> Integers:
    """Every corner, and points that favour each axis's borders and last tile."""
    corners = np.array(list(itertools.product(*({0, extent - 1} for extent in shape))))
    coordinates = []
    for axis, extent in enumerate(shape):
        anywhere = rng.integers(extent, size=count)
        tail = extent - 1 - anywhere % _TAIL
        kinds = rng.choice(4, count, p=[0.7, 0.08, 0.08, 0.14])
        drawn = np.choose(kinds, [anywhere, 0, extent - 1, tail])
        coordinates.append(np.concatenate([corners[:, axis], drawn]))
    return np.unique(np.ravel_multi_index(coordinates, shape)).astype(np.int64)


class _Evaluator:
    def __init__(self, program: Program, inputs: Mapping[str, Array]) -> None:
        self._tensors = {tensor.name: tensor for tensor in program.tensors()}
        self._inputs = inputs
        self._known: dict[str, tuple[Integers, Bounded]] = {}
        self.terms = 0

    def elements(self, statement: Statement, positions: Integers) -> Bounded:
        nothing = np.empty(0, np.int64), Bounded(np.empty(0), np.empty(0))
        known, results = self._known.get(statement.name, nothing)
        wanted = np.unique(positions)
        is_known = np.searchsorted(known, wanted, "right") > np.searchsorted(known, wanted)
        if len(missing := wanted[~is_known]):
            rows = max(_CHUNK * math.prod(statement.shape) // statement.iterations, 1)
            chunks = (missing[at : at + rows] for at in range(0, len(missing), rows))
            parts = [results, *(self._compute(statement, chunk) for chunk in chunks)]
            order = np.argsort(known := np.concatenate([known, missing]), kind="stable")
            known = known[order]
            results = Bounded(
                *(np.concatenate(column)[order] for column in zip(*parts, strict=True))
            )
            self._known[statement.name] = known, results
        found = np.searchsorted(known, positions)
        return Bounded(results.value[found], results.error[found])

    def _compute(self, statement: Statement, positions: Integers) -> Bounded:
        def coordinates(flat: Integers, part: slice) -> dict[str, Integers]:
            values = {}
            for axis in reversed(statement.all_axes[part]):
                flat, values[axis.name] = np.divmod(flat, axis.extent)
            return values

        rank, combine = len(statement.axes), statement.combine or Op.MAX
        length = math.prod(axis.extent for axis in statement.reduce_axes)
        point = coordinates(positions[:, None], slice(rank))
        total = np.full(len(positions), identity(combine, DType.FLOAT64).value)
        error, magnitude = np.zeros(len(positions)), np.abs(total)
        reducer, error_reducer = REDUCERS[combine], np.add if combine == Op.ADD else np.maximum
        for start in range(0, length, _CHUNK):
            terms = np.arange(start, min(start + _CHUNK, length))
            result = self._value(statement.body, point | coordinates(terms, slice(rank, None)))
            values, errors = (np.broadcast_to(a, (len(positions), len(terms))) for a in result)
            total = reducer(total, reducer.reduce(values, axis=1))
            error = error_reducer(error, error_reducer.reduce(errors, axis=1))
            if combine == Op.ADD:
                magnitude += np.abs(values).sum(axis=1)
            elif combine == Op.MUL:
                magnitude *= (np.abs(values) + errors).prod(axis=1)
            self.terms += values.size
        if combine == Op.MUL:
            return rounded(
                total, np.abs(magnitude - np.abs(total)), magnitude * length, statement.dtype
            )
        if combine != Op.ADD:
            return Bounded(total, error)
        # In any order of summation the roundings add up like a random walk.
        return rounded(total, error, magnitude * (2 + math.sqrt(length)), statement.dtype)

    def _value(self, value: Value, point: Mapping[str, Integers]) -> Bounded:
        match value:
            case Const(number, dtype) if dtype.is_integer and float(number) != number:
                return Bounded(np.array(float(number)), np.array(np.inf))
            case Const(number):
                return Bounded(np.array(float(number)), EXACT)
            case Holds(index):
                return Bounded(np.asarray(evaluate_index(index, point) >= 0), EXACT)
            case FromIndex(index, dtype):
                return Bounded(evaluate_index(index, point).astype(dtype).astype(float), EXACT)
            case Load():
                return self._read(value, point, np.array(0))
            case Take(name, _, dimension, extent, (position,)):
                at, doubt = self._value(position, point)
                rows = np.where((at >= -extent) & (at < extent), at % extent, 0).astype(np.int64)
                stride = math.prod(self._tensors[name].shape[dimension + 1 :])
                taken = self._read(value, point, rows * stride).value
                return Bounded(taken, np.where(doubt > 0, np.inf, 0))
            case Call(Op.CAST, (arg,), dtype):
                return converted(self._value(arg, point), arg.dtype, dtype)
            case Call(op, args, dtype):
                return apply(op, dtype, [self._value(arg, point) for arg in args])
        raise TypeError(f"{type(value).__name__} is not part of a tensor expression")

    def _read(self, read: Read, point: Mapping[str, Integers], further: Integers) -> Bounded:
        tensor, flat = self._tensors[read.tensor], np.array(0)
        for subscript, extent in zip(read.subscripts, tensor.shape, strict=True):
            # A read that is out of range is under a guard, which discards it.
            flat = flat * extent + np.clip(evaluate_index(subscript, point), 0, extent - 1)
        if isinstance(tensor, Input):
            return Bounded(self._inputs[tensor.name].take(flat + further).astype(float), EXACT)
        return self.elements(tensor, flat)
