"""Evaluates a task's expressions as written, in float64, with a bound on what rounding may change.

Elements are computed on demand and in bounded chunks, so a sample of a large output costs only
the terms that it needs.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tuner.base.dtypes import DType
from tuner.ir.functions import REDUCERS, Array
from tuner.ir.program import Axis, Input, Program, Statement
from tuner.ir.subscripts import Integers, evaluate_index
from tuner.ir.sums import has_random_signs, is_filter
from tuner.ir.value import Call, Const, FromIndex, Holds, Load, Op, Read, Take, Value, identity
from tuner.measure.arithmetic import (
    EXACT,
    Bounded,
    apply,
    converted,
    epsilon,
    greatest_whole,
    is_exactly_whole,
    rounded,
)
from tuner.measure.problem import Launch

_SHORT_SUM_EPSILONS = 2
"""A few roundings may all go one way, which a random walk would not allow for."""
_CHUNK = 1 << 16
_MOST_REMEMBERED = 1 << 22
"""The elements of a larger statement are computed again whenever they are read."""
_WALK_DEVIATIONS = 16
"""No partial sum of terms with random signs strays further."""
_SMALL = 2.0**-8


class TooCostlyError(Exception):
    pass


class _Part(NamedTuple):
    """Some terms of sums. An addition loses at most half a unit, and at most the term."""

    magnitude: Array
    small: Array = EXACT
    """The magnitude of the terms that are far below the greatest."""
    large: Array = EXACT
    """How many others there are."""

    @staticmethod
    def of(sizes: Array, in_detail: bool) -> "_Part":
        if not in_detail:
            return _Part(sizes.sum(axis=1))
        is_small = sizes < sizes.max(axis=1, keepdims=True) * _SMALL
        return _Part(sizes.sum(axis=1), (sizes * is_small).sum(axis=1), (~is_small).sum(axis=1))


class Evaluator:
    def __init__(
        self, program: Program, inputs: Mapping[str, Array], most_terms: int, probe: Launch | None
    ) -> None:
        """`probe` is what drew the inputs, if they are a probe's."""
        self._program, self._tensors = program, {t.name: t for t in program.tensors()}
        self._inputs, self._most_terms = inputs, most_terms
        self._is_probe, self._is_signed = bool(probe), bool(probe and not probe.positive)
        self._known: dict[str, tuple[Array, Bounded]] = {}
        self.terms = 0
        self.rounded_sums: set[str] = set()

    def elements(self, statement: Statement, positions: Integers) -> Bounded:
        """Raises `TooCostlyError` rather than go beyond its terms."""
        if (size := math.prod(statement.extents)) > _MOST_REMEMBERED:
            wanted, found = _distinct(positions)
            results = self._in_chunks(statement, wanted)
            return Bounded(results.value[found], results.error[found])
        if statement.name not in self._known:
            self._known[statement.name] = np.zeros(size, bool), Bounded(*np.empty((2, size)))
        is_known, results = self._known[statement.name]
        if len(missing := _distinct(positions[~is_known[positions]])[0]):
            results.value[missing], results.error[missing] = self._in_chunks(statement, missing)
            is_known[missing] = True
        return Bounded(results.value[positions], results.error[positions])

    def _in_chunks(self, statement: Statement, positions: Integers) -> Bounded:
        rows = max(_CHUNK * math.prod(statement.extents) // statement.iterations, 1)
        starts = range(0, len(positions), rows)
        parts = (self._compute(statement, positions[at : at + rows]) for at in starts)
        columns = zip(*(np.broadcast_arrays(*part) for part in parts), strict=True)
        return Bounded(*map(np.concatenate, columns))

    def _compute(self, statement: Statement, positions: Integers) -> Bounded:
        combine, chunks = statement.combine or Op.MAX, self._terms(statement, positions)
        if combine == Op.ADD:
            return self._sum(statement, chunks)
        total: Array = np.array(identity(combine, DType.FLOAT64).value)
        reducer, error, magnitude = REDUCERS[combine], np.zeros(len(positions)), np.abs(total)
        for values, errors in chunks:
            total = reducer(total, reducer.reduce(values, axis=1))
            error = np.maximum(error, errors.max(axis=1))
            if combine == Op.MUL:
                magnitude = magnitude * (np.abs(values) + errors).prod(axis=1)
        if combine != Op.MUL:
            return Bounded(total, error)
        units = magnitude * statement.terms
        return rounded(total, np.abs(magnitude - np.abs(total)), units, statement.dtype)

    def _terms(self, statement: Statement, positions: Integers) -> Iterator[Bounded]:
        """In chunks, with a row for each position."""

        def coordinates(flat: Integers, axes: Sequence[Axis]) -> dict[str, Integers]:
            values = {}
            for axis in reversed(axes):
                flat, values[axis.name] = np.divmod(flat, axis.extent)
            return values

        point, length = coordinates(positions[:, None], statement.axes), statement.terms
        for start in range(0, length, _CHUNK):
            terms = np.arange(start, min(start + _CHUNK, length))
            self.terms += len(positions) * len(terms)
            if self.terms > self._most_terms:
                raise TooCostlyError
            result = self._value(statement.body, point | coordinates(terms, statement.reduce_axes))
            yield Bounded(*(np.broadcast_to(a, (len(positions), len(terms))) for a in result))

    def _sum(self, statement: Statement, chunks: Iterator[Bounded]) -> Bounded:
        dtype, parts = statement.dtype, list[_Part]()
        total = error = squares = EXACT
        is_whole = not is_filter(self._program, statement)
        for values, errors in chunks:
            total, error = total + values.sum(axis=1), error + errors.sum(axis=1)
            if is_whole := is_whole and is_exactly_whole(values, errors, dtype):
                squares = squares + np.square(values).sum(axis=1)
            parts.append(_Part.of(np.abs(values), in_detail=self._is_probe))
        magnitude = reach = sum((part.magnitude for part in parts), EXACT)
        if is_whole and self._is_signed and has_random_signs(self._program, statement):
            reach = np.minimum(magnitude, _WALK_DEVIATIONS * np.sqrt(squares))
        if is_whole and np.all(reach <= greatest_whole(dtype)):
            return Bounded(total, error)
        self.rounded_sums.add(statement.name)
        if self._is_probe and dtype.is_float:
            # A probe's terms repeat or are swamped, so their roundings may all go one way.
            unit = magnitude * epsilon(dtype) / 2
            error = sum((np.minimum(p.magnitude, p.small + p.large * unit) for p in parts), error)
        # In any order of summation the roundings add up like a random walk.
        return rounded(
            total, error, magnitude * (_SHORT_SUM_EPSILONS + math.sqrt(statement.terms)), dtype
        )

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
                stride = math.prod(self._tensors[name].extents[dimension + 1 :])
                taken = self._read(value, point, rows * stride).value
                return Bounded(taken, np.where(doubt > 0, np.inf, 0))
            case Call(Op.CAST, (arg,), dtype):
                return converted(self._value(arg, point), arg.dtype, dtype)
            case Call(op, args, dtype):
                return apply(op, dtype, [self._value(arg, point) for arg in args])
        raise TypeError(f"{type(value).__name__} is not part of a tensor expression")

    def _read(self, read: Read, point: Mapping[str, Integers], further: Integers) -> Bounded:
        tensor, flat = self._tensors[read.tensor], np.array(0)
        for subscript, extent in zip(read.subscripts, tensor.extents, strict=True):
            # A read that is out of range is under a guard, which discards it.
            flat = flat * extent + np.clip(evaluate_index(subscript, point), 0, extent - 1)
        if isinstance(tensor, Input):
            return Bounded(self._inputs[tensor.name].take(flat + further).astype(float), EXACT)
        return self.elements(tensor, flat)


def _distinct(positions: Integers) -> tuple[Integers, Integers]:
    """In order, and where among those each position is."""
    flat = np.ravel(positions)
    if np.all(flat[1:] > flat[:-1]):
        return flat, np.arange(flat.size).reshape(np.shape(positions))
    wanted, found = np.unique(flat, return_inverse=True)
    return wanted, found.reshape(np.shape(positions))
