"""Before a tile's sums begin, fetches the lines that will be needed to finish and store them."""

import math
from collections.abc import Collection

from tuner.base.cpus import LINE_BYTES
from tuner.ir import loops
from tuner.ir.index import ceil_div, variable
from tuner.ir.loops import NOTHING, Allocate, Block, For, Prefetch, Scope, Stmt, Store, Vectorize
from tuner.ir.value import loads

_FEWEST_TERMS = 32
"""A shorter sum hides too little of the wait to repay the instructions."""


def prefetch_results(statement: Stmt, large: Collection[str]) -> Stmt:
    """`large` names the tensors that are unlikely to be in the cache."""
    match statement:
        case Allocate(buffer, Block((*summing, For() as storing))) if (
            buffer.scope == Scope.REGISTER
        ):
            if max(map(_terms, summing), default=0) >= _FEWEST_TERMS:
                return Allocate(buffer, loops.block([_fetching(storing, large), *summing, storing]))
    return loops.map_children(statement, lambda child: prefetch_results(child, large))


def _terms(statement: Stmt) -> int:
    """How many steps a loop nest takes along axes that its sums do not move with."""
    inner = list(loops.walk(statement))
    moving = {v for s in inner if isinstance(s, Store) for v in s.offset.variables()}
    return math.prod(s.extent for s in inner if isinstance(s, For) and s.var not in moving)


def _fetching(loop: For, large: Collection[str]) -> Stmt:
    match loop:
        case For(var, extent, _, Store(tensor, offset, value), Vectorize()):
            line = LINE_BYTES // value.dtype.size
            places = [
                (tensor, offset),
                *((load.tensor, load.subscripts[0]) for load in loads(value)),
            ]
            fetches = (
                Prefetch(name, at.substitute({var: variable(var) * line}))
                for name, at in dict.fromkeys(places)
                if name in large and at.stride(var) == 1
            )
            return For(var, ceil_div(extent, line), (), loops.block(fetches))
        case For(var, extent, _, For() as inner):
            return For(var, extent, (), _fetching(inner, large))
    return NOTHING
