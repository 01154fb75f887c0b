"""The simplifier and the bounds, against Python's own integer arithmetic."""

import itertools
import operator
import random

import pytest

from tuner.base.dtypes import DType
from tuner.ir.bounds import Facts
from tuner.ir.index import constant, variable
from tuner.ir.simplify import simplify_index, simplify_limits, simplify_value
from tuner.ir.value import Call, Const, Holds, Op, call

NAMES = ("i", "j", "k")


def random_index(rng, depth):
    """An index, and the same expression as Python source."""
    if depth == 0:
        name, number = rng.choice(NAMES), rng.randint(-9, 9)
        return (variable(name), name) if rng.random() < 0.8 else (constant(number), f"({number})")
    left, text = random_index(rng, depth - 1)
    symbol = rng.choice(["+", "+", "-", "*", "*", "//", "%"])
    if symbol in "+-":
        right, other = random_index(rng, rng.randrange(depth))
    else:
        right = other = rng.choice([1, 2, 3, 4, 6, 8, 12, 16])
    functions = {"+": operator.add, "-": operator.sub, "*": operator.mul}
    functions |= {"//": operator.floordiv, "%": operator.mod}
    return functions[symbol](left, right), f"({text} {symbol} {other})"


def value_at(index, point):
    return eval(str(index), {}, point)


def random_facts(rng):
    """Facts, and every point at which they hold."""
    extents, facts = [rng.randint(1, 7) for _ in NAMES], Facts()
    for name, extent in zip(NAMES, extents, strict=True):
        facts = facts.within(name, extent)
    assumed = [random_index(rng, 2)[0] for _ in range(rng.randrange(3))]
    grid = (dict(zip(NAMES, p, strict=True)) for p in itertools.product(*map(range, extents)))
    points = [point for point in grid if all(value_at(fact, point) >= 0 for fact in assumed)]
    return (facts.assume(*assumed), points) if points else random_facts(rng)


@pytest.mark.parametrize("seed", range(10))
def test_indices_keep_their_values_and_stay_within_bounds(seed):
    rng = random.Random(seed)
    for _ in range(60):
        (facts, points), (index, text) = random_facts(rng), random_index(rng, rng.randint(1, 5))
        simple, (low, high) = simplify_index(index, facts), facts.bounds(index)
        for point in points:
            assert low <= eval(text, {}, point) == value_at(simple, point) <= high, (text, facts)


def random_condition(rng, depth):
    if depth == 0:
        return Holds(random_index(rng, 3)[0])
    op = rng.choice([Op.AND, Op.OR, Op.NOT, Op.SELECT])
    arity = {Op.NOT: 1, Op.SELECT: 3}.get(op, 2)
    return call(op, *(random_condition(rng, depth - 1) for _ in range(arity)))


def truth_at(value, point):
    assert value.dtype == DType.BOOL
    match value:
        case Const(number):
            return bool(number)
        case Holds(index):
            return value_at(index, point) >= 0
        case Call(op, args):
            truths = [truth_at(arg, point) for arg in args]
            if op == Op.SELECT:
                return truths[1] if truths[0] else truths[2]
            return {Op.AND: all(truths), Op.OR: any(truths), Op.NOT: not truths[0]}[op]


@pytest.mark.parametrize("seed", range(5))
def test_conditions_and_loop_limits_keep_their_values(seed):
    rng = random.Random(seed)
    for _ in range(30):
        (facts, points), condition = random_facts(rng), random_condition(rng, 2)
        limits = [random_index(rng, 3)[0] for _ in range(3)]
        simple, (extent, kept) = simplify_value(condition, facts), simplify_limits(9, limits, facts)
        for point in points:
            assert truth_at(simple, point) == truth_at(condition, point)
            least = min([9, *(value_at(limit, point) for limit in limits)])
            assert min([extent, *(value_at(limit, point) for limit in kept)]) == least


def test_divisions_vanish_inside_a_tile():
    facts = Facts().within("tile", 10).within("lane", 16)
    column = variable("tile") * 16 + variable("lane")
    assert simplify_index(column // 16, facts) == variable("tile")
    assert simplify_index(column % 16, facts) == variable("lane")
    assert simplify_index(column // 64, facts) == variable("tile") // 4
    assert simplify_index(column // 7 * 7 + column % 7, facts) == column
