"""The rule for a sum whose length is data, as a sparse row's or a region's bin's is.

parallel for each block:
  for each tile, of results that all have the same terms:
    for each term, within its bound:
      a few rows of vectors, in registers
"""

import math
from dataclasses import dataclass

from tuner.costmodel.operations import operation_slots
from tuner.ir.guards import guarded_term
from tuner.ir.program import Axis, Program, Statement, byte_size
from tuner.ir.sizes import ceil_div
from tuner.ir.value import Const, Op, Read, Value, reads, rewrite, variables
from tuner.schedule.loop_steps import compute_at, parallel, reorder, tile, unroll, vectorize
from tuner.schedule.program_steps import stage_write
from tuner.schedule.trace import Trace
from tuner.search.chooser import Chooser
from tuner.targets.cpu.architectures import Architecture
from tuner.targets.cpu.estimate import Outline
from tuner.targets.cpu.rules import streaming
from tuner.targets.cpu.rules.blocks import busiest_share, count_pieces, cut

_SPARE_REGISTERS = 8
_POSITION_SLOTS = 3
_MISPREDICTED_SLOTS = 30
"""Each tile's loop ends where no predictor expects it."""
_MOST_UNROLLED = 128
_MOST_ROWS = 8
"""Rows that lie a power of two apart must fit in one set of the cache."""


@dataclass(frozen=True)
class BoundedPlan:
    vectors: int
    rows: int
    tiles_first: bool
    """Whether a tile's own axes are outermost, so that what it reads along them stays cached."""
    blocks: dict[str, int]
    dynamic: bool


def vector_axis(statement: Statement) -> Axis | None:
    """Its last axis, if this rule applies: its terms are counted by data that ignores that axis."""
    bounds = statement.bounded_axes.values()
    along = next((axis for axis in reversed(statement.axes) if axis.extent > 1), None)
    if not along or along.is_free or any(bound.op != Op.LT for bound in bounds):
        return None
    return None if any(along.name in variables(bound.limit) for bound in bounds) else along


