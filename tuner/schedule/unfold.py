"""The step that writes out each window of a convolution, which leaves a product of matrices."""

from dataclasses import replace

from tuner.base.errors import ScheduleError
from tuner.ir.index import unflatten
from tuner.ir.program import Axis, Statement
from tuner.ir.sizes import product
from tuner.ir.value import Call, Value, certain_nodes, rewrite, substitute, variables
from tuner.schedule.operands import operands
from tuner.schedule.program_steps import check_prefix, editable, finish
from tuner.schedule.tree import Domain


def unfold(tree: Domain, statement: str, name: str) -> Domain:
    """Merges all reduction axes, and copies each operand so that the merged one is its last.

    `s[i, j] += x[i + r, q] * w[j, r, q]` becomes `s[i, j] += name_in0[i, r] * name_in1[j, r]`.
    Unlike those of `stage_contraction`, the copies keep the operands' types and are not padded.
    """
    program, old = editable(tree, statement, name)
    check_prefix(program, name)
    if not old.reduce_axes or any(axis.bound for axis in old.reduce_axes):
        raise ScheduleError(f"{statement} has no window to unfold")
    sizes, label = [a.size for a in old.reduce_axes], "".join(a.label for a in old.reduce_axes)
    merged = Axis(old.reduce_axes[0].name, product(sizes), label)
    window = dict(
        zip((a.name for a in old.reduce_axes), unflatten(merged.index, sizes), strict=True)
    )
    copies, staged, certain = [], dict[Value, Value](), set(certain_nodes(old.body))
    for number, operand in enumerate(operands(program, old)):
        # A read that some other condition guards may not be made for every term.
        if (
            used := variables(operand.expression)
        ) & window.keys() and operand.expression in certain:
            axes = (*(axis for axis in old.axes if axis.name in used), merged)
            body, source = (
                substitute(operand.expression, window),
                program.tensor(operand.load.tensor),
            )
            copies.append(
                Statement(f"{name}_in{number}", axes, body, label=f"{source.label}_windows")
            )
            staged[operand.expression] = copies[-1].element()

    def unfolded(value: Value) -> Value | None:
        return staged.get(value) or (None if isinstance(value, Call) else substitute(value, window))

    sums = replace(old, body=rewrite(old.body, unfolded), reduce_axes=(merged,))
    return finish(program.replacing(statement, *copies, sums))
