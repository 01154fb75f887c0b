"""Computes a statement of fixed sizes with NumPy, in its own types: for constants and checks."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tuner.base.errors import InputError
from tuner.ir.functions import REDUCERS, Array, numpy_function
from tuner.ir.index import Index, flatten, variable
from tuner.ir.program import Statement, extent_of
from tuner.ir.simplify import simplify_index
from tuner.ir.sizes import ceil_div, shape_at, value_of
from tuner.ir.subscripts import Integers, evaluate_index
from tuner.ir.value import (
    CANDIDATE,
    EARLIER,
    FALSE,
    LAZY_OPS,
    UNROUNDED,
    Call,
    Const,
    FromIndex,
    Holds,
    Load,
    Local,
    Op,
    Take,
    Value,
    identity,
    reached_when,
    variables,
    walk,
)

Disturb = Callable[[Array], Array]
_CHUNK = 1 << 20
_CANDIDATES_AT_ONCE = 256
_CANDIDATES_A_PICK = 4
"""About how many a row looks at for each that it keeps."""
_EVERYWHERE = np.array(True)
_CALL_S = 2e-4
_NODES_A_SECOND = 5e8
_PRODUCTS_A_SECOND = 2e10


def evaluate(
    statement: Statement, arrays: Mapping[str, Array], disturb: Disturb | None = None
) -> Array:
    """`arrays` holds what it reads, contiguous. A reshape's result shares their memory.

    `disturb` changes each float that a kernel may round otherwise.
    """
    body = statement.body
    if isinstance(body, Load) and statement.is_reshape_of(arrays[body.tensor].shape):
        return arrays[body.tensor].reshape(statement.extents)
    if statement.pick:
        rows = range(math.prod(statement.extents) // value_of(statement.pick.count))
        picks = [picks_of_row(statement, arrays, row) for row in rows]
        return np.array(picks, statement.dtype.value).reshape(statement.extents)
    result, factors = np.empty(statement.extents, statement.dtype.value), _factors(statement)
    for box in _chunks(statement, factors):
        chunk = _Chunk(statement, box, arrays, disturb)
        place = tuple(slice(part.start, part.stop) for part in box[: result.ndim])
        with np.errstate(all="ignore"):
            values = chunk.product(factors) if factors else chunk.reduced()
            if statement.combine and any(part.start for part in box[result.ndim :]):
                values = REDUCERS[statement.combine](result[place], values)
        result[place] = values
    is_rounded = statement.combine in (Op.ADD, Op.MUL) and statement.dtype.is_float
    return disturb(result) if disturb and is_rounded else result


def evaluation_seconds(statement: Statement) -> float:
    """About how long `evaluate` takes."""
    if factors := _factors(statement):
        rate = _PRODUCTS_A_SECOND if statement.dtype.is_float else _NODES_A_SECOND
        nodes = sum(_size(statement, factor) * len(list(walk(factor))) for factor in factors)
        return _CALL_S + statement.iterations / rate + nodes / _NODES_A_SECOND
    points, calls, nodes = statement.iterations, 1, len(list(walk(statement.body)))
    if pick := statement.pick:
        rows, extent = points // extent_of(pick.count), extent_of(pick.extent)
        seen = min(extent, _CANDIDATES_A_PICK * extent_of(pick.count)) * (pick.args[-1] != FALSE)
        calls = rows * (1 + nodes * ceil_div(seen, _CANDIDATES_AT_ONCE) // 4)
        points = rows * extent + seen * max(points, rows * min(extent, _CANDIDATES_AT_ONCE))
    return calls * _CALL_S + points * nodes / _NODES_A_SECOND


def picks_of_row(statement: Statement, arrays: Mapping[str, Array], row: int) -> Integers:
    """By sorting all candidates, and striking out those that conflict with each pick."""

    def of_each(value: Value, candidates: Integers) -> Array:
        chunk.positions[CANDIDATE] = candidates
        return np.broadcast_to(chunk.value(value).reshape(-1), candidates.shape)

    def conflicts(earlier: Integers, later: Integers) -> Array:
        chunk.positions[EARLIER], chunk.positions[CANDIDATE] = earlier[:, None], later
        found = chunk.value(conflict)
        return np.broadcast_to(found.reshape(found.shape[-2:]), (len(earlier), len(later)))

    def apart(in_order: Integers) -> Integers:
        picks = in_order[:0]
        for start in range(0, len(in_order), _CANDIDATES_AT_ONCE):
            if len(picks) >= count:
                break
            later = in_order[start : start + _CANDIDATES_AT_ONCE]
            later = later[~conflicts(picks, later).any(0)]
            among, is_kept = conflicts(later, later), np.ones(len(later), bool)
            for turn in range(len(later)):
                is_kept[turn + 1 :] &= ~(among[turn, turn + 1 :] & is_kept[turn])
            picks = np.concatenate([picks, later[is_kept]])
        return picks

    pick = statement.pick
    assert pick
    (_, key, eligible, conflict), (count, extent) = pick.args, shape_at((pick.count, pick.extent))
    point = np.unravel_index(row * count, statement.extents) if statement.axes else ()
    chunk = _Chunk(statement, tuple(range(at, at + 1) for at in point), arrays)
    with np.errstate(all="ignore"):
        left = np.flatnonzero(of_each(eligible, np.arange(extent)))
        # NumPy sorts NaN last, and a stable sort from the end leaves equals in order when reversed.
        way = slice(None, None, -1 if pick.descending else 1)
        left = left[way][np.argsort(of_each(key, left)[way], kind="stable")][way]
        if conflict != FALSE:
            left = apart(left)
    return np.concatenate([left, np.full(count, -1)])[:count]


def _factors(statement: Statement) -> tuple[Value, ...]:
    """The two of a sum of products that reuses both, which is a matrix product. Else none."""
    match statement.combine, statement.body:
        case Op.ADD, Call(Op.MUL, factors) if not any(axis.bound for axis in statement.all_axes):
            used = list(map(variables, factors))
            is_shared = all(axis.name in own for axis in statement.reduce_axes for own in used)
            return factors if is_shared and used[0] != used[1] else ()
    return ()


def _size(statement: Statement, value: Value) -> int:
    used = variables(value)
    return math.prod(axis.extent for axis in statement.all_axes if axis.name in used)


def _chunks(statement: Statement, factors: tuple[Value, ...]) -> Iterator[tuple[range, ...]]:
    """Boxes of iterations that bound the memory used."""
    steps = {axis.name: axis.extent for axis in statement.all_axes}
    spanned = [*map(variables, factors), {a.name for a in statement.axes}] if factors else [steps]
    for names in ([name for name in steps if name in own] for own in spanned):
        while math.prod(steps[name] for name in names) > _CHUNK:
            # Matrices are best kept square, and anything else contiguous.
            name = max(names, key=lambda n: steps[n] if factors else steps[n] > 1)
            steps[name] = ceil_div(steps[name], 2)
    return itertools.product(
        *(
            [range(at, min(at + step, axis.extent)) for at in range(0, axis.extent, step)]
            for axis, step in zip(statement.all_axes, steps.values(), strict=True)
        )
    )


class _Chunk:
    def __init__(
        self,
        statement: Statement,
        box: tuple[range, ...],
        arrays: Mapping[str, Array],
        disturb: Disturb | None = None,
    ) -> None:
        self._disturb = disturb
        self._statement, self._arrays, self._facts = statement, arrays, statement.facts()
        self._box = {axis.name: part for axis, part in zip(statement.all_axes, box, strict=True)}
        grid = np.ix_(*(np.arange(part.start, part.stop) for part in box))
        self._point = dict(zip(self._box, grid, strict=True))
        self.positions: dict[Value, Array] = {}

    def index(self, index: Index) -> Integers:
        return evaluate_index(index, self._point)

    def reduced(self) -> Array:
        statement = self._statement
        values = self.value(statement.body)
        if not statement.combine:
            return values
        initial = np.array(identity(statement.combine, statement.dtype).value, values.dtype)
        for axis in statement.reduce_axes:
            if axis.bound:
                values = np.where(self.index(axis.bound - axis.index) > 0, values, initial)
        terms = np.broadcast_to(values, tuple(map(len, self._box.values())))
        reduced = tuple(range(len(statement.axes), terms.ndim))
        return np.asarray(REDUCERS[statement.combine].reduce(terms, reduced, values.dtype))

    def product(self, factors: tuple[Value, ...]) -> Array:
        """As a batch of matrix products, which BLAS computes."""

        def matrices(factor: Value, *groups: list[str]) -> Array:
            own = [name for group in groups for name in group]
            shape = [len(part) if name in own else 1 for name, part in self._box.items()]
            order = [names.index(name) for name in (*own, *(n for n in names if n not in own))]
            arranged = np.broadcast_to(self.value(factor), shape).transpose(order)
            return arranged.reshape([math.prod(lengths(group)) for group in groups])

        def lengths(group: list[str]) -> list[int]:
            return [len(self._box[name]) for name in group]

        names, rank = list(self._box), len(self._statement.axes)
        kept, summed, (left, right) = names[:rank], names[rank:], map(variables, factors)
        batch, rows, columns, neither = (
            [name for name in kept if (name in left, name in right) == sides]
            for sides in ((True, True), (True, False), (False, True), (False, False))
        )
        first, second = factors
        sums = matrices(first, batch, rows, summed) @ matrices(second, batch, summed, columns)
        order = batch + rows + columns
        shaped = sums.reshape(lengths(order) + [1] * len(neither))
        return shaped.transpose([(order + neither).index(name) for name in kept])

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
                array = self._arrays[name]
                is_regrouped = dtype == "int32" and array.itemsize < value.dtype.size
                return self._load(array.view(dtype) if is_regrouped else array, subscripts)
            case Take(name, subscripts, dimension, int(extent), (position,)):
                table, at = self._arrays[name], self.value(position, reached).astype(np.int64)
                check_positions(np.where(reached, at, 0), extent)
                further = at % max(extent, 1) * math.prod(table.shape[dimension + 1 :])
                offsets = self.index(flatten(subscripts, table.shape)) + further
                return _nearest(table, offsets)
            case Call(Op.SELECT, (Holds(index), *sides)) if (
                truths := np.asarray(self.index(index) >= 0)
            ).all() or not truths.any():
                return self.value(sides[not truths.any()], reached)
            case Call(op, args):
                operands, outcomes = [self.value(args[0], reached)], reached_when(value)
                for side, arg in enumerate(args[1:]):
                    is_guarded = op in LAZY_OPS and any(isinstance(n, Take) for n in walk(arg))
                    own = reached & (operands[0] == outcomes[side]) if is_guarded else reached
                    operands.append(self.value(arg, own))
                result = np.asarray(numpy_function(op, value.dtype)(*operands))
                result = result.astype(dtype, copy=False)
                if not self._disturb or not value.dtype.is_float or op in UNROUNDED:
                    return result
                # GELU's negative tail is a difference of numbers the size of its argument.
                size = np.abs(operands[0]) if op == Op.GELU else np.zeros((), dtype)
                return np.asarray(self._disturb(np.asarray(result + size)) - size)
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
        return self._by_rows(array, subscripts, offset)

    def _by_rows(self, array: Array, subscripts: tuple[Index, ...], offset: Index) -> Array:
        """Where the first axis walks the rows, they all share one list of offsets."""
        name, rows = next(iter(self._box.items()), ("", range(0)))
        inner = flatten(subscripts[1:], array.shape[1:])
        is_rowwise = array.size and subscripts[:1] == (variable(name),) and rows.stop <= len(array)
        if not is_rowwise or name in inner.variables() or not inner.variables():
            return _nearest(array, self.index(offset))
        walked = array[rows.start : rows.stop].reshape(len(rows), -1)
        return np.asarray(walked.take(self.index(inner)[0], 1, mode="clip"))


def _nearest(array: Array, offsets: Array | int) -> Array:
    """The elements at `offsets`, and some number where there is none."""
    if not array.size:
        return np.zeros(np.shape(offsets), array.dtype)
    return np.asarray(array.take(offsets, mode="clip"))


def check_positions(positions: Array, extent: int) -> None:
    if (stray := positions[(positions < -extent) | (positions >= extent)]).size:
        raise InputError(f"the index {stray[0]} is out of range for an axis of {extent}")
