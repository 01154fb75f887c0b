"""Orders a tile's unrolled terms so that few loaded vectors are alive at once.

In a sliding window each input vector serves several sums. Taken weight by weight, every one of
them stays alive and spills. Taken input by input, only the window's weights do.
"""

from collections.abc import Iterator

from tuner.ir import loops
from tuner.ir.loops import Assign, Stmt
from tuner.ir.value import Call, Load, Local, VectorLoad, walk

_Read = Load | VectorLoad


def order_terms(statement: Stmt) -> Stmt:
    return loops.map_runs(statement, lambda run: loops.block(_best_order(run)), _is_term)


def _is_term(statement: Stmt) -> bool:
    """An update of an accumulator that reads no other variable."""
    match statement:
        case Assign(target, Call(_, (so_far, term))) if so_far == target:
            return not any(isinstance(node, Local) for node in walk(term))
    return False


def _best_order(terms: list[Assign]) -> list[Assign]:
    if len({term.target for term in terms}) == len(terms):
        return terms
    reads = [[node for node in walk(term.value) if isinstance(node, _Read)] for term in terms]
    orders = (order for order in _orders(reads) if _keeps_each_sum(terms, order))
    best = min(orders, key=lambda order: _most_alive([reads[at] for at in order]))
    return [terms[at] for at in best]


def _orders(reads: list[list[_Read]]) -> Iterator[list[int]]:
    """The present order, then the orders of each operand's memory."""
    positions = range(len(reads))
    yield list(positions)
    for operand in zip(*reads, strict=False):
        offsets = [(r.offset if isinstance(r, VectorLoad) else r.subscripts[0]) for r in operand]
        yield sorted(positions, key=[offset.const for offset in offsets].__getitem__)


def _keeps_each_sum(terms: list[Assign], order: list[int]) -> bool:
    """Whether every accumulator still meets its terms in turn, so that no result changes."""
    latest: dict[Local, int] = {}
    for at in order:
        if latest.get(terms[at].target, -1) > at:
            return False
        latest[terms[at].target] = at
    return True


def _most_alive(reads: list[list[_Read]]) -> int:
    last_uses = {read: at for at, own in enumerate(reads) for read in own}
    alive: set[_Read] = set()
    most = 0
    for at, own in enumerate(reads):
        alive.update(own)
        most = max(most, len(alive))
        alive.difference_update(read for read in own if last_uses[read] == at)
    return most
