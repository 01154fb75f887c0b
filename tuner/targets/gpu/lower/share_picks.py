"""Gives each row of picks to one block, whose threads make them together.

Afterwards one store of a `Pick` fills a whole row. Its contenders are listed in the block's
memory, or in the kernel's scratch memory if they do not fit there.
"""

from dataclasses import replace

from tuner.base.dtypes import DType
from tuner.base.errors import ScheduleError
from tuner.ir.bounds import Facts
from tuner.ir.index import ZERO
from tuner.ir.loops import Allocate, Buffer, For, Scope, Stage, Stmt, Store, Threads
from tuner.ir.simplify import simplify
from tuner.ir.size_bounds import least
from tuner.ir.sizes import Size, product
from tuner.ir.value import FromIndex, Pick
from tuner.lower.picks import contenders, split_conflict
from tuner.targets.gpu.lower.block import iterations

USUAL_THREADS = 64
KEYS, PLACES, ALIVE = "tt_keys", "tt_places", "tt_alive"
"""The last has a flag for each thread, and then the list's length."""
_LOOKS = 2
"""At candidates, by each thread between two barriers."""


def share_picks(stage: Stage, block_bytes: int) -> tuple[Stage, dict[str, Size], int]:
    """The stage with one block's code, the variables that tell blocks apart, and their threads."""
    nest, store = list[For](), simplify(stage.body, Facts())
    while isinstance(store, For):
        nest, store = [*nest, store], store.body
    match store:
        case Store(value=Pick(args=(FromIndex(rank), *_)) as pick) if (
            rank.as_variable() or not rank.terms
        ):
            pass
        case _:
            raise ScheduleError(f"on a GPU, the picks of {stage.writes.name} must keep their loops")
    assert isinstance(store, Store)
    own = rank.as_variable() or ""
    grid = {loop.var: iterations(loop) for loop in nest if loop.var != own}
    marks = (loop.mark for loop in nest if loop.var == own)
    threads = next((mark.count for mark in marks if isinstance(mark, Threads)), USUAL_THREADS)
    whole = split_conflict(
        replace(pick, args=(FromIndex(ZERO, DType.INT32), *pick.args[1:]), block=_LOOKS * threads)
    )
    first, pitch = store.offset.substitute({own: ZERO}), store.offset.pitch(own) or 1
    body: Stmt = Store(store.tensor, first, whole, stride=pitch)
    length, key = list_length(whole), pick.args[1].dtype
    lists = Buffer(KEYS, key, length, Scope.BLOCK), Buffer(PLACES, DType.INT32, length, Scope.BLOCK)
    flags = Buffer(ALIVE, DType.INT32, threads + 1, Scope.BLOCK)
    needed = sum(buffer.bytes + 16 for buffer in (*lists, flags))
    fits = isinstance(needed, int) and needed <= block_bytes
    for buffer in (flags, *lists * fits):
        body = Allocate(buffer, body)
    size = length * product(grid.values())
    scratch = tuple(replace(buffer, size=size, scope=Scope.SHARED) for buffer in lists)
    return replace(stage, body=body, also_writes=() if fits else scratch), grid, threads


def list_length(pick: Pick) -> Size:
    """It is sorted and cut once the next candidates might not fit."""
    return least(2 * contenders(pick), pick.extent) + pick.block
