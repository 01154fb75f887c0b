"""Gives an intrinsic each nest that sums a tile of its shape, from operands in its layouts.

The intrinsic always sums a whole tile. Where the nest ends sooner, the rest of each operand's panel
is still inside its buffer, and goes only into sums that nothing reads.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from tuner.ir import loops
from tuner.ir.index import ZERO, constant, variable
from tuner.ir.loops import Allocate, Block, Buffer, For, If, Scope, Stmt, Store, SumTile
from tuner.ir.sizes import Size
from tuner.ir.value import DOTS, Call, Const, Holds, Load, Op, all_of, substitute
from tuner.targets.cpu.intrinsics import Intrinsic


def sum_tiles(body: Stmt, reads: Iterable[Buffer], intrinsics: Sequence[Intrinsic]) -> Stmt:
    def visit(statement: Stmt) -> Stmt:
        match statement:
            case Allocate(buffer, Block((start, sums, *rest))) if _clears(start, buffer):
                for own in intrinsics:
                    if own.tile and (whole := _by_intrinsic(sums, buffer, own, sizes)):
                        size = own.tile.rows * own.tile.columns
                        grown = replace(buffer, size=size, scope=Scope.THREAD)
                        return Allocate(grown, loops.block([whole, *rest]))
        return loops.map_children(statement, visit)

    own = (inner.buffer for inner in loops.walk(body) if isinstance(inner, Allocate))
    sizes = {buffer.name: buffer.size for buffer in (*reads, *own)}
    return visit(body)


def _unwrapped(statement: Stmt) -> tuple[list[For], Stmt]:
    nest = []
    while isinstance(statement, For):
        nest.append(statement)
        statement = statement.body
    return nest, statement


def _clears(statement: Stmt, buffer: Buffer) -> bool:
    match _unwrapped(statement)[1]:
        case Store(buffer.name, _, Const(0), None):
            return True
    return False


def _by_intrinsic(
    statement: Stmt, sums: Buffer, own: Intrinsic, sizes: Mapping[str, Size]
) -> Stmt | None:
    match *_unwrapped(statement), own.tile:
        case (
            [*outer, word, row, column],
            Store(sums.name, at, Call(own.computes, (Load() as a, Load() as b)), Op.ADD),
            tile,
        ) if tile and len(outer) <= 1:
            pass
        case _:
            return None
    assert tile
    step = outer[0] if outer else For("", 1, (), statement)
    inner = {loop.var for loop in (step, word, row, column)}
    limits = [*row.limits, *column.limits]
    if (
        (word.extent, word.limits, step.limits) != (tile.words, (), ())
        or not isinstance(sums.size, int)
        or sums.size > tile.rows * tile.columns
        or column.extent != tile.columns
        or at != variable(row.var) * tile.columns + variable(column.var)
        or any(limit.variables() & inner for limit in limits)
    ):
        return None

    def walks_panel(load: Load, along: For, length: int, is_by_word: bool) -> bool:
        [offset], block = load.subscripts, length * tile.words
        across, within = (1, length) if is_by_word else (tile.words, 1)
        moving = variable(along.var) * across + variable(word.var) * within
        start = offset - moving - (variable(step.var) * block if outer else ZERO)
        is_whole = start.split(block)[1] == constant(sizes[load.tensor]).split(block)[1] == ZERO
        return is_whole and not start.variables() & inner

    if len(set(DOTS[Op(own.computes)])) == 1 and row.var in b.subscripts[0].variables():
        a, b = b, a
    if not walks_panel(a, row, tile.rows, False):
        return None
    if not walks_panel(b, column, tile.columns, tile.is_by_word):
        return None
    starts = tuple(substitute(load, dict.fromkeys(inner, ZERO)) for load in (a, b))
    whole = SumTile(own.name, sums.name, sums.dtype, starts, step.extent)
    return If(all_of([Holds(limit - 1) for limit in limits]), whole)
