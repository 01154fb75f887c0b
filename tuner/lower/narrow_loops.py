"""Moves a term's bounds by data up to the loops that they bound, which then print narrowed.

`for m: for n: s[n] += where(n == at[m], x[m], 0)` becomes `for m: for n: if n == at[m]: ...`,
and that inner loop runs once.
"""

from dataclasses import replace

from tuner.ir import loops
from tuner.ir.guards import as_bound, guarded_term
from tuner.ir.loops import DoubleBuffer, For, If, Parallel, Stmt, Store, Threads, Vectorize
from tuner.ir.value import Op, Value, all_of, call, identity, variables

_SHARED = Parallel | Threads | DoubleBuffer
"""All threads must go through such a loop together."""


def narrow_loops(statement: Stmt) -> Stmt:
    if not isinstance(statement, For):
        return loops.map_children(statement, narrow_loops)
    if isinstance(statement.mark, Vectorize):
        return statement
    condition = None if isinstance(statement.mark, _SHARED) else _bound_of(statement)
    if condition is None:
        return replace(statement, body=narrow_loops(statement.body))
    body = narrow_loops(_assuming(statement.body, condition))
    return replace(statement, body=If(condition, body), mark=None)


def _bound_of(loop: For) -> Value | None:
    """A condition on its variable that is known at its start, where its body is just one term."""
    inner, variables_within = loop.body, set()
    while isinstance(inner, For) and not isinstance(inner.mark, _SHARED):
        variables_within.add(inner.var)
        inner = inner.body
    match inner:
        case Store(value=value, combine=combine):
            conditions = guarded_term(combine, value)[0]
        case If(condition, Store(), loops.NOTHING):
            conditions = [condition]
        case _:
            return None
    for condition in conditions:
        bound = as_bound(condition)
        if bound and bound.bounds(loop.var) and variables(condition).isdisjoint(variables_within):
            return condition
    return None


def _assuming(statement: Stmt, condition: Value) -> Stmt:
    if isinstance(statement, If):
        return statement.then
    if not isinstance(statement, Store):
        return loops.map_children(statement, lambda child: _assuming(child, condition))
    assert statement.combine
    conditions, term = guarded_term(statement.combine, statement.value)
    if rest := [other for other in conditions if other != condition]:
        term = call(Op.SELECT, all_of(rest), term, identity(statement.combine, term.dtype))
    return replace(statement, value=term)
