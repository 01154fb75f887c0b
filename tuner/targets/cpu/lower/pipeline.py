"""Lowers a schedule tree to loop IR that the printer can emit as it stands."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from tuner.base.errors import ScheduleError
from tuner.ir import loops
from tuner.ir.bounds import Facts
from tuner.ir.loops import (
    DoubleBuffer,
    For,
    Kernel,
    Parallel,
    Scope,
    Stage,
    Stmt,
    Store,
    Threads,
    Vectorize,
    map_children,
    value_nodes,
)
from tuner.ir.simplify import simplify
from tuner.ir.sizes import value_of
from tuner.ir.value import Call, Op, Pick, Take, walk
from tuner.ir.verify import verify
from tuner.lower.build_loops import Conventions, build_loops
from tuner.lower.narrow_loops import narrow_loops
from tuner.lower.unroll_loops import unroll_loops
from tuner.schedule.tree import Domain
from tuner.targets.cpu.intrinsics import Intrinsic
from tuner.targets.cpu.lower.hoist_picks import hoist_picks
from tuner.targets.cpu.lower.move_pixels import move_pixels
from tuner.targets.cpu.lower.order_terms import order_terms
from tuner.targets.cpu.lower.partition_loops import partition_loops
from tuner.targets.cpu.lower.prefetch_gaps import prefetch_gaps
from tuner.targets.cpu.lower.prefetch_results import prefetch_results
from tuner.targets.cpu.lower.prefetch_rows import prefetch_rows
from tuner.targets.cpu.lower.prefetch_weights import prefetch_weights
from tuner.targets.cpu.lower.promote_registers import promote_registers
from tuner.targets.cpu.lower.reuse_results import reuse_results
from tuner.targets.cpu.lower.share_positions import share_positions
from tuner.targets.cpu.lower.split_periods import split_periods
from tuner.targets.cpu.lower.sum_tiles import sum_tiles
from tuner.targets.cpu.lower.transpose_blocks import transpose_blocks
from tuner.targets.cpu.lower.unswitch_sums import unswitch_sums
from tuner.targets.cpu.lower.vectorize_loops import vectorize_loops

CONVENTIONS = Conventions(foreign_marks=(Threads, DoubleBuffer))
_LARGE_BYTES = 128 << 10
"""A smaller tensor is likely to be in the cache already."""
_HUGE_BYTES = 3 << 20
"""Below this, prefetching rows cost more than it saved on Zen 5."""


def _simplify(body: Stmt) -> Stmt:
    return simplify(body, Facts())


PASSES: tuple[Callable[[Stmt], Stmt], ...] = (
    split_periods,
    _simplify,
    hoist_picks,
    narrow_loops,
    partition_loops,
    unroll_loops,
    _simplify,
    vectorize_loops,
    move_pixels,
    transpose_blocks,
    promote_registers,
    order_terms,
    share_positions,
)
_FOR_POSITIONS = (hoist_picks, share_positions)
"""These change nothing where no position is data."""


def lower(tree: Domain, fixed: frozenset[str], intrinsics: Sequence[Intrinsic] = ()) -> Kernel:
    """`fixed` names the inputs whose values are known when the module is created."""
    kernel = scalar_loops(tree, fixed, with_prepare=True)
    return replace(kernel, stages=tuple(lower_stage(own, intrinsics) for own in kernel.stages))


def scalar_loops(tree: Domain, fixed: frozenset[str], with_prepare: bool) -> Kernel:
    nodes = (node for statement in tree.program.statements for node in walk(statement.body))
    if any(isinstance(node, Call) and node.op == Op.DOT_F16 for node in nodes):
        raise ScheduleError("words of float16 are for another kind of target")
    return build_loops(tree, fixed, CONVENTIONS, with_prepare)


def lower_stage(stage: Stage, intrinsics: Sequence[Intrinsic], preparing_lanes: int = 1) -> Stage:
    """What runs once stays scalar by default: as C, its vectors would cost more than they save."""
    if any(own.tile for own in intrinsics):
        stage = replace(stage, body=sum_tiles(_simplify(stage.body), stage.reads, intrinsics))
    if stage.writes.scope != Scope.PREPARED:
        body = _hiding_waits(stage)
    elif preparing_lanes == 1:
        body = _as_plain_loops(stage.body)
    elif any(isinstance(inner, For) and inner.mark for inner in loops.walk(stage.body)):
        body = stage.body
    else:
        body = _in_vectors(stage.body, preparing_lanes)
        body = replace(body, mark=body.mark or Parallel()) if isinstance(body, For) else body
    has_positions = any(isinstance(node, Take | Pick) for node in value_nodes(body))
    for run_pass in PASSES:
        if has_positions or run_pass not in _FOR_POSITIONS:
            body = run_pass(body)
    verify(stage := replace(stage, body=body))
    return stage


def _hiding_waits(stage: Stage) -> Stmt:
    """Overlaps memory and arithmetic, before other passes take each tile's loop nest apart."""
    buffers = stage.writes, *stage.also_writes, *stage.reads
    body = unswitch_sums(_simplify(stage.body))
    large = [buffer for buffer in buffers if value_of(buffer.bytes) >= _LARGE_BYTES]
    if weights := [buffer.name for buffer in large if buffer.scope == Scope.PREPARED]:
        body = prefetch_weights(body, weights)
    given = (buffer for buffer in stage.reads if buffer.scope == Scope.INPUT)
    if growing := [buffer.name for buffer in given if not isinstance(buffer.size, int)]:
        body = prefetch_gaps(body, growing)
    if large:
        body = prefetch_results(body, [buffer.name for buffer in large])
    if huge := [buffer.name for buffer in buffers if value_of(buffer.bytes) >= _HUGE_BYTES]:
        return prefetch_rows(body, huge)
    return reuse_results(body, stage.writes)


def _as_plain_loops(statement: Stmt) -> Stmt:
    if isinstance(statement, For) and not isinstance(statement.mark, Parallel):
        statement = replace(statement, mark=None)
    return map_children(statement, _as_plain_loops)


def _in_vectors(statement: Stmt, lanes: int) -> Stmt:
    if isinstance(statement, For) and isinstance(statement.body, Store):
        return replace(statement, mark=Vectorize(lanes, 1))
    return map_children(statement, lambda child: _in_vectors(child, lanes))
