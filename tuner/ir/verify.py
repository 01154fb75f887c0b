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
from tuner.ir.value import Call, Op, Read, VectorLoad, lanes_of

_OWN_SCOPES = (Scope.THREAD, Scope.REGISTER, Scope.BLOCK, Scope.HALVED)
"""What one iteration of the parallel loops has to itself."""


def verify(stage: Stage) -> None:
    _check_unbound_variables(stage.body, frozenset())
    _check_undeclared_buffers(stage)
    _check_mismatched_operands(stage.body)
    _check_write_races(stage)


def _check_unbound_variables(statement: Stmt, bound: frozenset[str]) -> None:
    used: list[Index] = [i for value in loops.own_values(statement) for i in values.indices(value)]
    inner = bound
    if isinstance(statement, For):
        if statement.var in bound:
            raise CompilerBugError(f"loop variable {statement.var} is shadowed")
        used += statement.limits
        inner = bound | {statement.var}
    elif isinstance(statement, Let):
        used.append(statement.index)
        inner = bound | {statement.name}
    elif isinstance(statement, Store | Interleave | Prefetch):
        used.append(statement.offset)
    if unbound := {name for index in used for name in index.variables()} - bound:
        raise CompilerBugError(f"unbound loop variables: {sorted(unbound)}")
    for child in loops.children(statement):
        _check_unbound_variables(child, inner)


def _check_undeclared_buffers(stage: Stage) -> None:
    statements = list(loops.walk(stage.body))
    writable = {stage.writes.name} | {s.buffer.name for s in statements if isinstance(s, Allocate)}
    writable |= {buffer.name for buffer in stage.also_writes}
    written = {s.tensor for s in statements if isinstance(s, Store | Interleave | SumTile)}
    read = {n.tensor for n in loops.value_nodes(stage.body) if isinstance(n, Read | VectorLoad)}
    if stray := (written | (read - {buffer.name for buffer in stage.reads})) - writable:
        raise CompilerBugError(f"stage {stage.writes.name} may not use {sorted(stray)}")


def _check_mismatched_operands(statement: Stmt) -> None:
    for node in loops.value_nodes(statement):
        if isinstance(node, Call):
            operands = node.args[1:] if node.op == Op.SELECT else node.args
            if len({(operand.dtype, lanes_of(operand)) for operand in operands}) > 1:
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
