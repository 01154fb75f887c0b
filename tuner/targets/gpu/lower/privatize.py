"""Keeps a block's buffer in its threads' variables, where no two use the same element."""

from collections.abc import Iterator

import numpy as np

from tuner.ir import loops
from tuner.ir.index import Index
from tuner.ir.loops import Allocate, Assign, Declare, If, Scope, Stmt, Store
from tuner.ir.value import Load, Local, Read, Take, Value, implied, reads, rewrite
from tuner.targets.gpu.lower.block import Block

_Use = tuple[Index | None, tuple[Index, ...]]
"""An offset, unless it is data, and what is non-negative where it is used."""


def privatize(statement: Stmt, block: Block) -> Stmt:
    statement = loops.map_children(statement, lambda child: privatize(child, block))
    if not isinstance(statement, Allocate) or statement.buffer.scope != Scope.BLOCK:
        return statement
    buffer = statement.buffer
    if not (offsets := _own_offsets(list(_uses(statement.body, buffer.name, ())), block)):
        return statement
    distinct = dict.fromkeys(offsets.values())
    names = {at: Local(f"{buffer.name}_R{n}", buffer.dtype) for n, at in enumerate(distinct)}
    held = {at: names[same] for at, same in offsets.items()}

    def variable_for(node: Value) -> Value | None:
        is_ours = isinstance(node, Load) and node.tensor == buffer.name
        return held[node.subscripts[0]] if isinstance(node, Load) and is_ours else None

    def promote(inner: Stmt) -> Stmt:
        inner = loops.map_own_values(inner, lambda value: rewrite(value, variable_for))
        if isinstance(inner, Store) and inner.tensor == buffer.name:
            return Assign(held[inner.offset], inner.value)
        return loops.map_children(inner, promote)

    return Declare(tuple(names.values()), promote(statement.body))


def _own_offsets(uses: list[_Use], block: Block) -> dict[Index, Index] | None:
    """For each offset, the first that means the same, if one thread reaches each element by one.

    Under a guard, an offset may have lost a coordinate that the guard fixes.
    """
    users: dict[Index, np.typing.NDArray[np.bool_]] = {}
    for offset, conditions in dict.fromkeys(uses):
        if offset is None or not block.decides(offset):
            return None
        is_user = np.ones(block.threads, bool)
        for condition in filter(block.decides, conditions):
            is_user &= block.values(condition) >= 0
        users[offset] = users.get(offset, False) | is_user
    owners: dict[int, tuple[int, Index]] = {}
    firsts = {}
    for offset, mask in users.items():
        threads, elements = np.flatnonzero(mask).tolist(), block.values(offset)[mask].tolist()
        first = firsts[offset] = next((owners[n][1] for n in elements if n in owners), offset)
        if first != offset and block.values(first)[mask].tolist() != elements:
            return None
        for thread, element in zip(threads, elements, strict=True):
            if owners.setdefault(element, (thread, first)) != (thread, first):
                return None
    return firsts


def _uses(statement: Stmt, tensor: str, known: tuple[Index, ...]) -> Iterator[_Use]:
    found: list[Read] = [read for value in loops.own_values(statement) for read in reads(value)]
    for read in found:
        if read.tensor == tensor:
            yield None if isinstance(read, Take) else read.subscripts[0], known
    if isinstance(statement, Store) and statement.tensor == tensor:
        yield statement.offset, known
    if isinstance(statement, If):
        yield from _uses(statement.then, tensor, (*known, *implied(statement.condition)))
        yield from _uses(statement.otherwise, tensor, known)
    else:
        for child in loops.children(statement):
            yield from _uses(child, tensor, known)
