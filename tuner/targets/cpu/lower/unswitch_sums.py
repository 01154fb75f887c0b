"""Takes a choice between two formulas for a sum's terms out of the sum's loops.

Each product in them is then added by itself, so that it becomes one multiply-add.
"""

from collections.abc import Iterator
from dataclasses import replace

from tuner.ir import loops
from tuner.ir.loops import For, If, Parallel, Stmt, Store
from tuner.ir.value import Call, Op, Value, loads, variables


def unswitch_sums(statement: Stmt) -> Stmt:
    nest, inner = list[For](), statement
    while isinstance(inner, For) and not isinstance(inner.mark, Parallel):
        nest.append(inner)
        inner = inner.body
    match inner:
        case Store(value=Call(Op.SELECT, (test, Call(Op.ADD) as one, Call(Op.ADD) as other))):
            is_fixed = variables(test).isdisjoint(loop.var for loop in nest)
            is_data = bool(loads(test)) and inner.tensor not in (r.tensor for r in loads(test))
            if nest and is_fixed and is_data and inner.combine == Op.ADD:
                return If(test, _summing(nest, inner, one), _summing(nest, inner, other))
    return loops.map_children(statement, unswitch_sums)


def _summing(nest: list[For], store: Store, term: Value) -> Stmt:
    *outer, last = nest
    body = loops.block(replace(last, body=replace(store, value=part)) for part in _addends(term))
    for loop in reversed(outer):
        body = replace(loop, body=body)
    return body


def _addends(value: Value) -> Iterator[Value]:
    if isinstance(value, Call) and value.op == Op.ADD:
        yield from (part for side in value.args for part in _addends(side))
    else:
        yield value
