"""Steps that change the statements themselves. They come before any loop is arranged."""

import math
import re
from collections.abc import Callable
from dataclasses import replace

from tuner.base.errors import ScheduleError
from tuner.ir.index import constant, variable, within
from tuner.ir.limits import MAX_ELEMENTS, MAX_EXPRESSION_NODES, MAX_NESTING
from tuner.ir.program import Axis, Input, Program, Statement
from tuner.ir.size_bounds import highest
from tuner.ir.sizes import Size, ceil_div, product
from tuner.ir.value import (
    Const,
    Holds,
    Load,
    Op,
    Read,
    Value,
    all_of,
    call,
    children,
    map_reads,
    rewrite,
    substitute,
    walk,
)
from tuner.schedule.operands import operands
from tuner.schedule.tree import Domain, unscheduled

Layout = tuple[tuple[int, int], ...]
"""A copy's axes, outermost first, each as the dimension it walks and by how many elements."""


def inline(tree: Domain, statement: str) -> Domain:
    """Replaces each read of an element-wise statement by its expression."""
    program, producer = editable(tree, statement)
    if producer.combine or statement in program.outputs:
        raise ScheduleError(f"{statement} is a reduction or an output, so it cannot be inlined")
    size, depth = len(list(walk(producer.body))), _depth(producer.body)
    for consumer in program.consumers(statement):
        grown = len(list(walk(consumer.body))) + size * len(consumer.reads(statement))
        if grown > MAX_EXPRESSION_NODES or depth + _depth(consumer.body) > MAX_NESTING:
            raise ScheduleError(f"inlining {statement} would make {consumer.name} too large")
    rest = program.replacing(statement)
    return finish(_rewrite_reads(rest, statement, lambda load: producer.body_at(load.subscripts)))


