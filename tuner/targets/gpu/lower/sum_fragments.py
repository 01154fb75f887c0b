"""Gives an intrinsic each loop over words in which a warp's lanes sum a grid of products.

A lane's rows must follow from its place among 8, and its columns from its place among 4. Which rows
and columns those are does not matter, nor does the order of the words. Each lane then reads only
its share of what the warp did. Any other loop stays as it is, and gives the same sums.
"""

import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from tuner.ir import loops
from tuner.ir.index import Index, variable
from tuner.ir.loops import (
    Allocate,
    Assign,
    Block,
    Declare,
    EachThread,
    For,
    If,
    Scope,
    Stmt,
    SumFragments,
    Unroll,
)
from tuner.ir.value import DOTS, Call, Load, Local, Op, Read, substitute, variables, walk
from tuner.targets.gpu.intrinsics import COLUMN_LANES, ROW_LANES, WORDS, WarpIntrinsic
from tuner.targets.gpu.lower.block import Block as ThreadBlock

_WARP = ROW_LANES * COLUMN_LANES
_Pair = tuple[Load, Load]


class _Grid(NamedTuple):
    """A lane's sums, by the reads of their row and their column."""

    intrinsic: WarpIntrinsic
    sums: dict[_Pair, Local]
    rows: list[_Pair]
    columns: list[_Pair]


def sum_fragments(body: Stmt, block: ThreadBlock, intrinsics: Sequence[WarpIntrinsic]) -> Stmt:
    def visit(statement: Stmt) -> Stmt:
        if _may_part_lanes(statement, block):
            return statement
        if isinstance(statement, For) and (grid := _grid(statement, block, intrinsics, private)):
            return _by_intrinsic(statement, grid, block)
        return loops.map_children(statement, visit)

    buffers = (inner.buffer for inner in loops.walk(body) if isinstance(inner, Allocate))
    private = {buffer.name for buffer in buffers if buffer.scope == Scope.REGISTER}
    return visit(body) if intrinsics and block.threads % _WARP == 0 else body


def _may_part_lanes(statement: Stmt, block: ThreadBlock) -> bool:
    """All of a warp must reach the instruction together."""
    match statement:
        case For(limits=limits):
            return any(block.varying(limit.variables(), _WARP) for limit in limits)
        case If(condition):
            is_data = any(isinstance(node, Read | Local) for node in walk(condition))
            return is_data or bool(block.varying(variables(condition), _WARP))
    return isinstance(statement, EachThread)


def _grid(
    loop: For, block: ThreadBlock, intrinsics: Sequence[WarpIntrinsic], private: Collection[str]
) -> _Grid | None:
    terms: list[tuple[Op, _Pair, Local]] = []
    for inner in loops.walk(loop.body):
        match inner:
            case Assign(total, Call(Op.ADD, (old, Call(op, (Load() as a, Load() as b))))) if (
                old == total and op in DOTS and a.tensor not in private and b.tensor not in private
            ):
                terms.append((op, (a, b), total))
            case Block() | EachThread():
                pass
            case _:
                return None
    if loop.limits or loop.extent % WORDS or len({op for op, _, _ in terms}) != 1:
        return None

    def follow(loads: Iterable[Load], lane: Index) -> bool:
        return all(block.varying(variables(own), _WARP) <= lane.variables() for own in loads)

    op, (group, member) = terms[0][0], _lane(block)
    for side, own in itertools.product((0, 1), intrinsics):
        sums = {(pair[side], pair[1 - side]): total for _, pair, total in terms}
        rows, columns = (list(dict.fromkeys(reads)) for reads in zip(*sums, strict=True))
        row_pairs, column_pairs = _pairs(rows), _pairs(columns)
        if (
            (own.computes, own.rows) == (op, DOTS[op][side])
            and len(terms) == len(set(sums.values())) == 4 * len(row_pairs) * len(column_pairs)
            and len(terms) == len(rows) * len(columns)
            and follow(rows, group)
            and follow(columns, member)
            and all(a.tensor == b.tensor and _apart(a, b).is_const for a, b in column_pairs)
        ):
            return _Grid(own, sums, row_pairs, column_pairs)
    return None


def _lane(block: ThreadBlock) -> tuple[Index, Index]:
    return block.coordinate(COLUMN_LANES, ROW_LANES), block.coordinate(1, COLUMN_LANES)


def _apart(first: Load, second: Load) -> Index:
    return second.subscripts[0] - first.subscripts[0]


def _pairs(reads: list[Load]) -> list[_Pair]:
    """In a run of four, every other one: a lane's reads of its columns are then neighbours."""
    apart = 1 if len(reads) % 4 else 2
    firsts = (at for at in range(len(reads) - apart) if at // apart % 2 == 0)
    return [(reads[at], reads[at + apart]) for at in firsts]


def _by_intrinsic(loop: For, grid: _Grid, block: ThreadBlock) -> Stmt:
    _, member = _lane(block)
    held: dict[Load, Local] = {}

    def words(*reads: Load) -> Iterator[Local]:
        # With neighbouring words, the padded rows that a warp reads start in different banks.
        for word, read in itertools.product((0, 1), reads):
            load = substitute(read, {loop.var: variable(loop.var) * WORDS + member * 2 + word})
            assert isinstance(load, Load)
            yield held.setdefault(load, Local(f"{load.tensor}_W{len(held)}", load.dtype))

    def given_column(first: Load, second: Load) -> Load:
        """Lane `4*g + t` gives the first or the second of those that lane `g // 2` sums."""
        owner = block.coordinate(2 * COLUMN_LANES, COLUMN_LANES)
        offset = first.subscripts[0].substitute(dict.fromkeys(member.variables(), owner))
        further = block.coordinate(COLUMN_LANES, 2) * _apart(first, second).const
        return replace(first, subscripts=(offset + further,))

    steps = [
        SumFragments(
            grid.intrinsic.name,
            tuple(grid.sums[pair] for pair in itertools.product(rows, columns)),
            (*words(*rows), *words(given_column(*columns))),
        )
        for rows, columns in itertools.product(grid.rows, grid.columns)
    ]
    fetches = (Assign(local, load) for load, local in held.items())
    body = EachThread(Declare(tuple(held.values()), loops.block([*fetches, *steps])))
    return For(loop.var, count := loop.extent // WORDS, (), body, Unroll(count))
