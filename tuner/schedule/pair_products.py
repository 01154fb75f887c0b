"""The step that sums a dense layer's products in pairs, as `pairing` describes.

Each row, column and channel is scaled. A result then carries the rounding of its row's and its
column's usual size. That is harmless if many of its terms are of that size too. Rows for which a
run cannot show this sum the plain products, in the same tile.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

from tuner.base.errors import ScheduleError
from tuner.ir.index import ZERO, Index, constant
from tuner.ir.layers import DenseLayer, find_dense_layer
from tuner.ir.program import Axis, Statement
from tuner.ir.sizes import ceil_div
from tuner.ir.value import Holds, Load, Op, Value, all_of, call, substitute
from tuner.schedule.pairing import (
    TERMS,
    absolute,
    add,
    at_most,
    div,
    is_before,
    is_finite,
    is_zero,
    mul,
    nearest_exponent,
    number,
    step_of_terms,
    sub,
    sum_of,
    where,
)
from tuner.schedule.program_steps import check_prefix, editable, finish
from tuner.schedule.tree import Domain

_LEAST_VALUE = 2.0**-5
_LEAST_WEIGHT = 2.0**-6
"""Of their usual sizes. What is smaller does not count as a term of that size."""
_SHARE_OF_TERMS = 1 / 64
"""So many must count in every result."""
_MOST_SURPLUS = 4
"""Seven deviations of a normal row's. Beyond it, two outliers are multiplied with each other."""
_ROW_EXPONENT = 40
"""Beyond it, a row's squares near the ends of float32."""
_MOST_TOGETHER = 64
_LINE = 16
_STAGGER = 2
"""By so many elements each row starts later in its cache line, so that their misses take turns."""

_Reader = Callable[..., Value]


def pair_products(tree: Domain, statement: str, together: int, name: str) -> Domain:
    """Replaces a product with constant weights by statements whose names start with `name`.

    `NAME_pairs` holds the sums. Its terms choose their formula by `NAME_safe`, which has one answer
    for `together` neighbours along the last axis of rows.
    """
    program, old = editable(tree, statement, name)
    check_prefix(program, name)
    if not (found := find_dense_layer(program, old)):
        raise ScheduleError(f"{statement} is no wide float32 product with constant weights")
    if not program.may_use_winograd:
        raise ScheduleError("Winograd's algorithm is switched off for this task")
    if not 1 <= together <= _MOST_TOGETHER:
        raise ScheduleError(f"{together} rows cannot be summed together")
    new = _Statements(name, old.label)
    weights = _scaled_weights(new, found)
    rows = _scaled_rows(new, found, weights)
    safety = _joint_safety(new, found, rows, together)
    term = step_of_terms(call(Op.LT, number(0), safety), rows.parts, weights.parts)
    sums = new.define("pairs", old.axes, term, Op.ADD, (*found.taps, _steps(found)))()
    surplus = mul(safety, add(rows.surplus, weights.surplus))
    body = mul(sub(sums, surplus), mul(rows.unit, weights.unit))
    result = Statement(statement, old.axes, body, label=old.label)
    return finish(program.replacing(statement, *new.made, result))


class _Statements:
    def __init__(self, prefix: str, label: str) -> None:
        self._prefix, self._label, self.made = prefix, label, list[Statement]()

    def define(
        self,
        part: str,
        axes: Sequence[Axis],
        body: Value,
        combine: Op | None = None,
        reduced: Sequence[Axis] = (),
    ) -> _Reader:
        """Returns what reads it at those axes, or with other subscripts for the last ones."""
        name, label = f"{self._prefix}_{part}", f"{self._label}_{part}"
        self.made.append(Statement(name, tuple(axes), body, combine, tuple(reduced), label))
        point = tuple(axis.index for axis in axes)
        return lambda *last: Load(name, point[: len(point) - len(last)] + last, body.dtype)


@dataclass(frozen=True)
class _Side:
    parts: Sequence[Value]
    """The scaled factors of one step's terms."""
    unit: Value
    """What they were divided by."""
    surplus: Value
    """What pairing adds to a sum on its account."""


@dataclass(frozen=True)
class _Weights(_Side):
    gain: Value
    """What a channel's data is multiplied by, since its weights were divided by it."""
    needed: Value
    """How many of a row's values must count, for enough to meet weights that count."""


@dataclass(frozen=True)
class _Rows(_Side):
    safety: Value
    """One if the row may be paired, else zero."""


