"""Turns a register tile's plan into scheduling steps."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from tuner.ir.program import Axis
from tuner.ir.size_bounds import highest
from tuner.schedule.access import Access
from tuner.schedule.loop_steps import compute_at, parallel, reorder, tile, unroll, vectorize
from tuner.schedule.operands import operands
from tuner.schedule.program_steps import (
    Layout,
    reorder_storage,
    split_reduction,
    stage_read,
    stage_write,
)
from tuner.schedule.trace import Trace
from tuner.schedule.type_steps import widen
from tuner.targets.cpu.rules import streaming
from tuner.targets.cpu.rules.tile_plan import Packing, TilePlan, When, panel_axis, phases
from tuner.targets.cpu.rules.tile_planner import TilePlanner


class _Sums(NamedTuple):
    """The statements that own the block loops, the tile loops and the accumulators."""

    root: str
    walker: str
    registers: str
    inner: tuple[str, ...]
    """The epilogue's statements before the root."""


def apply_tile_plan(planner: TilePlanner, plan: TilePlan, trace: Trace) -> Callable[[], None]:
    """Adds the plan's statements, and returns what arranges their loops."""
    copies = _stage_operands(planner, plan, trace)
    return partial(_arrange_loops, planner, plan, trace, copies, _stage_sums(planner, plan, trace))


def _arrange_loops(
    planner: TilePlanner,
    plan: TilePlan,
    trace: Trace,
    copies: dict[str, When],
    sums: _Sums,
) -> None:
    root, walker, registers, inner = sums
    column, blocks = plan.tile.column, plan.blocks
    block_order = (column, *plan.others) if plan.columns_outside else (*plan.others, column)
    tile_order = (*plan.others, column) if plan.columns_inside else (column, *plan.others)
    block_loops = tuple(f"{axis.name}.0" for axis in block_order)

    if root != walker:
        way = streaming.direction(trace.program, trace.program.statement(root))
        outer = {axis.name: (blocks[axis.name],) for axis in block_order}
        streaming.arrange(trace, root, way, plan.tile.lanes, 2, outer)
    level = int(root == walker)
    for axis in tile_order:
        sizes = (blocks[axis.name], plan.tile.sizes[axis.name])
        trace.apply(tile, walker, axis.name, sizes[1 - level :])
    reduce_loops = [f"{plan.reduce_order[0].name}.0"] if plan.reduce_block else []
    tile_loops = [f"{axis.name}.{level}" for axis in tile_order]
    outer_loops = [*block_loops * level, *reduce_loops, *tile_loops]
    arrange_tile(trace, walker, plan, outer_loops, level + 1, is_store=True)
    terms = [f"{axis.name}.0" for axis in plan.reduce_order]
    if matrix := plan.tile.matrix:
        trace.apply(tile, registers, plan.reduce_order[-1].name, (matrix.words,))
        terms.append(f"{plan.reduce_order[-1].name}.1")
    arrange_tile(trace, registers, plan, terms, 0, is_store=False)
    _unroll_reduction(trace, registers, plan)

    if planner.shares_blocks:
        trace.apply(parallel, root, block_loops, plan.dynamic)
    for name in reversed(inner):
        if root == walker:
            arrange_tile(trace, name, plan, [], 0, is_store=True)
        else:
            way = streaming.direction(trace.program, trace.program.statement(name))
            streaming.arrange(trace, name, way, plan.tile.lanes, 2)
        trace.apply(compute_at, name, root, (tile_loops if root == walker else block_loops)[-1])
    if root != walker:
        trace.apply(compute_at, walker, root, block_loops[-1])
    trace.apply(compute_at, registers, walker, tile_loops[-1])
    places = {
        When.BLOCK: (walker, reduce_loops[0]) if reduce_loops else (root, block_loops[-1]),
        When.TILE: (walker, tile_loops[max(len(tile_loops) - 2, 0) if plan.columns_inside else 0]),
    }
    lanes = planner.arch.lanes(planner.reduction.dtype)
    for name, when in copies.items():
        streaming.arrange_copy(trace, name, lanes, planner.threads if when == When.ONCE else 1)
        if when != When.ONCE:
            trace.apply(compute_at, name, *places[when])


