"""A reduction seen as a product of matrices: a convolution, say, without its unfolded input."""

from dataclasses import dataclass, replace

from tuner.base.errors import ScheduleError
from tuner.ir.index import Index, unflatten, variable
from tuner.ir.program import Axis, Statement
from tuner.ir.sizes import ceil_div, product
from tuner.ir.value import (
    DOTS,
    Call,
    Const,
    Holds,
    Load,
    Op,
    Value,
    all_of,
    call,
    certain_nodes,
    children,
    identity,
    reads,
    rewrite,
    substitute,
    variables,
)
from tuner.schedule.program_steps import check_prefix, editable, finish
from tuner.schedule.tree import Domain

DEPTH = "r0"
"""The one reduction axis that the step leaves."""


@dataclass(frozen=True)
class Factor:
    """A part of a reduction's term that a whole row or column of the results shares."""

    value: Value
    axis: str
    """Of the row and the column axis, the one that it depends on."""


def find_factors(statement: Statement, row: str, column: str) -> list[Factor]:
    """The largest such parts, among those that are evaluated whatever the data."""
    reduced = {axis.name for axis in statement.reduce_axes}
    certain = set(certain_nodes(statement.body))

    def find(value: Value) -> list[Factor]:
        used = variables(value)
        if value not in certain or not reads(value) or not used & reduced:
            return []
        if len(own := used & {row, column}) == 1:
            return [Factor(value, own.pop())]
        return [factor for child in children(value) for factor in find(child)]

    return list(dict.fromkeys(find(statement.body)))


def stage_contraction(
    tree: Domain,
    statement: str,
    row: tuple[str, int],
    column: tuple[str, int],
    depth: tuple[tuple[str, ...], int],
    name: str,
) -> Domain:
    """Reduces into `name`, from a matrix `name_inN` for each factor. The statement copies that.

    Each argument names axes, and a size to whose multiple they are padded. Those of `depth`, all
    that are reduced, become one. `s[i, j] += x[i, r + q] * y[j, r, q]` becomes
    `name[i, j] += name_in0[r, i] * name_in1[r, j]`.
    """
    program, old = editable(tree, statement, name)
    spatial, reduced = ({a.name: a for a in axes} for axes in (old.axes, old.reduce_axes))
    multiples = dict((row, column))
    if len(multiples.keys() & spatial.keys()) < 2 or sorted(depth[0]) != sorted(reduced):
        raise ScheduleError(f"{statement} has no such row, column and reduction axes")
    if not old.combine or any(axis.bound for axis in old.reduce_axes):
        raise ScheduleError(f"{statement} is no whole reduction")
    if not all(0 < size < 2**32 for size in (*multiples.values(), depth[1])):
        raise ScheduleError("axes are padded to multiples of a positive size")
    check_prefix(program, name)

    extents = [reduced[axis].size for axis in depth[0]]
    terms = product(extents)
    label = "".join(reduced[axis].label for axis in depth[0])
    flat = _padded(Axis(DEPTH, terms, label), depth[1])
    unfolded = dict(zip(depth[0], unflatten(variable(DEPTH), extents), strict=True))
    axes = {a.name: _padded(a, multiples.get(a.name, 1)) for a in old.axes}

    def inside(*names: str) -> Value:
        ends = {DEPTH: terms} | {axis.name: axis.size for axis in old.axes}
        return all_of([Holds(Index() - variable(name) + (ends[name] - 1)) for name in names])

    copies, staged = [], dict[Value, Value]()
    for number, factor in enumerate(find_factors(old, row[0], column[0])):
        batch = [a for a in axes.values() if a.name in variables(factor.value) - {factor.axis}]
        zero = Const(0, factor.value.dtype)
        body = call(Op.SELECT, inside(DEPTH, factor.axis), substitute(factor.value, unfolded), zero)
        source = program.tensor(reads(factor.value)[0].tensor).label
        own_axes = (*batch, flat, axes[factor.axis])
        copies.append(Statement(f"{name}_in{number}", own_axes, body, label=f"{source}_tile"))
        staged[factor.value] = copies[-1].element()

    term = rewrite(old.body, lambda v: staged.get(v) or _unfolded_leaf(v, unfolded))
    if not _is_product_sum(old, staged):
        is_staged = all(read in staged.values() for read in reads(term))
        guard = inside(DEPTH) if is_staged else inside(DEPTH, *multiples)
        term = call(Op.SELECT, guard, term, identity(old.combine, old.dtype))
    sums = Statement(name, tuple(axes.values()), term, old.combine, (flat,), f"{old.label}_sum")
    result = Load(name, old.element().subscripts, old.dtype)
    copy = replace(old, body=result, combine=None, reduce_axes=())
    return finish(program.replacing(statement, *copies, sums, copy))


def _padded(axis: Axis, multiple: int) -> Axis:
    return replace(axis, size=ceil_div(axis.size, multiple) * multiple)


def _unfolded_leaf(value: Value, unfolded: dict[str, Index]) -> Value | None:
    return None if isinstance(value, Call) else substitute(value, unfolded)


def _is_product_sum(statement: Statement, staged: dict[Value, Value]) -> bool:
    """Then the zeros that pad the factors add nothing."""
    body = statement.body
    is_product = isinstance(body, Call) and body.op in (Op.MUL, *DOTS)
    return statement.combine == Op.ADD and is_product and all(a in staged for a in children(body))