def _scaled_weights(new: _Statements, found: DenseLayer) -> _Weights:
    """A column or channel of zeros has the scale zero, so its scaled weights may be ones."""
    column, channel, steps, terms = found.column, found.channel, _steps(found), found.terms
    size, summed, stepped = absolute(found.weight), (*found.taps, channel), (*found.taps, steps)
    total = new.define("mass", [column], size, Op.ADD, summed)()
    unit = new.define("unit", [column], _power_near(total, terms, -126, 100))()
    total = new.define("shares", summed, _finite(div(size, unit), 1), Op.ADD, [column])()
    # Changing signs keep the surplus small where all values are positive.
    flips = call(Op.AND, is_before(channel, steps.extent), Holds(channel.index % 2 - 1))
    most = terms.bit_length() + 1
    power = _power_near(total, column.extent, -64, most)
    gain = new.define("gain", summed, mul(where(flips, -1, 1), power))()

    is_unused = call(Op.OR, is_zero(unit), is_zero(gain))
    scaled = where(is_unused, 1, div(div(found.weight, unit), gain))
    scaled = where(is_before(channel, channel.extent), scaled, 1)
    thirds = (substitute(scaled, {channel.name: at}) for at in _places(steps))
    parts = [new.define(f"weights{n}", (*stepped, column), own)() for n, own in enumerate(thirds)]
    pair = mul(parts[0], parts[1])
    cross = new.define("cross", [column], pair, Op.ADD, stepped)()

    small = sum_of([where(at_most(_LEAST_WEIGHT, absolute(part)), 0, 1) for part in parts])
    largest = reduce(partial(call, Op.MAX), map(absolute, (pair, *parts)))
    small = where(at_most(largest, terms), small, terms)
    small = new.define("small", [column], small, Op.ADD, stepped)()
    needed = add(small, number(math.ceil(terms * _SHARE_OF_TERMS)))
    # Gains are taken below one, so that no finite value overflows.
    return _Weights(
        parts,
        new.define("scale", [column], mul(unit, number(2**most)))(),
        new.define("surplus", [column], _finite(cross, 0))(),
        new.define("factor", summed, mul(gain, number(2**-most)))(),
        new.define("needed", (), needed, Op.MAX, [column])(),
    )


def _scaled_rows(new: _Statements, found: DenseLayer, weights: _Weights) -> _Rows:
    rows, steps, terms = found.rows, _steps(found), found.terms
    summed, (first, second, _) = (*found.taps, found.channel), _places(steps)
    value = new.define("values", (*rows, *summed), mul(found.data, weights.gain))
    energy = new.define("energy", rows, mul(value(), value()), Op.ADD, summed)()
    least = call(Op.SQRT, mul(energy, number(_LEAST_VALUE**2 / terms)))
    counts = where(call(Op.LT, least, absolute(value())), 1, 0)
    count = new.define("count", rows, counts, Op.ADD, summed)()
    pair = mul(value(first), value(second))
    cross = new.define("crossed", rows, pair, Op.ADD, (*found.taps, steps))()
    exponent = nearest_exponent(mul(energy, number(1 / terms)), 0.5, -_ROW_EXPONENT, _ROW_EXPONENT)
    inverse = new.define("inverse", rows, call(Op.POW, number(0.5), exponent))()

    is_empty = is_zero(add(energy, count))
    conditions = [
        at_most(terms * 4**-_ROW_EXPONENT, energy),
        at_most(energy, terms * 4**_ROW_EXPONENT),
        at_most(weights.needed, count),
        at_most(absolute(cross), mul(energy, number(_MOST_SURPLUS / math.sqrt(terms)))),
    ]
    figures = (
        where(is_empty, 0, div(number(1), inverse)),
        _finite(mul(mul(cross, inverse), inverse), 0),
        where(call(Op.OR, is_empty, all_of(conditions)), 1, 0),
    )
    return _held_together(new, found, mul(value(), inverse), figures)


def _held_together(
    new: _Statements, found: DenseLayer, scaled: Value, figures: Sequence[Value]
) -> _Rows:
    """One tensor holds a row's values and then its figures, so that one pass makes them all."""
    steps = _steps(found)
    width = ceil_div(steps.extent * TERMS + len(figures) - _STAGGER, _LINE) * _LINE + _STAGGER
    place, start = replace(found.channel, size=width), width - len(figures)
    body = figures[-1]
    for at in reversed(range(len(figures) - 1)):
        body = where(is_before(place, start + at + 1), figures[at], body)
    body = where(is_before(place, start), 0, body)
    body = where(is_before(place, found.channel.extent), scaled, body)
    held = new.define("rows", (*found.rows, *found.taps, place), body)
    first_tap = (ZERO,) * len(found.taps)
    unit, surplus, safety = (held(*first_tap, constant(at)) for at in range(start, width))
    return _Rows([held(at) for at in _places(steps)], unit, surplus, safety)


def _joint_safety(new: _Statements, found: DenseLayer, rows: _Rows, together: int) -> Value:
    *outer, row = found.rows
    groups, member = replace(row, size=ceil_div(row.size, together)), Axis("member", together, "i")
    at = groups.index * together + member.index
    own = where(Holds(constant(row.size - 1) - at), substitute(rows.safety, {row.name: at}), 1)
    return new.define("safe", (*outer, groups), own, Op.MIN, [member])(row.index // together)


def _steps(found: DenseLayer) -> Axis:
    return replace(found.channel, size=ceil_div(found.channel.extent, TERMS))


def _places(steps: Axis) -> list[Index]:
    """The channels of one step's terms."""
    return [steps.index + steps.extent * n for n in range(TERMS)]


def _power_near(total: Value, count: int, least: int, most: int) -> Value:
    """Near the deviation of so many normal values, from their sizes' total. Zero for zeros."""
    deviation = mul(total, number(math.sqrt(math.pi / 2) / count))
    return where(
        is_zero(total), 0, call(Op.POW, number(2), nearest_exponent(deviation, 1, least, most))
    )


def _finite(value: Value, otherwise: float) -> Value:
    return where(is_finite(value), value, otherwise)