def fuse(tree: Domain, tensor: str, position: int) -> Domain:
    """Merges a tensor's axis, or a statement's reduction axis, with the next. No element moves.

    `t[h, w]` with `w < 14` becomes `t[14*h + w]`, and its loops `for h: for w` become one.
    """
    program = _unscheduled_program(tree)
    target = {t.name: t for t in program.tensors()}.get(tensor)
    axes = () if not isinstance(target, Statement) else target.all_axes
    extents = target.shape if isinstance(target, Input) else tuple(a.size for a in axes)
    if target is None or not 0 <= position < len(extents) - 1 or position == len(target.shape) - 1:
        raise ScheduleError(f"{tensor} has no pair of axes of one kind at {position}")
    if tensor in program.tables:
        raise ScheduleError(f"{tensor} is read at positions given by data, so it keeps its axes")
    if isinstance(target, Input) and target.is_regrouped:
        raise ScheduleError(f"{tensor} is read as words, so it keeps its axes")
    pair, inner = slice(position, position + 2), extents[position + 1]
    extent = product(extents[pair])
    if isinstance(target, Input):
        shape = (*extents[:position], extent, *extents[pair.stop :])
        inputs = (replace(t, shape=shape) if t is target else t for t in program.inputs)
        program = replace(program, inputs=tuple(inputs))
    else:
        if any(axis.bound for axis in axes):
            raise ScheduleError(f"{tensor} is a split reduction, so its axes cannot be fused")
        first, second = axes[pair]
        merged = Axis(second.name, extent, first.label + second.label)
        values = {first.name: merged.index // inner, second.name: merged.index % inner}
        axes = (*axes[:position], merged, *axes[pair.stop :])
        rank = len(target.axes) - (position < len(target.axes))
        body = substitute(target.body, values)
        fused = replace(target, axes=axes[:rank], reduce_axes=axes[rank:], body=body)
        program = program.replacing(tensor, fused)
    if position >= len(target.shape):
        return finish(program)

    def flatten_pair(load: Load) -> Value:
        old = load.subscripts
        joined = old[position] * inner + old[position + 1]
        return replace(load, subscripts=(*old[:position], joined, *old[pair.stop :]))

    return finish(_rewrite_reads(program, tensor, flatten_pair))


def stage_read(tree: Domain, statement: str, operand: int, layout: Layout, name: str) -> Domain:
    """Makes a statement read one operand from a copy in a new layout, padding included.

    With layout `((1, 16), (0, 1), (1, 1))`, `y[k, j]` becomes `name[j // 16, k, j % 16]`.
    """
    program, consumer = editable(tree, statement, name)
    choices = operands(program, consumer)
    if not 0 <= operand < len(choices):
        raise ScheduleError(f"{statement} has no operand {operand}")
    read = choices[operand]
    source = program.tensor(read.load.tensor)
    axes, subscripts = [], []
    point = [constant(low) for low in read.origin]
    for position, (dimension, step, outer_step) in enumerate(_parts(layout, len(read.shape))):
        extent: Size = outer_step // step if outer_step else ceil_div(read.shape[dimension], step)
        axes.append(Axis(f"a{position}", extent, f"p{position}"))
        point[dimension] += axes[-1].index * step
        subscript = (read.load.subscripts[dimension] - read.origin[dimension]) // step
        subscripts.append(subscript % extent if outer_step else subscript)
    inside = all_of([Holds(index) for index in within(tuple(point), source.shape)])
    element = Load(source.name, tuple(point), source.dtype)
    padded = call(Op.SELECT, inside, element, read.fill or Const(0.0, source.dtype))
    copy = Statement(name, tuple(axes), padded, label=f"{source.label}_packed")
    staged = Load(name, tuple(subscripts), source.dtype)
    # The others stay whole: a padded operand may hold the very load that is being staged.
    replacements = {other.expression: other.expression for other in choices}
    body = rewrite(consumer.body, (replacements | {read.expression: staged}).get)
    return finish(program.replacing(statement, copy, replace(consumer, body=body)))


def stage_write(tree: Domain, statement: str, name: str) -> Domain:
    """Computes a statement as `name`, and leaves the statement to copy from there."""
    program, old = editable(tree, statement, name)
    local = replace(old, name=name, label=f"{old.label}_tile")
    copy = Statement(statement, old.axes, local.element(), label=old.label)
    return finish(program.replacing(statement, local, copy))


def split_reduction(tree: Domain, statement: str, axis: str, size: int, name: str) -> Domain:
    """Reduces blocks of an axis into `name`, and leaves the statement to combine the blocks.

    `s[i] += x[i, r]` becomes `name[b, i] += x[i, size*b + r]` and `s[i] += name[r, i]`.
    """
    program, old = editable(tree, statement, name)
    split = {a.name: a for a in old.reduce_axes}.get(axis)
    if not split or not 1 < size < highest(split.size) or any(a.bound for a in old.reduce_axes):
        raise ScheduleError(f"{statement} has no reduction over {axis} to split by {size}")
    count, label = ceil_div(split.size, size), f"{split.label}_block"
    block = Axis(f"b{len(old.axes)}", count, label)
    start = block.index * size
    bound = constant(split.size) - start if split.size % size else None
    inner = Axis(axis, size, split.label, bound)
    partial = Statement(
        name,
        (block, *old.axes),
        substitute(old.body, {axis: start + variable(axis)}),
        old.combine,
        tuple(inner if a is split else a for a in old.reduce_axes),
        f"{old.label}_part",
    )
    total = substitute(partial.element(), {block.name: variable(axis)})
    combined = replace(old, body=total, reduce_axes=(Axis(axis, count, label),))
    return finish(program.replacing(statement, partial, combined))


def reorder_storage(tree: Domain, statement: str, order: tuple[str, ...]) -> Domain:
    """Stores an intermediate with its axes in another order."""
    program, old = editable(tree, statement)
    names = [axis.name for axis in old.axes]
    if statement in program.outputs or sorted(order) != sorted(names):
        raise ScheduleError(f"{statement} cannot be stored in the order {order}")
    positions = [names.index(name) for name in order]

    def permute(load: Load) -> Value:
        return replace(load, subscripts=tuple(load.subscripts[p] for p in positions))

    program = program.replacing(statement, replace(old, axes=tuple(old.axes[p] for p in positions)))
    return finish(_rewrite_reads(program, statement, permute))


def _parts(layout: Layout, rank: int) -> list[tuple[int, int, int | None]]:
    """Each part of a layout with the next larger step along its dimension."""
    if sorted(d for d, step in layout if step == 1) != list(range(rank)):
        raise ScheduleError(f"layout {layout} must walk each of {rank} dimensions by 1 once")
    parts = []
    for dimension, step in layout:
        outer = min((s for d, s in layout if d == dimension and s > step), default=None)
        repeated = layout.count((dimension, step)) > 1
        if not 0 <= dimension < rank or step < 1 or repeated or (outer or step) % step:
            raise ScheduleError(f"in layout {layout} each step must divide the next larger one")
        parts.append((dimension, step, outer))
    return parts


def _unscheduled_program(tree: Domain) -> Program:
    if tree != unscheduled(tree.program):
        raise ScheduleError("statements cannot change once their loops are arranged")
    if any(statement.start for statement in tree.program.statements):
        raise ScheduleError("statements cannot change once one updates in place")
    return tree.program


def editable(tree: Domain, statement: str, new: str | None = None) -> tuple[Program, Statement]:
    program = _unscheduled_program(tree)
    if statement not in {s.name for s in program.statements}:
        raise ScheduleError(f"there is no statement {statement}")
    if new is not None and (
        not re.fullmatch(r"s\d\w{0,40}", new) or new in {t.name for t in program.tensors()}
    ):
        raise ScheduleError(f"{new!r:.50} cannot name a new statement")
    return program, program.statement(statement)


def check_prefix(program: Program, name: str) -> None:
    """For a step that names several statements after `name`."""
    if any(tensor.name.startswith(f"{name}_") for tensor in program.tensors()):
        raise ScheduleError(f"{name} cannot start the names of new statements")


def _rewrite_reads(program: Program, tensor: str, change: Callable[[Load], Value]) -> Program:
    def rule(read: Read) -> Value:
        return change(read) if isinstance(read, Load) and read.tensor == tensor else read

    statements = (
        replace(s, body=map_reads(s.body, rule)) if tensor in s.sources else s
        for s in program.statements
    )
    return replace(program, statements=tuple(statements))


def finish(program: Program) -> Domain:
    for statement in program.statements:
        if math.prod(statement.extents) > MAX_ELEMENTS:
            raise ScheduleError(f"{statement.name} would exceed {MAX_ELEMENTS:,} elements")
    return unscheduled(replace(program, statements=tuple(s.simplified for s in program.statements)))


def _depth(value: Value) -> int:
    return 1 + max(map(_depth, children(value)), default=0)
