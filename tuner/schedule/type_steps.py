"""The step that changes the type that an operand is held in. No result changes."""

from dataclasses import replace

from tuner.base.errors import ScheduleError
from tuner.ir.narrow import widened
from tuner.ir.value import (
    Call,
    Load,
    Op,
    Value,
    cast,
    rewrite,
)
from tuner.schedule.program_steps import editable, finish
from tuner.schedule.tree import Domain


def widen(tree: Domain, statement: str) -> Domain:
    """Stores an intermediate of a narrow type in its wide one, so that it is converted once."""
    program, old = editable(tree, statement)
    if not old.dtype.is_narrow or old.combine or statement in program.outputs:
        raise ScheduleError(f"{statement} is no element-wise intermediate of a narrow type")

    def read_wide(node: Value) -> Value | None:
        load = node.args[0] if isinstance(node, Call) and node.op == Op.CAST else node
        if isinstance(load, Load) and load.tensor == statement:
            return cast(replace(load, dtype=old.dtype.wide), node.dtype)
        return None

    program = program.replacing(statement, replace(old, body=widened(old.body)))
    statements = (replace(s, body=rewrite(s.body, read_wide)) for s in program.statements)
    return finish(replace(program, statements=tuple(statements)))
