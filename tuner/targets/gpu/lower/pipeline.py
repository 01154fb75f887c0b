"""Lowers a schedule tree for a GPU. Each stage is a loop over blocks around one over threads."""

from dataclasses import replace

from tuner.base.errors import ScheduleError
from tuner.ir import loops
from tuner.ir.bounds import as_limits
from tuner.ir.loops import (
    Allocate,
    Buffer,
    For,
    Kernel,
    Let,
    Parallel,
    Scope,
    Stage,
    Threads,
    Vectorize,
)
from tuner.ir.simplify import simplify
from tuner.ir.sizes import Shape, Size, product, value_of
from tuner.ir.value import Pick
from tuner.ir.verify import verify
from tuner.lower.build_loops import Conventions, build_loops
from tuner.lower.narrow_loops import narrow_loops
from tuner.lower.share_offsets import share_offsets
from tuner.schedule.tree import Domain
from tuner.targets.gpu.architectures import Gpu
from tuner.targets.gpu.lower.block import THREAD, digit, iterations
from tuner.targets.gpu.lower.double_buffer import double_buffer
from tuner.targets.gpu.lower.map_threads import map_threads
from tuner.targets.gpu.lower.name_divisions import name_divisions
from tuner.targets.gpu.lower.place_barriers import place_barriers
from tuner.targets.gpu.lower.privatize import privatize
from tuner.targets.gpu.lower.share_picks import share_picks
from tuner.targets.gpu.lower.sum_fragments import sum_fragments
from tuner.targets.gpu.lower.unroll_guarded import unroll_guarded
from tuner.targets.gpu.lower.widen_accesses import WIDEST_BYTES, widen_accesses

BLOCK = "tt_block"
_MOST_BLOCKS = 2**31 - 1
_MOST_PRIVATE_BYTES = 16 << 10
_BANKS = 32
_ROW_PADDING = 4
"""Spreads a column of a block's memory over the banks, and keeps rows aligned for vectors."""


def _padded(shape: Shape) -> Shape:
    if product(shape[:-1]) == 1 or shape[-1] % _BANKS:
        return shape
    return (*shape[:-1], shape[-1] + _ROW_PADDING)


CONVENTIONS = Conventions((Vectorize,), whole_boxes=True, stored_shape=_padded)


def lower_for_gpu(tree: Domain, fixed: frozenset[str], gpu: Gpu) -> Kernel:
    """Refuses a schedule that exceeds the architecture's limits."""
    kernel = build_loops(tree, fixed, CONVENTIONS)
    return replace(kernel, stages=tuple(_lower_stage(stage, gpu) for stage in kernel.stages))


def grid_of(stage: Stage) -> tuple[For, For]:
    """A lowered stage's loops over blocks and over threads."""
    blocks = stage.body
    assert isinstance(blocks, For)
    assert isinstance(blocks.body, For)
    return blocks, blocks.body


def block_buffers(body: loops.Stmt) -> list[Buffer]:
    return _allocated(body, Scope.BLOCK, Scope.HALVED)


def _lower_stage(stage: Stage, gpu: Gpu) -> Stage:
    if stage.also_writes:
        raise ScheduleError(f"on a GPU, {stage.also_writes[0].name} must be computed on its own")
    if any(isinstance(node, Pick) for node in loops.value_nodes(stage.body)):
        return _launched(*share_picks(stage, gpu.block_bytes), gpu)
    grid, body = dict[str, Size](), stage.body
    while isinstance(body, For) and isinstance(body.mark, Parallel):
        grid[body.var], body = iterations(body), body.body
    body, block = map_threads(narrow_loops(body), gpu.warp)
    _check_limit(stage, block.threads, gpu.block_threads, "threads in a block")

    facts = block.facts
    for name, count in grid.items():
        facts = facts.over(name, count)
    body = simplify(unroll_guarded(simplify(body, facts)), facts)
    body = privatize(simplify(double_buffer(body), facts), block)
    body = sum_fragments(body, block, gpu.intrinsics)
    shared = block_buffers(body)
    shared_bytes = sum(size + -size % WIDEST_BYTES for size in map(_fixed_bytes, shared))
    _check_limit(stage, shared_bytes, gpu.block_bytes, "bytes of shared memory")
    private_bytes = sum(map(_fixed_bytes, _allocated(body, Scope.REGISTER)))
    _check_limit(stage, private_bytes, _MOST_PRIVATE_BYTES, "bytes for each thread")
    body = place_barriers(body, stage.writes)
    body = widen_accesses(body, {b.name: b for b in (*stage.reads, stage.writes, *shared)})
    body = share_offsets(name_divisions(body, frozenset(facts.ranges)))
    return _launched(replace(stage, body=block.define_coordinates(body)), grid, block.threads, gpu)


def _launched(stage: Stage, grid: dict[str, Size], count: int, gpu: Gpu) -> Stage:
    """Puts one thread's code in the loops over blocks and over their `count` threads."""
    blocks, body = product(grid.values()), stage.body
    _check_limit(stage, value_of(blocks), _MOST_BLOCKS, "blocks")
    _check_limit(stage, count, gpu.block_threads, "threads in a block")
    stride: Size = 1
    for name, extent in reversed(grid.items()):
        body, stride = Let(name, digit(BLOCK, blocks, stride, extent), body), stride * extent
    threads = For(THREAD, count, (), body, Threads(count))
    stage = replace(stage, body=For(BLOCK, *as_limits(blocks), threads, Parallel()))
    verify(stage)
    return stage


def _allocated(body: loops.Stmt, *scopes: Scope) -> list[Buffer]:
    buffers = (inner.buffer for inner in loops.walk(body) if isinstance(inner, Allocate))
    return list(dict.fromkeys(buffer for buffer in buffers if buffer.scope in scopes))


def _fixed_bytes(buffer: Buffer) -> int:
    if not isinstance(buffer.bytes, int):
        raise ScheduleError(f"{buffer.name} has a free size, so a block cannot hold it")
    return buffer.bytes


def _check_limit(stage: Stage, needed: int, most: int, what: str) -> None:
    if needed > most:
        raise ScheduleError(f"{stage.writes.name} needs {needed:,} {what}; the limit is {most:,}")
