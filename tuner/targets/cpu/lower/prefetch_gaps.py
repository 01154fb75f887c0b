"""Fetches ahead for a sum that reads a short run of vectors from each row of a growing tensor.

A head of a cache is read so. The processor's own prefetcher follows the gaps too slowly.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace

from tuner.ir import loops
from tuner.ir.index import ZERO
from tuner.ir.loops import For, Prefetch, Stmt, Store, Vectorize
from tuner.ir.value import Load, loads
from tuner.lower.unroll_loops import unrolls_fully
from tuner.targets.cpu.architectures import LINE_BYTES

_MOST_LINES = 8
_LINES_AHEAD = 128


def prefetch_gaps(statement: Stmt, growing: Collection[str]) -> Stmt:
    if not isinstance(statement, For) or statement.mark:
        return loops.map_children(statement, lambda child: prefetch_gaps(child, growing))
    inside = [inner for inner in loops.walk(statement.body) if isinstance(inner, For)]
    if not all(isinstance(own.mark, Vectorize) or unrolls_fully(own) for own in inside):
        return replace(statement, body=prefetch_gaps(statement.body, growing))
    sums = (s for s in loops.walk(statement.body) if isinstance(s, Store) and s.combine)
    read = dict.fromkeys(own for s in sums for own in loads(s.value) if own.tensor in growing)
    fetches = [fetch for load in read for fetch in _fetches(load, statement, inside)]
    return replace(statement, body=loops.block([*fetches, statement.body]))


def _fetches(load: Load, rows: For, inside: list[For]) -> Iterator[Prefetch]:
    [offset], line = load.subscripts, LINE_BYTES // load.dtype.size
    match [loop for loop in inside if loop.var in offset.variables()]:
        case [For(var, run, mark=Vectorize())] if offset.stride(var) == 1:
            stride = offset.stride(rows.var) or 0
            if line <= run <= min(_MOST_LINES * line, stride):
                ahead = offset.substitute({var: ZERO}) + stride * (_LINES_AHEAD * line // run)
                yield from (Prefetch(load.tensor, ahead + at) for at in range(0, run, line))
