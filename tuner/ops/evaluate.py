"""Computes a statement with NumPy, in its own types: for constants, at compile time."""

import itertools
import math
from collections.abc import Iterator, Mapping

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tuner.base.errors import InputError
from tuner.ir.index import Index, flatten
from tuner.ir.simplify import simplify_index
from tuner.ir.value import (
    CANDIDATE,
    EARLIER,
    FALSE,
    LAZY_OPS,
    Call,
    Const,
    FromIndex,
    Holds,
    Load,
    Local,
    Take,
    Value,
    identity,
    reached_when,
    walk,
)
from tuner.ops.functions import REDUCERS, Array, numpy_function
from tuner.ops.program import Statement
from tuner.ops.subscripts import Integers, evaluate_index

_CHUNK = 1 << 20
_EVERYWHERE = np.array(True)


def evaluate(statement: Statement, arrays: Mapping[str, Array]) -> Array:
    """`arrays` holds what it reads, contiguous. A reshape's result shares their memory."""
    body = statement.body
    if isinstance(body, Load) and statement.is_reshape_of(arrays[body.tensor].shape):
        return arrays[body.tensor].reshape(statement.shape)
    if statement.pick:
        rows = range(math.prod(statement.shape) // statement.pick.count)
        picks = [picks_of_row(statement, arrays, row) for row in rows]
        return np.array(picks, statement.dtype.value).reshape(statement.shape)
    result = np.empty(statement.shape, statement.dtype.value)
    reduced = tuple(range(len(statement.axes), len(statement.all_axes)))
    for box in _chunks(statement):
        chunk = _Chunk(statement, box, arrays)
        with np.errstate(all="ignore"):
            values = chunk.value(body)
            if statement.combine:
                for axis in statement.reduce_axes:
                    if axis.bound:
                        inside = chunk.index(axis.bound - axis.index) > 0
                        initial = identity(statement.combine, statement.dtype).value
                        values = np.where(inside, values, np.array(initial, result.dtype))
                terms = np.broadcast_to(values, tuple(map(len, box)))
                values = REDUCERS[statement.combine].reduce(terms, axis=reduced)
        result[tuple(slice(part.start, part.stop) for part in box[: result.ndim])] = values
    return result


def picks_of_row(statement: Statement, arrays: Mapping[str, Array], row: int) -> Integers:
    """By sorting all candidates, and striking out those that conflict with each pick."""

    def of_each(value: Value, candidates: Integers) -> Array:
        chunk.positions[CANDIDATE] = candidates
        return np.broadcast_to(chunk.value(value).reshape(-1), candidates.shape)

    pick = statement.pick
    assert pick
    _, key, eligible, conflict = pick.args
    point = np.unravel_index(row * pick.count, statement.shape) if statement.axes else ()
    chunk = _Chunk(statement, tuple(range(at, at + 1) for at in point), arrays)
    with np.errstate(all="ignore"):
        left = np.flatnonzero(of_each(eligible, np.arange(pick.extent)))
        # NumPy sorts NaN last, and a stable sort from the end leaves equals in order when reversed.
        way = slice(None, None, -1 if pick.descending else 1)
        left = left[way][np.argsort(of_each(key, left)[way], kind="stable")][way]
        for made in range(0 if conflict == FALSE else pick.count):
            if len(later := left[made + 1 :]):
                chunk.positions[EARLIER] = left[made]
                left = np.concatenate([left[: made + 1], later[~of_each(conflict, later)]])
    return np.concatenate([left, np.full(pick.count, -1)])[: pick.count]


def _chunks(statement: Statement) -> Iterator[tuple[range, ...]]:
    """Boxes of iterations that bound the memory used. Each has whole reductions."""
    parts = [[range(axis.extent)] for axis in statement.all_axes]
    inner = statement.iterations
    for position, extent in enumerate(statement.shape):
        inner //= extent
        step = max(_CHUNK // inner, 1)
        parts[position] = [range(at, min(at + step, extent)) for at in range(0, extent, step)]
        if inner <= _CHUNK:
            break
    return itertools.product(*parts)


class _Chunk:
    def __init__(
        self, statement: Statement, box: tuple[range, ...], arrays: Mapping[str, Array]
    ) -> None:
        self._arrays, self._facts = arrays, statement.facts()
        self._box = {axis.name: part for axis, part in zip(statement.all_axes, box, strict=True)}
        grid = np.ix_(*(np.arange(part.start, part.stop) for part in box))
        self._point = dict(zip(self._box, grid, strict=True))
        self.positions: dict[Value, Array] = {}

    def index(self, index: Index) -> Integers:
        return evaluate_index(index, self._point)

    def value(self, value: Value, reached: Array = _EVERYWHERE) -> Array:
        """`reached` is where the conditions above it lead to it."""
        dtype = value.dtype.value
        match value:
            case Const(number):
                return np.array(number, dtype)
            case Holds(index):
                return np.asarray(self.index(index) >= 0)
            case FromIndex(index):
                return np.asarray(self.index(index), dtype)
            case Local():
                return np.asarray(self.positions[value])
            case Load(name, subscripts):
                return self._load(self._arrays[name], subscripts)
            case Take(name, subscripts, dimension, extent, (position,)):
                table, at = self._arrays[name], self.value(position, reached).astype(np.int64)
                check_positions(np.where(reached, at, 0), extent)
                further = at % extent * math.prod(table.shape[dimension + 1 :])
                offsets = self.index(flatten(subscripts, table.shape)) + further
                return np.asarray(table.take(offsets, mode="clip"))
            case Call(op, args):
                operands, outcomes = [self.value(args[0], reached)], reached_when(value)
                for side, arg in enumerate(args[1:]):
                    is_guarded = op in LAZY_OPS and any(isinstance(n, Take) for n in walk(arg))
                    own = reached & (operands[0] == outcomes[side]) if is_guarded else reached
                    operands.append(self.value(arg, own))
                result = numpy_function(op, value.dtype)(*operands)
                return np.asarray(result).astype(dtype, copy=False)
        raise TypeError(f"{type(value).__name__} is not part of a tensor expression")

    def _load(self, array: Array, subscripts: tuple[Index, ...]) -> Array:
        """A read that is out of range is under a guard, which discards it."""
        offset = simplify_index(flatten(subscripts, array.shape), self._facts)
        strides = [offset.stride(name) for name in self._box]
        if None not in strides:
            pairs = list(zip((s or 0 for s in strides), self._box.values(), strict=True))
            start = offset.const + sum(stride * part[0] for stride, part in pairs)
            reaches = [stride * (len(part) - 1) for stride, part in pairs]
            low, high = (start + sum(end(reach, 0) for reach in reaches) for end in (min, max))
            if low >= 0 and high < array.size:
                shape = [len(part) if stride else 1 for stride, part in pairs]
                steps = [stride * array.itemsize for stride, _ in pairs]
                return as_strided(array.reshape(-1)[start:], shape, steps, writeable=False)
        return np.asarray(array.take(self.index(offset), mode="clip"))


def check_positions(positions: Array, extent: int) -> None:
    if (stray := positions[(positions < -extent) | (positions >= extent)]).size:
        raise InputError(f"the index {stray[0]} is out of range for an axis of {extent}")
