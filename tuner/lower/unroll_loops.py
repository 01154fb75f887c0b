"""Writes out short marked loops. Longer ones keep their mark, which the C compiler applies."""

from tuner.ir import loops
from tuner.ir.index import constant
from tuner.ir.loops import For, Stmt, Unroll


def unrolls_fully(loop: For) -> bool:
    return isinstance(loop.mark, Unroll) and loop.extent <= loop.mark.factor


def unroll_loops(statement: Stmt) -> Stmt:
    statement = loops.map_children(statement, unroll_loops)
    if not isinstance(statement, For) or not unrolls_fully(statement):
        return statement
    if statement.limits:
        return For(statement.var, statement.extent, statement.limits, statement.body)
    return loops.block(
        loops.substitute(statement.body, {statement.var: constant(iteration)})
        for iteration in range(statement.extent)
    )
