"""The rule for a layer whose weights `pack_codes` has put into words.

    parallel for each block of rows and each panel of columns:
      for each tile of rows:
        for each run: unpack its words, and use them for all of the tile's rows

With one row, as when a language model decodes, that is a single pass over the weights' memory.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

from tuner.fusion.groups import Group
from tuner.ir.program import Program, Statement
from tuner.ir.sizes import ceil_div
from tuner.ir.value import Op
from tuner.schedule.access import Access, accesses
from tuner.schedule.loop_steps import compute_at, unroll
from tuner.schedule.pack_codes import pack_codes
from tuner.schedule.program_steps import stage_read
from tuner.schedule.trace import Trace
from tuner.search.chooser import Chooser
from tuner.search.rule import Apply, Rule
from tuner.targets.cpu.architectures import Architecture
from tuner.targets.cpu.estimate import Outline
from tuner.targets.cpu.rules.blocks import count_pieces, expected_share
from tuner.targets.cpu.rules.streaming import fitting_lanes
from tuner.targets.cpu.rules.tile_plan import Packing, Tile, TilePlan, When
from tuner.targets.cpu.rules.tile_planner import TilePlanner, intrinsic_of
from tuner.targets.cpu.rules.tile_steps import apply_tile_plan, arrange_tile, packed_layout

_MOST_ROWS = 8
_BLOCK_ROWS = (256, 64)
_UNPACKING_SLOTS = {"floats": 4, "integers": 1.5}
_SCALING_SLOTS = 4
_SIDE_PORTS = 0.5
"""Shifts, masks and conversions run partly on ports that the products leave free."""
_SUMS_IN_FLIGHT = 8
_ONE_ROW_WEIGHT = 0.05


def coded_rules(
    start: Trace, groups: Sequence[Group], arch: Architecture, threads: int
) -> tuple[dict[str, Rule[Outline]], list[Group]]:
    """Those of the layers that the start has packed, and the groups that are left."""
    rules: dict[str, Rule[Outline]] = {}
    rest = {group.main.name: group for group in groups}
    for _, layer, product, name in (s for s in start.steps if s[0] == pack_codes.__name__):
        dots = None if product == Op.MUL else rest.pop(f"{name}_dots").main
        rules[layer] = _CodedRule(start.program, rest.pop(layer), dots, arch, threads)
    return rules, list(rest.values())


class _CodedRule:
    def __init__(
        self,
        program: Program,
        group: Group,
        dots: Statement | None,
        arch: Architecture,
        threads: int,
    ) -> None:
        """`dots` sums each run's products, if those are integers."""
        self._planner = planner = TilePlanner(program, group, arch, threads)
        self._arch, self._dots, self._inner = arch, dots, dots or group.main
        *self._others, self._column = planner.spatial
        self._row = self._others[-1] if self._others else None
        self._weights = [a for a in accesses(program, self._inner) if self._is_weight(a)]

    def __call__(self, chooser: Chooser) -> tuple[Sequence[Outline], Apply]:
        plan = self._plan(chooser)
        return [self._outline(plan)], partial(self._apply, plan)

    def _is_weight(self, access: Access) -> bool:
        return access.constant and self._column.name in access.strides

    def _plan(self, chooser: Chooser) -> TilePlan:
        planner, column, row = self._planner, self._column, self._row
        lanes = fitting_lanes(column, self._arch.lanes(planner.reduction.dtype))
        most = min(4, ceil_div(column.extent, lanes))
        vectors = chooser.pick("vectors", list(range(most, 0, -1)))
        sizes = {axis.name: 1 for axis in self._others} | {column.name: vectors * lanes}
        blocks = sizes | {column.name: vectors * lanes * chooser.pick("panels", (1, 2, 4))}
        if row:
            most = _MOST_ROWS if row.is_free else min(row.extent, _MOST_ROWS)
            fitting = [n for n in range(most, 1, -1) if self._spare(n, vectors) >= 0] or [1]
            sizes[row.name] = rows = chooser.pick("rows", fitting)
            blocks[row.name] = ceil_div(chooser.pick("block_rows", _BLOCK_ROWS), rows) * rows
        extents = {axis.name: axis.extent for axis in planner.spatial}
        order = planner.reduction.reduce_axes
        packings = [Packing.PANEL if self._is_weight(a) else Packing.NONE for a in planner.accesses]
        return TilePlan(
            tile=Tile(column, lanes, vectors, column, row, sizes, extents),
            others=tuple(self._others),
            blocks=blocks,
            columns_outside=False,
            columns_inside=False,
            copies=tuple((packing, When.ONCE) for packing in packings),
            stored=tuple(access.dtype for access in planner.accesses),
            reduce_order=order,
            reduce_block=None,
            unroll=1 if self._dots else order[-1].extent,
            dynamic=chooser.pick("threads", ("dynamic", "static")) == "dynamic",
        )

    def _spare(self, rows: int, vectors: int) -> int:
        """Registers that are left beside the innermost sums, the words and their codes."""
        of_each_vector = rows + (2 if self._dots else 3)
        return self._arch.vector_registers - vectors * of_each_vector - 2

    def _apply(self, plan: TilePlan, trace: Trace) -> Callable[[], None]:
        def arrange_with_dots() -> None:
            assert dots
            arrange_sums()
            inner = [f"{axis.name}.0" for axis in dots.reduce_axes]
            arrange_tile(trace, dots.name, plan, inner, 0, is_store=False)
            for axis, loop in zip(dots.reduce_axes, inner, strict=True):
                trace.apply(unroll, dots.name, loop, axis.extent)
            [host] = trace.program.consumers(dots.name)
            trace.apply(compute_at, dots.name, host.name, f"{host.reduce_axes[0].name}.0")

        if dots := self._dots:
            [words], reads = self._weights, accesses(trace.program, dots)
            layout = packed_layout(words, Packing.PANEL, plan)
            trace.apply(stage_read, dots.name, reads.index(words), layout, f"{dots.name}_in")
        arrange_sums = apply_tile_plan(self._planner, plan, trace)
        return arrange_with_dots if dots else arrange_sums

    def _outline(self, plan: TilePlan) -> Outline:
        planner, tile, inner = self._planner, plan.tile, self._inner
        rows, vectors = tile.sizes[tile.row.name] if tile.row else 1, tile.vectors
        extents = tuple(axis.extent for axis in planner.spatial)
        blocks = tuple(plan.blocks[axis.name] for axis in planner.spatial)
        tiles = math.prod(ceil_div(axis.extent, tile.sizes[axis.name]) for axis in planner.spatial)
        runs, steps = (
            tiles * plan.reduce_order[0].extent,
            math.prod(a.extent for a in inner.reduce_axes[-2:]),
        )
        sums = rows * vectors
        product = intrinsic.slots if (intrinsic := intrinsic_of(inner, self._arch)) else 1
        aside = steps * vectors * _UNPACKING_SLOTS["integers" if self._dots else "floats"]
        aside += sums * _SCALING_SLOTS * bool(self._dots)
        spilled = max(sums - self._spare(rows, vectors), 0) * bool(self._dots)
        weights = sum(access.elements * access.dtype.size for access in self._weights)
        # A free number of rows is often one, and then only the vectors' sums are in flight.
        alone = (
            runs
            * steps
            * rows
            * _SUMS_IN_FLIGHT
            * _ONE_ROW_WEIGHT
            * bool(tile.row and tile.row.is_free)
        )
        return Outline(
            operations=runs * (steps * max(sums * product, _SUMS_IN_FLIGHT) + _SIDE_PORTS * aside)
            + alone,
            loads=runs * (steps * (rows + vectors / 2) + 2 * rows + vectors + 2 * spilled),
            overhead=tiles * (sums * 2 + 20) + runs * (1 + spilled / 2),
            l1_fill_bytes=weights,
            l2_fill_bytes=weights,
            busiest_share=expected_share(planner.spatial, blocks, planner.threads, plan.dynamic),
            pieces=count_pieces(extents, blocks),
            dynamic=False,
            traits=(-4, tile.lanes, vectors, rows, sums, *blocks[-2:], plan.dynamic),
        )
