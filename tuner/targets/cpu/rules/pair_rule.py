"""The rule for a matrix product whose terms are summed in pairs.

It is a register tile's of one shape. Each block of tiles can scale its own rows first, so that
they never pass from one core to another.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from tuner.fusion.groups import Group
from tuner.ir.program import Axis, Program, byte_size
from tuner.ir.sizes import ceil_div
from tuner.schedule.loop_steps import compute_at
from tuner.schedule.pair_products import pair_products
from tuner.schedule.trace import Trace
from tuner.schema.trial import Decisions
from tuner.search.chooser import Chooser
from tuner.search.rule import Apply, Rule
from tuner.targets.cpu.architectures import Adders, Architecture
from tuner.targets.cpu.estimate import Outline
from tuner.targets.cpu.rules.blocks import Sizes, small_extent
from tuner.targets.cpu.rules.row_rule import RowRule
from tuner.targets.cpu.rules.tile_outline import TileOutliner
from tuner.targets.cpu.rules.tile_plan import Packing, Tile, TilePlan, When
from tuner.targets.cpu.rules.tile_planner import TilePlanner
from tuner.targets.cpu.rules.tile_steps import apply_tile_plan

STEP_SLOTS = {Adders.OWN: 2.3, Adders.UNKNOWN: 3.2}
"""For a step of one sum. Where it is not known to gain, it is rated just behind the plain three."""
TILE_VECTORS = 2
_SCALING_SLOTS = 13
"""For each vector of a row."""
_SHARING_SLOTS_PER_BYTE = 1.2
"""To write rows that other cores have read, and to read them there again."""
_FEWEST_FETCHING_ROWS = 24
_UNHIDDEN_FILL = 0.6
"""While so many rows use one panel of weights, part of the next arrives."""


def tile_rows(arch: Architecture) -> int:
    """The sums take half the registers. The others hold a step's weights, values and factors."""
    return arch.vector_registers // 2 // TILE_VECTORS


def pair_rules(
    start: Trace, groups: Sequence[Group], arch: Architecture, threads: int
) -> tuple[dict[str, Rule[Outline]], list[Group]]:
    """Those of the sums that the start has paired, and the groups that are left."""
    rules: dict[str, Rule[Outline]] = {}
    rest = {group.main.name: group for group in groups}
    for *_, name in (step for step in start.steps if step[0] == pair_products.__name__):
        sums, rows, safe = (rest.pop(f"{name}_{part}") for part in ("pairs", "rows", "safe"))
        rules[sums.main.name] = _PairRule(start.program, sums, rows, safe, arch, threads).decide
        # What prepares the weights reads each once, so its own loops are as good as any.
        rest = {n: group for n, group in rest.items() if not n.startswith(f"{name}_")}
    return rules, list(rest.values())


class _PairPlanner(TilePlanner):
    _reduction_blocks = (512, 384)

    def _cuts(self, axes: Sequence[Axis], granules: Sizes) -> dict[int, Sizes]:
        """Each block of columns scales the rows again, so they are as few as threads need."""
        (*rows, column), options = self.spatial, super()._cuts(axes, granules)
        if column not in axes:
            return options
        sharers = max(math.prod(map(small_extent, rows)) // (2 * _FEWEST_FETCHING_ROWS), 1)
        needed = min(ceil_div(self.threads, sharers), max(options))
        fewest = min(count for count in options if count >= needed)
        return {fewest: options[fewest]}

    def _tile(self, chooser: Chooser) -> Tile:
        *_, row, column = self.spatial
        extents = {axis.name: axis.extent for axis in self.spatial}
        sizes = dict.fromkeys(extents, 1)
        sizes |= {row.name: tile_rows(self.arch), column.name: TILE_VECTORS * self._lanes}
        return Tile(column, self._lanes, TILE_VECTORS, column, row, sizes, extents)

    def _copy(
        self, chooser: Chooser, number: int, tile: Tile, columns_inside: bool, is_grid: bool
    ) -> tuple[Packing, When]:
        return Packing.PANEL if self.accesses[number].constant else Packing.NONE, When.ONCE

    def _unroll(self, chooser: Chooser, order: tuple[Axis, ...], tile: Tile, versions: int) -> int:
        return 1


class _PairRule:
    def __init__(
        self,
        program: Program,
        sums: Group,
        rows: Group,
        safe: Group,
        arch: Architecture,
        threads: int,
    ) -> None:
        self._planner = _PairPlanner(program, sums, arch, threads)
        self._outliner = TileOutliner(self._planner)
        self._rows, self._safe = rows.root, safe.root
        self._scaling = {
            When.BLOCK: RowRule(program, rows, arch, 1),
            When.ONCE: RowRule(program, rows, arch, threads),
        }
        # Several rows hide each other's latency, as long as they fit the first cache.
        at_once = min(arch.l1_bytes // 2 // (rows.root.extents[-1] * 4), tile_rows(arch))
        self._row_decisions: Decisions = {
            ".rows": at_once,
            ".pieces": 4 * threads,
            ".threads": "dynamic",
        }

    def decide(self, chooser: Chooser) -> tuple[Sequence[Outline], Apply]:
        planner, plan = self._planner, self._planner.plan(chooser)
        column, lanes, size = plan.tile.column, plan.tile.lanes, byte_size(self._rows)
        vectors = planner.reduction.iterations / column.extent * ceil_div(column.extent, lanes)
        once = size / planner.arch.vector_bytes * _SCALING_SLOTS
        scaling = {
            When.BLOCK: once * ceil_div(column.extent, plan.blocks[column.name]),
            When.ONCE: once + size * _SHARING_SLOTS_PER_BYTE,
        }
        when = min(scaling, key=scaling.__getitem__)
        outline = self._outliner.outline(plan)
        rows = math.prod(plan.blocks[axis.name] for axis in plan.others)
        is_fetched_ahead = not plan.columns_inside and rows >= _FEWEST_FETCHING_ROWS
        outline = replace(
            outline,
            operations=vectors * STEP_SLOTS[planner.arch.adders],
            dependent_steps=2 * outline.dependent_steps,
            l2_fill_bytes=outline.l2_fill_bytes * (_UNHIDDEN_FILL if is_fetched_ahead else 1),
            copying=scaling[when],
            barriers=when == When.ONCE,
        )
        return [outline], partial(self._apply, plan, when)

    def _apply(self, plan: TilePlan, when: When, trace: Trace) -> Callable[[], None]:
        arrange_tiles = apply_tile_plan(self._planner, plan, trace)

        def arrange() -> None:
            arrange_tiles()
            rule = self._scaling[when]
            rule.apply(rule.plan(Chooser(self._row_decisions)), trace)
            host = self._planner.group.root.name
            [nest] = (nest for nest in trace.tree.nests if nest.statement == host)
            block = nest.levels[len(self._planner.spatial) - 1].loop.name
            for inside in (self._safe, self._rows)[: 1 + (when == When.BLOCK)]:
                trace.apply(compute_at, inside.name, host, block)

        return arrange
