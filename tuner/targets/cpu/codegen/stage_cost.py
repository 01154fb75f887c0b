"""Counts a lowered stage's items and operations, with free sizes at their typical values."""

import math

from tuner.codegen.kernel_source import StageCost
from tuner.ir import loops, value
from tuner.ir.index import ZERO
from tuner.ir.loops import For, If, Parallel, Stage, Stmt
from tuner.ir.sizes import value_of


def parallel_loops(statement: Stmt) -> list[For]:
    """Those that a stage starts with. Their iterations are its items."""
    if isinstance(statement, For) and isinstance(statement.mark, Parallel):
        return [statement, *parallel_loops(statement.body)]
    return []


def is_fine(stage: Stage) -> bool:
    """Whether threads should share it in smaller claims than usual."""
    return isinstance(stage.body, For) and stage.body.mark == Parallel(dynamic=True)


def stage_cost(stage: Stage) -> StageCost:
    items = math.prod(map(_iterations, parallel_loops(stage.body)))
    return StageCost(items, _operations(stage.body))


def _iterations(loop: For) -> int:
    """In the first iteration of the loops around it."""
    starts = (end.substitute(dict.fromkeys(end.variables(), ZERO)) for end in loop.limits)
    return max(min([loop.extent, *(value_of(end.as_size() or 0) for end in starts)]), 1)


def _operations(statement: Stmt) -> int:
    inner = [_operations(child) for child in loops.children(statement)]
    if isinstance(statement, For):
        return _iterations(statement) * inner[0]
    if isinstance(statement, If):
        # What data must ask for, such as the repair of a Winograd tile, is rare.
        reads = (isinstance(node, value.Load) for node in value.walk(statement.condition))
        return 1 + (min(inner) if any(reads) else max(inner))
    values = loops.own_values(statement)
    calls = sum(isinstance(node, value.Call) for own in values for node in value.walk(own))
    return sum(inner) + max(calls, len(values))
