"""Names each vector that a run of assignments loads more than once.

The C compiler would find these too, but it takes several times as long over an unrolled tile.
"""

import itertools
from collections import Counter
from collections.abc import Iterator

from tuner.ir import loops
from tuner.ir.loops import Assign, Block, Declare, Stmt
from tuner.ir.value import (
    Broadcast,
    Call,
    Load,
    Local,
    Op,
    Value,
    VectorLoad,
    certain_nodes,
    lanes_of,
    rewrite,
)


def share_loads(body: Stmt) -> Stmt:
    names = (f"V{number}" for number in itertools.count())
    # Assignments leave memory alone, so within a run of them a load cannot change.
    return loops.map_runs(body, lambda run: _share(run, names))


def _is_vector_read(node: Value) -> bool:
    match node:
        case VectorLoad() | Broadcast((Load() | Call(Op.WORD, (Load(), Load(), Load(), Load())),)):
            return True
    return False


def _share(run: list[Assign], names: Iterator[str]) -> Stmt:
    def vector_reads(statement: Stmt) -> list[Value]:
        nodes = (node for value in loops.own_values(statement) for node in certain_nodes(value))
        return list(filter(_is_vector_read, nodes))

    def shared_variable(node: Value) -> Value | None:
        return shared.get(node) if _is_vector_read(node) else None

    reads = list(map(vector_reads, run))
    uses = Counter(itertools.chain.from_iterable(reads))
    shared: dict[Value, Local] = {}
    result: list[Stmt] = []
    for statement, own in zip(run, reads, strict=True):
        for read in own:
            if uses[read] > 1 and read not in shared:
                shared[read] = Local(next(names), read.dtype, lanes_of(read))
                result.append(Assign(shared[read], read))
        result.append(loops.map_own_values(statement, lambda v: rewrite(v, shared_variable)))
    return Declare(tuple(shared.values()), Block(tuple(result))) if shared else Block(tuple(run))
