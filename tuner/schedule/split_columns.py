"""The step that takes a sum's last few columns apart, so that they need no vector of their own."""

from dataclasses import replace

from tuner.base.errors import ScheduleError
from tuner.ir.program import Statement
from tuner.ir.value import Holds, Op, call, substitute
from tuner.schedule.program_steps import check_prefix, editable, finish
from tuner.schedule.tree import Domain


def split_columns(tree: Domain, statement: str, first: int, name: str) -> Domain:
    """Computes so many elements of the last axis as `NAME_head`, and the others as `NAME_tail`."""
    program, old = editable(tree, statement, name)
    check_prefix(program, name)
    is_plain = old.axes and not (old.pick or any(axis.bound for axis in old.reduce_axes))
    if not is_plain or old.axes[-1].is_free or not 0 < first < old.axes[-1].extent:
        raise ScheduleError(f"{statement} has no columns to split after {first}")
    *rows, column = old.axes
    head, tail = (
        replace(
            old,
            name=f"{name}_{part}",
            label=f"{old.label}_{part}",
            axes=(*rows, replace(column, size=count)),
            body=substitute(old.body, {column.name: column.index + start}),
        )
        for part, start, count in (("head", 0, first), ("tail", first, column.extent - first))
    )
    later = substitute(tail.element(), {column.name: column.index - first})
    body = call(Op.SELECT, Holds(column.index - first), later, head.element())
    joined = Statement(statement, old.axes, body, label=old.label)
    return finish(program.replacing(statement, head, tail, joined))
