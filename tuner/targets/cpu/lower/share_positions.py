"""Checks once each position that is data, where a tile's assignments read at it several times.

The reads are then constant distances from one variable, which cost no registers.
"""

import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from tuner.base.dtypes import DType
from tuner.ir import loops
from tuner.ir.index import constant
from tuner.ir.loops import Assign, Block, Declare, Stmt
from tuner.ir.value import (
    FromIndex,
    Local,
    Op,
    Position,
    Take,
    Value,
    call,
    certain_nodes,
    rewrite,
    size_value,
    walk,
)


def share_positions(body: Stmt) -> Stmt:
    names = (f"P{number}" for number in itertools.count())
    return loops.map_runs(body, lambda run: _share(run, names))


def _offset_of(node: Value) -> Value | None:
    """Less its constant. None if a variable decides it, which the assignments may change."""
    if not isinstance(node, Take) or node.is_gather:
        return None
    if any(isinstance(part, Local) for part in walk(node.args[0])):
        return None
    (start,), stride = node.subscripts, size_value(node.stride, DType.INT64)
    further = call(Op.MUL, Position(node.args, node.extent), stride)
    return call(Op.ADD, further, FromIndex(start - start.const, DType.INT64))


def _share(run: list[Assign], names: Iterator[str]) -> Stmt:
    def at_variable(node: Value) -> Value | None:
        if isinstance(node, Take) and (offset := _offset_of(node)) and offset in shared:
            start = constant(node.subscripts[0].const)
            return replace(
                node, subscripts=(start,), args=(shared[offset],), stride=1, is_in_range=True
            )
        return None

    values = (value for statement in run for value in loops.own_values(statement))
    uses = Counter(filter(None, (_offset_of(n) for v in values for n in certain_nodes(v))))
    shared: dict[Value, Local] = {}
    result: list[Stmt] = []
    # The shortest come first, since a position may be read at another.
    for offset in sorted((own for own in uses if uses[own] > 1), key=lambda v: len([*walk(v)])):
        checked = rewrite(offset, at_variable)
        shared[offset] = Local(next(names), DType.INT64)
        result.append(Assign(shared[offset], checked))
    result += [loops.map_own_values(own, lambda v: rewrite(v, at_variable)) for own in run]
    return Declare(tuple(shared.values()), Block(tuple(result))) if shared else Block(tuple(run))