class BoundedRule:
    def __init__(self, program: Program, arch: Architecture, threads: int) -> None:
        [statement], self._arch = program.statements, arch
        along = vector_axis(statement)
        assert along
        self.name, self._statement, self._along = statement.name, statement, along
        self._threads = threads if streaming.is_worth_threads(statement.work // 4, threads) else 1
        self._lanes = streaming.fitting_lanes(along, arch.lanes(statement.dtype))
        self._deciding = {n for b in statement.bounded_axes.values() for n in variables(b.limit)}
        reduced = {axis.name for axis in statement.reduce_axes}
        self._reads = [own for own in set(reads(statement.body)) if variables(own) & reduced]
        self._bytes = {own.tensor: byte_size(program.tensor(own.tensor)) for own in self._reads}
        shared = (
            axis
            for axis in reversed(statement.axes)
            if axis != along and axis.extent > 1 and axis.name not in self._deciding
            if not any(axis.name in variables(take.args[0]) for take in statement.takes)
        )
        self._across = next(shared, None)
        term = guarded_term(statement.combine, statement.body)[1]
        self._slots = operation_slots(rewrite(term, _without_read))

    def plan(self, chooser: Chooser) -> BoundedPlan:
        room, needed = self._arch.vector_registers - _SPARE_REGISTERS, self._along.extent
        fitting = [n for n in (4, 8, 2, 1) if n <= room and (n // 2) * self._lanes < needed]
        vectors, rows = chooser.pick("vectors", fitting), 1
        if self._across:
            most = min(room // vectors, self._across.extent, _MOST_ROWS)
            rows = chooser.pick("rows", [n for n in (8, 6, 4, 3, 2, 1) if n <= most])
        tiles_first = chooser.pick("order", ("bounds", "tiles")) == "tiles"
        counts = [self._threads * n for n in (4, 1, 16)] if self._threads > 1 else []
        axes, sizes = self._ordered(False), self._sizes(vectors, rows)
        extents, granules = tuple(a.extent for a in axes), tuple(sizes[a.name] for a in axes)
        blocks = cut(extents, granules, chooser.pick("pieces", [*counts, 1]))
        can_balance = count_pieces(extents, blocks) > self._threads
        dynamic = can_balance and chooser.pick("threads", ("dynamic", "static")) == "dynamic"
        by_axis = {axis.name: size for axis, size in zip(axes, blocks, strict=True)}
        return BoundedPlan(vectors, rows, tiles_first, by_axis, dynamic)

    def apply(self, plan: BoundedPlan, trace: Trace) -> None:
        name, sums, sizes = self.name, f"{self.name}_sums", self._sizes(plan.vectors, plan.rows)
        trace.apply(stage_write, name, sums)
        for axis, size in sizes.items():
            trace.apply(tile, name, axis, (plan.blocks[axis], size))
        blocks = tuple(f"{axis}.0" for axis in plan.blocks)
        tiles = [f"{axis.name}.1" for axis in self._ordered(plan.tiles_first)]
        trace.apply(reorder, name, (*blocks, *tiles, *(f"{axis}.2" for axis in sizes)))
        terms = [f"{axis.name}.0" for axis in self._statement.reduce_axes]
        trace.apply(reorder, sums, (*terms, *(f"{axis}.0" for axis in sizes)))
        last = self._statement.reduce_axes[-1]
        if last.name not in self._statement.bounded_axes:
            most = max(_MOST_UNROLLED // (plan.vectors * plan.rows), 1)
            trace.apply(unroll, sums, terms[-1], min(last.extent, most))
        for statement, level in ((name, 2), (sums, 0)):
            trace.apply(
                vectorize, statement, f"{self._along.name}.{level}", self._lanes, plan.vectors
            )
            if self._across:
                trace.apply(unroll, statement, f"{self._across.name}.{level}", plan.rows)
        if self._threads > 1:
            trace.apply(parallel, name, blocks, plan.dynamic)
        trace.apply(compute_at, sums, name, tiles[-1])

    def outline(self, plan: BoundedPlan) -> Outline:
        statement, sizes = self._statement, self._sizes(plan.vectors, plan.rows)
        tiles = math.prod(ceil_div(axis.extent, sizes[axis.name]) for axis in statement.axes)
        steps = tiles * statement.work / math.prod(statement.extents)
        counts = {self._along.name: plan.vectors}
        counts |= {self._across.name: plan.rows} if self._across else {}
        loads = fills = 0.0
        for read in self._reads:
            own = [name for name in counts if name in variables(read)]
            loads += math.prod(counts[name] for name in own)
            if not (own and plan.tiles_first and self._stays_cached(read, own, sizes)):
                fills += math.prod(sizes[name] for name in own) * read.dtype.size
        positions = len({take.args for take in statement.takes}) * _POSITION_SLOTS
        runs = steps / math.prod(
            a.extent for a in statement.reduce_axes if a.name not in statement.bounded_axes
        )
        extents = tuple(axis.extent for axis in self._ordered(False))
        blocks, held = tuple(plan.blocks.values()), plan.vectors * plan.rows
        return Outline(
            operations=steps * held * max(self._slots, 1),
            loads=steps * loads,
            dependent_steps=steps,
            overhead=runs * positions + tiles * (2 * held + _MISPREDICTED_SLOTS),
            l1_fill_bytes=steps * fills + byte_size(statement),
            l2_fill_bytes=sum(self._bytes.values()) + byte_size(statement),
            busiest_share=busiest_share(extents, blocks, self._threads, plan.dynamic),
            pieces=count_pieces(extents, blocks),
            dynamic=plan.dynamic,
            traits=(-4, self._lanes, plan.vectors, plan.rows, plan.tiles_first, 0),
        )

    def _sizes(self, vectors: int, rows: int) -> dict[str, int]:
        """Of a tile."""
        sizes = {axis.name: rows if axis == self._across else 1 for axis in self._statement.axes}
        return sizes | {self._along.name: vectors * self._lanes}

    def _ordered(self, tiles_first: bool) -> list[Axis]:
        tiled = (self._along, self._across)
        return sorted(self._statement.axes, key=lambda axis: (axis in tiled) != tiles_first)

    def _stays_cached(self, read: Read, tiled: list[str], sizes: dict[str, int]) -> bool:
        """Whether all that one tile may read of its tensor fits in the first level."""
        extents = {axis.name: axis.extent for axis in self._statement.axes}
        share = math.prod(min(sizes[name] / extents[name], 1) for name in tiled)
        return self._bytes[read.tensor] * share <= self._arch.l1_bytes


def _without_read(node: Value) -> Const | None:
    return Const(1, node.dtype) if isinstance(node, Read) else None
