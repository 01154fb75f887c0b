"""Makes all of a row's picks at once, outside the loops that only step through their ranks.

Afterwards a store of a `Pick` fills its whole buffer, with the help of two others beside it.
"""

from dataclasses import replace

from tuner.base.dtypes import DType
from tuner.ir import loops
from tuner.ir.index import ZERO
from tuner.ir.loops import Allocate, Buffer, For, Parallel, Scope, Stmt, Store, Vectorize
from tuner.ir.value import FALSE, FromIndex, Load, Pick, Value, cast, rewrite, variables, walk

_DEFAULT_BLOCK = 32
_FEWEST_CONTENDERS = 128
"""Where picks exclude others, a pass over the candidates keeps more than are wanted."""


def hoist_picks(statement: Stmt) -> Stmt:
    """Vectors along the ranks say how many candidates are screened at a time."""
    inner, walked, block = statement, set(), _DEFAULT_BLOCK
    while isinstance(inner, For) and not isinstance(inner.mark, Parallel):
        walked.add(inner.var)
        if isinstance(inner.mark, Vectorize):
            block = inner.mark.lanes * inner.mark.count
        inner = inner.body
    nodes = walk(inner.value) if isinstance(inner, Store) else ()
    pick = next((node for node in nodes if isinstance(node, Pick)), None)
    if pick is None or any(walked & variables(arg) for arg in pick.args[1:]):
        return loops.map_children(statement, hoist_picks)
    assert isinstance(inner, Store)
    rank, key, _, conflict = pick.args
    assert isinstance(rank, FromIndex)
    picks = Buffer(f"{inner.tensor}_Picks", DType.INT32, pick.count, Scope.THREAD)
    made = cast(Load(picks.name, (rank.index,), picks.dtype), pick.dtype)
    contenders = pick.count if conflict == FALSE else max(2 * pick.count, _FEWEST_CONTENDERS)
    size = min(contenders, pick.extent)
    args = (FromIndex(ZERO, rank.dtype), *pick.args[1:])
    whole = replace(pick, args=args, dtype=picks.dtype, block=block)
    result = loops.block(
        [Store(picks.name, ZERO, whole, active=size), _with(statement, pick, made)]
    )
    for name, dtype in zip(heap_names(picks.name), (key.dtype, DType.INT32), strict=True):
        result = Allocate(Buffer(name, dtype, size, Scope.THREAD), result)
    return Allocate(picks, result)


def heap_names(picks: str) -> tuple[str, str]:
    """The keys and the positions of the contenders. The store's `active` is their length."""
    return f"{picks}_Keys", f"{picks}_At"


def _with(statement: Stmt, old: Value, new: Value) -> Stmt:
    statement = loops.map_own_values(statement, lambda value: rewrite(value, {old: new}.get))
    return loops.map_children(statement, lambda child: _with(child, old, new))
