"""Checks that stand between lowering passes, each named for the fault it catches."""

from tuner.base.errors import CompilerBugError
from tuner.ir import loops
from tuner.ir import value as values
from tuner.ir.index import Index
from tuner.ir.loops import (
    Allocate,
    For,
    Interleave,
    Let,
    Parallel,
    Prefetch,
    Scope,
    Stage,
    Stmt,
    Store,
    SumTile,
)
from tuner.ir.value import Call, Load, Op, Take, VectorLoad, lanes_of

_READS = (Load, Take, VectorLoad)
_OWN_SCOPES = (Scope.THREAD, Scope.REGISTER, Scope.BLOCK, Scope.HALVED)
"""What one iteration of the parallel loops has to itself."""


def verify(stage: Stage) -> None:
    writable = frozenset(buffer.name for buffer in (stage.writes, *stage.also_writes))
    _check(stage, stage.body, frozenset(), writable)
    _check_write_races(stage)


def _check(stage: Stage, statement: Stmt, bound: frozenset[str], writable: frozenset[str]) -> None:
    """For unbound variables, undeclared buffers and mismatched operands."""
    used: list[Index] = []
    stray: set[str] = set()
    for value in loops.own_values(statement):
        for node in values.walk(value):
            if isinstance(node, Call):
                _check_mismatched_operands(node)
            else:
                used += values.own_indices(node)
                if isinstance(node, _READS):
                    stray.add(node.tensor)
    stray.difference_update(buffer.name for buffer in stage.reads)
    inner = bound
    if isinstance(statement, For):
        if statement.var in bound:
            raise CompilerBugError(f"loop variable {statement.var} is shadowed")
        used += statement.limits
        inner = bound | {statement.var}
    elif isinstance(statement, Allocate):
        writable |= {statement.buffer.name}
    elif isinstance(statement, Let):
        used.append(statement.index)
        inner = bound | {statement.name}
    if isinstance(statement, (Store, Interleave, Prefetch)):
        used.append(statement.offset)
    if isinstance(statement, (Store, Interleave, SumTile)):
        stray.add(statement.tensor)
    if unbound := {name for index in used for name in index.variables()} - bound:
        raise CompilerBugError(f"unbound loop variables: {sorted(unbound)}")
    if stray := stray - writable:
        raise CompilerBugError(f"stage {stage.writes.name} may not use {sorted(stray)}")
    for child in loops.children(statement):
        _check(stage, child, inner, writable)


def _check_mismatched_operands(node: Call) -> None:
    first, *others = node.args[1:] if node.op == Op.SELECT else node.args
    for other in others:
        if other.dtype != first.dtype or lanes_of(other) != lanes_of(first):
            raise CompilerBugError(f"the operands of {node.op} differ in type")


def _check_write_races(stage: Stage) -> None:
    """Parallel loops are outermost, and nothing that threads share is allocated inside them."""
    body = stage.body
    while isinstance(body, For) and isinstance(body.mark, Parallel):
        if any(limit.variables() for limit in body.limits):
            break
        body = body.body
    for inner in loops.walk(body):
        if isinstance(inner, For) and isinstance(inner.mark, Parallel):
            raise CompilerBugError(f"parallel loop {inner.var} is not an outermost, fixed one")
        if isinstance(inner, Allocate) and inner.buffer.scope not in _OWN_SCOPES:
            raise CompilerBugError(f"threads would race on {inner.buffer.name}")
