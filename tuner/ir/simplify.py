"""Simplifies indices, conditions and loops under known facts. Never touches float arithmetic."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace

from tuner.ir import loops
from tuner.ir.bounds import Facts, lowest_terms, negated
from tuner.ir.index import ONE, ZERO, Atom, Div, Index, Mod, Scaled, atom_index, constant, linear
from tuner.ir.loops import NOTHING, Allocate, For, If, Parallel, Prefetch, Stmt, Store
from tuner.ir.size_bounds import is_endless
from tuner.ir.sizes import Size, Symbolic
from tuner.ir.value import (
    FALSE,
    LAZY_OPS,
    TRUE,
    Call,
    Const,
    Holds,
    Load,
    Op,
    Take,
    Value,
    all_of,
    call,
    cast,
    implied,
    reached_when,
    rewrite,
    with_indices,
)


def simplify_index(index: Index, facts: Facts) -> Index:
    def simplify_atom(atom: Atom) -> Index | None:
        if isinstance(atom, str):
            low, high = facts.ranges[atom]
            return constant(low) if low == high else None
        if isinstance(atom, Scaled):
            return None if atom.arg == ONE else simplify_index(atom.arg, facts) * atom.by
        quotient, remainder = _divide(simplify_index(atom.arg, facts), atom.by, facts)
        return quotient if isinstance(atom, Div) else remainder

    for atom, _ in index.terms:
        if not isinstance(atom, str) or (ends := facts.ranges[atom])[0] == ends[1]:
            return _rejoin(index.map_atoms(simplify_atom))
    return index


def _divide(arg: Index, by: Size, facts: Facts) -> tuple[Index, Index]:
    whole, rest = arg.split(by)
    if isinstance(by, Symbolic):
        is_remainder = facts.proves(rest) and facts.proves(constant(by) - 1 - rest)
        return (whole, rest) if is_remainder else (arg // by, arg % by)
    low, high = facts.bounds(rest)
    if low // by == high // by:
        return whole + low // by, rest - low // by * by
    # In (g*a + b) // (g*c) with 0 <= b < g, the part b cannot carry.
    for factor in sorted({math.gcd(c, by) for _, c in rest.terms} - {1}, reverse=True):
        coarse, fine = rest.split(factor)
        if facts.proves(fine) and facts.upper(fine) < factor:
            quotient, remainder = _divide(coarse, by // factor, facts)
            return whole + quotient, remainder * factor + fine
    return arg // by, arg % by


def _rejoin(index: Index) -> Index:
    """`c*(a // c) + a % c` is `a`: a reshape, once flattened."""
    if index.has_sizes:
        return _rejoin_by_sizes(index)
    for atom, scale in index.terms:
        if (
            isinstance(atom, Mod)
            and isinstance(atom.by, int)
            and (pair := (Div(atom.arg, atom.by), scale * atom.by)) in index.terms
        ):
            return _rejoin(index - linear(((atom, scale), pair)) + atom.arg * scale)
    return index


def _rejoin_by_sizes(index: Index) -> Index:
    parts = index.parts()
    for unit, scale in parts.items():
        match unit.terms:
            case ((Mod(arg, by), _),) if parts.get(whole := atom_index(Div(arg, by))) == scale * by:
                return _rejoin(index + (arg - unit - whole * by) * scale)
    return index


def simplify_limits(
    extent: int, limits: Iterable[Index], facts: Facts
) -> tuple[int, tuple[Index, ...]]:
    """The least of `extent` and the limits, with only those limits that can be the least."""
    candidates = [simplify_index(limit, facts) for limit in limits if not is_endless(limit.const)]
    extent = min([extent, *(most for most in map(facts.upper, candidates) if not is_endless(most))])
    kept: list[Index] = []
    for limit in candidates:
        if not facts.proves(limit - extent) and not any(facts.proves(limit - k) for k in kept):
            kept = [*(k for k in kept if not facts.proves(k - limit)), limit]
    return extent, tuple(kept)


def simplify_value(value: Value, facts: Facts) -> Value:
    def rule(node: Value) -> Value | None:
        match node:
            case Holds(index):
                # A stencil's terms share their conditions.
                if (known := conditions.get(index)) is None:
                    known = conditions[index] = _simplify_condition(index, facts)
                return known
            case Call(Op.NOT, (inner,)):
                inner = rewrite(inner, rule)
                if isinstance(inner, Const):
                    return FALSE if inner.value else TRUE
                return replace(node, args=(inner,))
            case Call(op) if op in LAZY_OPS:
                return _simplify_lazy(node, lambda inner: rewrite(inner, rule))
            case Take(_, subscripts, args=(position,)):
                subscripts = tuple(simplify_index(index, facts) for index in subscripts)
                return replace(node, subscripts=subscripts, args=(rewrite(position, rule),))
        return with_indices(node, simpler)

    def simpler(index: Index) -> Index:
        return simplify_index(index, facts)

    conditions: dict[Index, Value] = {}
    return rewrite(value, rule)


def _simplify_condition(index: Index, facts: Facts) -> Value:
    index = lowest_terms(simplify_index(index, facts))
    if facts.proves(index):
        return TRUE
    return FALSE if facts.proves(negated(index)) else Holds(index)


def _simplify_lazy(node: Call, simplified: Callable[[Value], Value]) -> Value:
    condition = simplified(node.args[0])
    branches = dict(zip(reached_when(node), node.args[1:], strict=True))
    if isinstance(condition, Const):
        return simplified(branches.get(bool(condition.value), condition))
    # The branches are simplified without the condition: vector code may evaluate both.
    rest = tuple(map(simplified, branches.values()))
    if node.op != Op.SELECT and isinstance(rest[0], Const):
        return condition if bool(rest[0].value) == (node.op == Op.AND) else rest[0]
    match rest:
        case (Call(Op.CAST, (Load(dtype=dtype) as load,)), Const(fill)) if (
            dtype.wide == node.dtype and dtype.holds(fill)
        ):
            # Padding goes with its load, which is the form that the rules look for.
            return cast(call(Op.SELECT, condition, load, Const(fill, dtype)), node.dtype)
    return Call(node.op, (condition, *rest), node.dtype, node.lanes)


def simplify(statement: Stmt, facts: Facts) -> Stmt:
    match statement:
        case For():
            return _simplify_loop(statement, facts)
        case If(condition, then, otherwise):
            condition = simplify_value(condition, facts)
            if isinstance(condition, Const):
                return simplify(then if condition.value else otherwise, facts)
            then = simplify(then, facts.assume(*implied(condition)))
            otherwise = simplify(otherwise, facts.assume(*implied(condition, False)))
            return NOTHING if then == otherwise == NOTHING else If(condition, then, otherwise)
        case Allocate(buffer, body):
            body = simplify(body, facts)
            return NOTHING if body == NOTHING else Allocate(buffer, body)
        case Prefetch(tensor, offset):
            return Prefetch(tensor, simplify_index(offset, facts))
        case Store():
            offset = simplify_index(statement.offset, facts)
            return statement.of(offset, simplify_value(statement.value, facts))
    statement = loops.map_own_values(statement, lambda value: simplify_value(value, facts))
    return loops.map_children(statement, lambda child: simplify(child, facts))


def _simplify_loop(loop: For, facts: Facts) -> Stmt:
    extent, limits = simplify_limits(loop.extent, loop.limits, facts)
    if extent <= 0:
        return NOTHING
    if extent == 1 and limits and not isinstance(loop.mark, Parallel):
        entered = all_of([Holds(limit - 1) for limit in limits])
        return simplify(If(entered, loops.substitute(loop.body, {loop.var: ZERO})), facts)
    # With an extent of one the facts pin the variable, so it leaves the body.
    body = simplify(loop.body, facts.within(loop.var, extent, limits))
    if (extent == 1 and not limits) or body == NOTHING:
        return body
    return For(loop.var, extent, limits, body, loop.mark)
