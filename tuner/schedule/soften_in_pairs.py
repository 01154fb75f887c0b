"""Attention in blocks whose two products are summed in pairs, as `pairing` describes.

Keys and values are copied once, with each column scaled by its greatest element. A score then
carries the rounding of the greatest term that its query has with any key, so a group pairs only
if that term is small. A result carries the rounding of its column's greatest value, so a head
pairs only if no key's values are far smaller than the others'.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from tuner.base.errors import ScheduleError
from tuner.ir.index import variable
from tuner.ir.program import Axis
from tuner.ir.sizes import ceil_div
from tuner.ir.value import Holds, Op, Value, all_of, call, substitute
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
    where,
)
from tuner.schedule.soft_sums import DEPTH, KEY
from tuner.schedule.soften_in_blocks import LANE, Form, softened
from tuner.schedule.tree import Domain

_SCORE_UNIT = 4
"""What a scaled term of one adds to a score. More rounds small scores, and less great ones."""
_MOST_QUERY = 8
"""In such units. A score's rounding is then about a hundred thousandth."""
_LEAST_KEY = 2.0**-5
"""Each key's greatest value, as a share of its head's."""


def soften_in_pairs(
    tree: Domain, statement: str, queries: int, keys: int, name: str, short: int = 0
) -> Domain:
    """As `soften_in_blocks`. The copies' statements are named `NAME_copy_...`."""
    if not tree.program.may_use_winograd:
        raise ScheduleError("Winograd's algorithm is switched off for this task")
    if keys % TERMS:
        raise ScheduleError(f"a block of {keys} keys holds no whole number of steps")
    return softened(tree, statement, queries, keys, name, short, _PairedForm)


class _PairedForm(Form):
    fewest_lanes = 32

    def _product(self) -> Value:
        found, depth = self._found, replace(self._found.depth, name=DEPTH)
        if not (slope := found.slope):
            raise ScheduleError("only scores that are a multiple of their product can be paired")
        gain, steps = 2.0 ** round(math.log2(abs(slope) / _SCORE_UNIT)), _steps(depth)
        peak = self._copy("key_peak", [depth], absolute(found.key), Op.MAX, self._key)
        widest = self._copy("key_reach", [], peak, Op.MAX, depth)
        unit = self._copy("key_unit", [depth], where(is_finite(peak), _power_near(peak), 1))
        unit = mul(unit, _sign(depth))
        key = self._copy("keys", [self._key, _padded(depth)], _filled(div(found.key, unit), depth))
        keys = _terms(key, DEPTH)
        cross = self._copy("key_cross", [self._key], mul(*keys[:2]), Op.ADD, steps)

        scaled = mul(substitute(found.query, self._at_query), mul(unit, number(gain)))
        query = self._add("query", [_padded(depth)], _filled(scaled, depth))
        sizes = absolute(substitute(query, {DEPTH: variable("r0")}))
        size = self._add("size", [], sizes, Op.MAX, replace(depth, name="r0"))
        is_safe = all_of([at_most(size, _MOST_QUERY), is_finite(widest)])
        is_safe = substitute(where(is_safe, 1, 0), {LANE: variable("r0")})
        group, lanes = (*self._heads, self._group), replace(self._lane, name="r0")
        is_safe = at_most(1, self._define("safe", group, is_safe, Op.MIN, lanes))
        term = step_of_terms(is_safe, keys, _terms(query, DEPTH))
        sums = self._add("product", [self._key], term, Op.ADD, steps)
        # The query's own surplus is the same for all keys, so the softmax removes it.
        return mul(sub(sums, where(is_safe, cross, 0)), number(1 / gain))

    def _weighted(self, power: Value, value: Value, column: Axis) -> tuple[Value, Value]:
        key, block = self._key, self._block
        peak = self._copy("value_peak", [column], absolute(value), Op.MAX, key)
        size = self._copy("value_size", [key], absolute(value), Op.MAX, column)
        least = self._copy("value_least", [], size, Op.MIN, key)
        most = self._copy("value_most", [], peak, Op.MAX, column)
        is_safe = all_of([is_finite(most), at_most(mul(most, number(_LEAST_KEY)), least)])
        is_safe = at_most(1, self._copy("value_safe", [], where(is_safe, 1, 0)))
        unit = self._copy("value_unit", [column], where(is_safe, _power_near(peak), 1))
        value = _filled(div(value, mul(unit, _sign(key))), key)
        values = self._in_steps(self._copy("values", [_padded(key), column], value))
        left = self._term.bound and (self._term.bound + (TERMS - 1)) // TERMS
        steps = replace(_steps(self._term), bound=left)
        cross = self._copy("value_cross", [block, column], mul(*values[:2]), Op.ADD, steps)

        power = self._add("power", [_padded(key)], _filled(mul(power, _sign(key)), key))
        powers = self._in_steps(power)
        total = self._add("total", [block], absolute(self._each(power)), Op.ADD, self._term)
        cross = add(cross, self._add("cross", [block], mul(*powers[:2]), Op.ADD, steps))
        term = step_of_terms(is_safe, values, powers)
        sums = self._add("tile", [block, column], term, Op.ADD, steps)
        sums = mul(sub(sums, where(is_safe, cross, 0)), where(is_zero(peak), 0, unit))
        return self._add("weighted", [block, column], sums), total

    def _in_steps(self, value: Value) -> list[Value]:
        first = self._block.index * self._size + variable("r0") * TERMS
        return [substitute(value, {KEY: first + n}) for n in range(TERMS)]

    def _copy(
        self,
        role: str,
        axes: Sequence[Axis],
        body: Value,
        combine: Op | None = None,
        over: Axis | None = None,
    ) -> Value:
        """A statement that all groups share."""
        if over:
            body, over = substitute(body, {over.name: variable("r0")}), replace(over, name="r0")
        return self._define(role, (*self._heads, *axes), body, combine, over, "copy")


def _steps(axis: Axis) -> Axis:
    return replace(axis, name="r0", size=ceil_div(axis.size, TERMS))


def _padded(axis: Axis) -> Axis:
    return replace(axis, size=ceil_div(axis.size, TERMS) * TERMS)


def _filled(value: Value, axis: Axis) -> Value:
    """With zeros up to the end of the last step."""
    return where(is_before(axis, axis.size), value, 0) if axis.size % TERMS else value


def _terms(value: Value, along: str) -> list[Value]:
    return [substitute(value, {along: variable("r0") * TERMS + n}) for n in range(TERMS)]


def _sign(axis: Axis) -> Value:
    """On both factors of every other step's first term, it keeps the surplus from growing."""
    return where(Holds(axis.index % (2 * TERMS) - 1), 1, -1)


def _power_near(peak: Value) -> Value:
    return call(Op.POW, number(2), nearest_exponent(peak, 1, -100, 126))
