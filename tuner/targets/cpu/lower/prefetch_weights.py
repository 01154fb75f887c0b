"""While tiles reuse one panel of packed weights, fetches the next into the cache.

In a model, weights come from memory. The first tile on a panel would wait for all of it while the
others leave the memory idle, so the fetching is spread evenly over all of them.
"""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import replace

from tuner.ir import loops
from tuner.ir.index import ZERO, Index, flatten, variable
from tuner.ir.loops import For, If, Prefetch, Stmt, Store, Vectorize
from tuner.ir.size_bounds import is_endless, least
from tuner.ir.sizes import Size, Symbolic, ceil_div, product
from tuner.ir.value import Holds, Load, Value, loads
from tuner.lower.unroll_loops import unrolls_fully
from tuner.targets.cpu.architectures import LINE_BYTES

_MOST_TURNS = 16
"""Over so many tiles a panel is fetched, where their number has no bound."""
_AHEAD_BYTES = 4096
"""A single row reads each weight once, so it fetches within its own stream."""
_MOST_LINES = 2
"""A step. More would stall the arithmetic, as waiting for the weights does."""


def prefetch_weights(body: Stmt, weights: Collection[str]) -> Stmt:
    def visit(statement: Stmt, around: tuple[For, ...]) -> Stmt:
        if not isinstance(statement, For):
            return loops.map_children(statement, lambda child: visit(child, around))
        inside = [inner for inner in loops.walk(statement.body) if isinstance(inner, For)]
        if _is_written_out(statement):
            return statement
        if not all(map(_is_written_out, inside)):
            return replace(statement, body=visit(statement.body, (*around, statement)))
        sums = (s for s in loops.walk(statement.body) if isinstance(s, Store) and s.combine)
        read = dict.fromkeys(r for s in sums for r in loads(s.value) if r.tensor in weights)
        fetches: list[Stmt] = [
            fetch for load in read for fetch in _fetches(load, (*around, statement))
        ]
        if (single := _has_one_row(inside, around)) is not None:
            paces = [load.subscripts[0].stride(statement.var) for load in read]
            ahead = loops.block(
                fetch
                for load, pace in zip(read, paces, strict=True)
                for fetch in _further_on(load, statement, inside, paces.count(pace))
            )
            fetches = [If(single, ahead, loops.block(fetches))]
        return replace(statement, body=loops.block([*fetches, statement.body]))

    return visit(body, ())


def _is_written_out(loop: For) -> bool:
    return isinstance(loop.mark, Vectorize) or unrolls_fully(loop)


def _has_one_row(inside: Sequence[For], around: Sequence[For]) -> Value | None:
    """For a tile whose number of rows is free. Each number gets its own code, with no test."""
    rows = (loop for loop in inside if unrolls_fully(loop))
    left = next((end for loop in rows for end in loop.limits if end.has_sizes), None)
    return None if left is None else Holds(left * -1 + 1)


def _further_on(load: Load, loop: For, inside: Sequence[For], streams: int) -> list[Prefetch]:
    """As many lines as a step reads. Streams of one pace share the distance."""
    [offset], line = load.subscripts, LINE_BYTES // load.dtype.size
    start = offset.substitute({inner.var: ZERO for inner in inside})
    start += _AHEAD_BYTES // streams // LINE_BYTES * line
    return [
        Prefetch(load.tensor, start + at) for at in range(0, offset.stride(loop.var) or 0, line)
    ]


def _fetches(load: Load, around: Sequence[For]) -> list[Prefetch]:
    """From the inside out, the loops must walk a panel, then repeat it, then go on to the next."""
    [offset] = load.subscripts
    runs = itertools.groupby(reversed(around), lambda loop: offset.stride(loop.var) != 0)
    match [(moves, list(run)[::-1]) for moves, run in runs]:
        case [(True, walking), (False, repeating), (True, [*_, advancing]), *_]:
            pass
        case _:
            return []
    strides = [offset.stride(loop.var) for loop in (*walking, advancing)]
    steps = [*repeating, *walking]
    counts = [*map(_turns, repeating), *(loop.extent for loop in walking)]
    size = max((stride or 0) * loop.extent for stride, loop in zip(strides, walking, strict=False))
    if None in strides or size <= 0 or any(is_endless(loop.extent) for loop in walking):
        return []
    line, count = LINE_BYTES // load.dtype.size, product(counts)
    # The number of instructions must be fixed, even where the pace is not.
    pace = least(ceil_div(size, count), (_MOST_LINES if isinstance(count, int) else 1) * line)
    outer = {loop.var for loop in around} - {loop.var for loop in steps}
    start: Index = offset.substitute(dict.fromkeys(offset.variables() - outer, ZERO))
    turns = (
        variable(loop.var) % _MOST_TURNS if is_endless(loop.extent) else variable(loop.var)
        for loop in steps
    )
    step = flatten(turns, counts)
    ahead = start + (strides[-1] or 0) + step * pace
    reach = pace if isinstance(pace, int) else line
    return [Prefetch(load.tensor, ahead + at) for at in range(0, reach, line)]


def _turns(loop: For) -> Size:
    """How often it runs in the first block, which for a small free size is the only one."""
    turns: Size = _MOST_TURNS if is_endless(loop.extent) else loop.extent
    for limit in loop.limits:
        first = limit.substitute(dict.fromkeys(limit.variables(), ZERO)).as_size()
        turns = least(turns, first) if isinstance(first, Symbolic) else turns
    return turns