def _stage_operands(planner: TilePlanner, plan: TilePlan, trace: Trace) -> dict[str, When]:
    name, copies = planner.reduction.name, {}
    for number, (access, (packing, when)) in enumerate(
        zip(planner.accesses, plan.copies, strict=True)
    ):
        if packing != Packing.NONE:
            current = operands(trace.program, trace.program.statement(name))
            position = current.index(access.operand)
            copy = f"{name}_in{number}"
            trace.apply(stage_read, name, position, packed_layout(access, packing, plan), copy)
            if plan.stored[number] != access.dtype:
                trace.apply(widen, copy)
            copies[copy] = when
    return copies


def packed_layout(access: Access, packing: Packing, plan: TilePlan) -> Layout:
    parts = [(dimension, 1) for dimension in range(len(access.subscripts))]
    owned = (access.own_dimension(axis.name) for axis in plan.reduce_order)
    reduced = [(dimension, 1) for dimension in owned if dimension is not None]
    kept = [part for part in parts if part not in reduced]
    if packing == Packing.INNER:
        return (*kept, *reduced)
    if packing == Packing.PANEL and (axis := panel_axis(access, plan.tile)):
        inside = (access.own_dimension(axis.name) or 0, 1)
        panels = [(d, plan.tile.sizes[axis.name] if (d, 1) == inside else 1) for d, _ in kept]
        if matrix := plan.tile.matrix:
            [word] = reduced
            is_by_word = matrix.is_by_word and axis == plan.tile.column
            block = (word, inside) if is_by_word else (inside, word)
            return (*panels, (word[0], matrix.words), *block)
        return (*panels, *reduced, inside)
    stride = phases(access, plan.tile)
    return (*parts, (parts[-1][0], stride)) if stride > 1 else tuple(parts)


def _stage_sums(planner: TilePlanner, plan: TilePlan, trace: Trace) -> _Sums:
    name, epilogue = planner.reduction.name, planner.group.epilogue
    root = epilogue[-1].name if epilogue else name
    inner = tuple(step.name for step in epilogue[:-1])
    # Blocks of the reduction add up in the output itself, if vectors run along it.
    in_place = plan.reduce_block and plan.tile.column == planner.spatial[-1]
    if name in trace.program.outputs if epilogue else not in_place:
        trace.apply(stage_write, name, f"{name}_sum")
        inner, name = ((name, *inner) if epilogue else ()), f"{name}_sum"
    walker, registers = root, name
    if plan.reduce_block:
        walker, registers = name, f"{name}_part"
        trace.apply(split_reduction, name, plan.reduce_order[0].name, plan.reduce_block, registers)
    for statement in dict.fromkeys((walker, registers)):
        axes = [axis.name for axis in trace.program.statement(statement).axes]
        order = sorted(axes, key=lambda axis: axis == plan.tile.column.name)
        if statement != root and order != axes:
            trace.apply(reorder_storage, statement, tuple(order))
    return _Sums(root, walker, registers, inner)


def arrange_tile(
    trace: Trace, name: str, plan: TilePlan, outer: list[str], level: int, is_store: bool
) -> None:
    """Puts one tile's loops, unrolled and vectorised, inside the `outer` ones."""
    shape = plan.tile
    inner = [f"{axis.name}.{level}" for axis in (*plan.others, shape.column)]
    arranged = {loop.partition(".")[0] for loop in (*outer, *inner)}
    single = [
        f"{a.name}.0" for a in trace.program.statement(name).all_axes if a.name not in arranged
    ]
    order = (*outer, *single, *inner) if is_store else (*single, *outer, *inner)
    trace.apply(reorder, name, order)
    for axis, loop in zip((*plan.others, shape.column), inner, strict=True):
        if shape.is_dot or (axis == shape.row and not (shape.matrix and is_store)):
            trace.apply(unroll, name, loop, shape.sizes[axis.name])
    if not shape.is_dot:
        trace.apply(vectorize, name, inner[-1], shape.lanes, shape.vectors)
    elif not is_store:
        trace.apply(vectorize, name, outer[-1], shape.lanes, shape.vectors)


def _unroll_reduction(trace: Trace, name: str, plan: TilePlan) -> None:
    axes: list[Axis] = list(plan.reduce_order)
    terms = plan.unroll
    while terms > 1:
        axis = axes.pop()
        trace.apply(unroll, name, f"{axis.name}.0", min(terms, highest(axis.size)))
        terms //= highest(axis.size)
