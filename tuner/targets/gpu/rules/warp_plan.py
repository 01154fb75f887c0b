"""The rule for a contraction whose tiles an intrinsic sums, a warp at a time.

Its steps are any contraction's, but the intrinsic fixes how a warp's lanes share rows and columns.
"""

from dataclasses import replace

from tuner.fusion.groups import Group
from tuner.ir.program import Program
from tuner.search.chooser import Chooser
from tuner.targets.gpu.architectures import Gpu
from tuner.targets.gpu.estimate import GpuOutline
from tuner.targets.gpu.intrinsics import COLUMN_LANES, LANE_SUMS, ROW_LANES, WORDS, WarpIntrinsic
from tuner.targets.gpu.rules.contraction_plan import ContractionPlan, ContractionPlanner, Side
from tuner.targets.gpu.rules.nests import fitting

_LANE_TILES = (4, 8, 2, 16)
_MOST_SUMS = 128
_WARP_COUNTS = (2, 4, 1)
_MOST_WARPS = 8


class WarpPlanner(ContractionPlanner):
    depths = (WORDS, 2 * WORDS, 4 * WORDS)

    def __init__(self, program: Program, group: Group, gpu: Gpu, own: WarpIntrinsic) -> None:
        super().__init__(program, group, gpu)
        self._intrinsic = own

    def outlines(self, plan: ContractionPlan) -> list[GpuOutline]:
        main, *others = super().outlines(plan)
        return [replace(main, is_unproven=True, traits=(*main.traits, 1)), *others]

    def _term_costs(self, plan: ContractionPlan) -> tuple[float, float]:
        rows, columns = plan.rows, plan.columns
        steps = rows.elements * columns.elements / LANE_SUMS
        loads = 2 * (rows.elements / rows.width + columns.elements / columns.width)
        words = 2 * rows.elements + columns.elements
        return (steps * self._intrinsic.slots + loads) / WORDS, words / WORDS

    def _sides(self, chooser: Chooser) -> tuple[Side, Side]:
        row, column = self.row, self.column
        width = chooser.pick("columns", fitting(_LANE_TILES, column.extent, COLUMN_LANES))
        heights = (n for n in _LANE_TILES if n * width <= _MOST_SUMS)
        height = chooser.pick("rows", fitting(heights, row.extent, ROW_LANES))
        counts = fitting(_WARP_COUNTS, column.extent, width * COLUMN_LANES)
        across = chooser.pick("column_warps", counts)
        counts = [n for n in _WARP_COUNTS if n * across <= _MOST_WARPS]
        down = chooser.pick("row_warps", fitting(counts, row.extent, height * ROW_LANES))
        return (
            Side(row.name, height, down * ROW_LANES, ROW_LANES),
            Side(column.name, width, across * COLUMN_LANES, COLUMN_LANES),
        )
