"""Makes all of a row's picks at once, outside the loops that only step through their ranks.

Afterwards a store of a `Pick` fills its whole buffer, with the help of buffers beside it: one
for the contenders, and one for each trait of the picks.
"""

from dataclasses import replace

from tuner.base.dtypes import DType
from tuner.ir import loops
from tuner.ir.index import ZERO
from tuner.ir.loops import Allocate, Buffer, For, Parallel, Scope, Stmt, Store, Vectorize
from tuner.ir.size_bounds import least
from tuner.ir.sizes import Size, ceil_div, value_of
from tuner.ir.value import FromIndex, Load, Pick, Value, cast, rewrite, variables, walk
from tuner.lower.picks import contenders, split_conflict, traits_of

LARGEST_BLOCK = 32
"""A block's contenders are the bits of one word."""
COMPARED_AT_ONCE = 32
"""So many picks are tested for a conflict before the outcome is looked at."""
_FEWEST_LISTED = 128
_FEWEST_FOR_A_HEAP = 4
"""Candidates for each contender. With fewer, most would enter the heap."""
_LIST_FACTOR = 3


def hoist_picks(statement: Stmt) -> Stmt:
    """Vectors along the ranks say how many candidates are screened at a time."""
    inner, walked, block = statement, set(), LARGEST_BLOCK
    while isinstance(inner, For) and not isinstance(inner.mark, Parallel):
        walked.add(inner.var)
        if isinstance(inner.mark, Vectorize):
            block = min(inner.mark.lanes * inner.mark.count, LARGEST_BLOCK)
        inner = inner.body
    nodes = walk(inner.value) if isinstance(inner, Store) else ()
    pick = next((node for node in nodes if isinstance(node, Pick)), None)
    if pick is None or any(walked & variables(arg) for arg in pick.args[1:]):
        return loops.map_children(statement, hoist_picks)
    assert isinstance(inner, Store)
    rank, key, *_ = pick.args
    assert isinstance(rank, FromIndex)
    picks = Buffer(f"{inner.tensor}_Picks", DType.INT32, pick.count, Scope.THREAD)
    made = cast(Load(picks.name, (rank.index,), picks.dtype), pick.dtype)
    args = (FromIndex(ZERO, rank.dtype), *pick.args[1:])
    whole = split_conflict(replace(pick, args=args, dtype=picks.dtype, block=block))
    result = loops.block([Store(picks.name, ZERO, whole), _with(statement, pick, made)])
    for number, trait in enumerate(traits_of(whole)):
        length = ceil_div(pick.count, COMPARED_AT_ONCE) * COMPARED_AT_ONCE
        kept = Buffer(kept_name(picks.name, number), trait.dtype, length, Scope.THREAD)
        result = Allocate(kept, result)
    words = (2 * list_length(whole) or contenders(whole)) * (key.dtype.size // 4)
    heap = Buffer(heap_name(picks.name), DType.INT64, words, Scope.THREAD)
    return Allocate(picks, Allocate(heap, result))


def list_length(pick: Pick) -> Size:
    """How many contenders a list has room for, with its padding. Zero where a heap is faster."""
    wanted, extent = value_of(size := contenders(pick)), value_of(pick.extent)
    if wanted < _FEWEST_LISTED and wanted * _FEWEST_FOR_A_HEAP <= extent:
        return 0
    return (ceil_div(least(_LIST_FACTOR * size, pick.extent), LARGEST_BLOCK) + 1) * LARGEST_BLOCK


def kept_name(picks: str, trait: int) -> str:
    return f"{picks}_Trait{trait}"


def heap_name(picks: str) -> str:
    """Of the contenders, each twice a key's size."""
    return f"{picks}_Heap"


def _with(statement: Stmt, old: Value, new: Value) -> Stmt:
    statement = loops.map_own_values(statement, lambda value: rewrite(value, {old: new}.get))
    return loops.map_children(statement, lambda child: _with(child, old, new))
