"""The rule for a matrix product whose tiles an intrinsic sums whole.

It is a register tile's, but the intrinsic fixes the tile's shape and both operands' panels.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from tuner.fusion.groups import Group
from tuner.ir.program import Axis, Program, Statement
from tuner.ir.sizes import ceil_div
from tuner.ir.value import DOTS, Op
from tuner.schedule.access import Access, accesses
from tuner.schedule.tensorize import tensorize
from tuner.schedule.trace import Trace
from tuner.search.chooser import Chooser
from tuner.search.rule import Apply, Rule
from tuner.targets.cpu.architectures import Architecture
from tuner.targets.cpu.estimate import Outline
from tuner.targets.cpu.intrinsics import Intrinsic
from tuner.targets.cpu.rules.tile_outline import TileOutliner
from tuner.targets.cpu.rules.tile_plan import Packing, Tile, When
from tuner.targets.cpu.rules.tile_planner import TilePlanner
from tuner.targets.cpu.rules.tile_steps import apply_tile_plan

_PASSING_SLOTS = 2
"""Each vector of sums reaches the epilogue through memory."""


def row_axis(program: Program, dots: Statement, intrinsic: Intrinsic) -> Axis | None:
    """Along which the intrinsic's rows can run. None if the sum is no product that it takes."""

    def walks(ours: Access, theirs: Access, axis: Axis) -> bool:
        return ours.own_dimension(axis.name) is not None and axis.name not in theirs.strides

    assert intrinsic.tile
    sides, spatial = accesses(program, dots), [axis for axis in dots.axes if axis.extent > 1]
    if len(sides) != 2 or len(spatial) < 2 or len(dots.reduce_axes) != 1:
        return None
    (*others, column), [depth], parts = spatial, dots.reduce_axes, DOTS[Op(intrinsic.computes)]
    is_summed = all(side.own_dimension(depth.name) is not None for side in sides)
    if not is_summed or depth.is_free or column.extent < intrinsic.tile.columns:
        return None
    for first, second in (sides, sides[::-1]) if parts.first == parts.second else (sides,):
        if walks(second, first, column):
            rows = (axis for axis in others if walks(first, second, axis))
            return max(rows, key=lambda axis: axis.extent, default=None)
    return None


def matrix_rules(
    start: Trace, groups: Sequence[Group], arch: Architecture, threads: int
) -> tuple[dict[str, Rule[Outline]], list[Group]]:
    """Those of the sums that the start has prepared for a tile, and the groups that are left."""
    rules: dict[str, Rule[Outline]] = {}
    rest = {group.main.name: group for group in groups}
    for *_, product, words, name in (s for s in start.steps if s[0] == tensorize.__name__):
        if words > 1 and (intrinsic := arch.intrinsic(product, words)):
            group = rest.pop(f"{name}_dots")
            planner = _MatrixPlanner(start.program, group, arch, threads, intrinsic)
            rules[group.main.name] = partial(_decide, planner, TileOutliner(planner), intrinsic)
    return rules, list(rest.values())


class _MatrixPlanner(TilePlanner):
    def __init__(
        self, program: Program, group: Group, arch: Architecture, threads: int, own: Intrinsic
    ) -> None:
        super().__init__(program, group, arch, threads)
        row, column, shape = row_axis(program, group.main, own), self.spatial[-1], own.tile
        assert row
        assert shape
        extents = {axis.name: axis.extent for axis in self.spatial}
        sizes = dict.fromkeys(extents, 1) | {row.name: shape.rows, column.name: shape.columns}
        vectors = shape.columns // self._lanes
        self._fixed = Tile(column, self._lanes, vectors, column, row, sizes, extents, shape)
        self._has_whole_rows = row.is_free or row.extent >= shape.rows

    def _tile(self, chooser: Chooser) -> Tile:
        return self._fixed

    def _copy(
        self, chooser: Chooser, number: int, tile: Tile, columns_inside: bool, is_grid: bool
    ) -> tuple[Packing, When]:
        """A block's copy would hold only the rows that there are, and a tile reads all of its."""
        if self.accesses[number].constant or not self._has_whole_rows:
            return Packing.PANEL, When.ONCE
        moments = When.BLOCK.value, When.ONCE.value
        return Packing.PANEL, When(chooser.pick(f"when{number}", moments))

    def _reduce_block(
        self, chooser: Chooser, tile: Tile, order: tuple[Axis, ...], blocks: Mapping[str, int]
    ) -> None:
        return None


def _decide(
    planner: TilePlanner, outliner: TileOutliner, intrinsic: Intrinsic, chooser: Chooser
) -> tuple[Sequence[Outline], Apply]:
    plan, shape = planner.plan(chooser), intrinsic.tile
    assert shape
    tile = plan.tile
    tiles = math.prod(ceil_div(tile.extents[axis], size) for axis, size in tile.sizes.items())
    steps = tiles * plan.reduce_order[0].extent / shape.words
    finishing = outliner.finishing(plan, passes=1) + _PASSING_SLOTS
    outline = replace(
        outliner.outline(plan),
        operations=steps * intrinsic.slots,
        loads=steps * (shape.rows + shape.columns) * shape.words / tile.lanes,
        dependent_steps=steps,
        overhead=steps + tiles * shape.rows * tile.vectors * finishing,
    )
    return [outline], partial(apply_tile_plan, planner, plan)
