"""The decisions for a layer: tiles that fit the scratchpads, what stays in them, and overlap."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from tuner.ir.program import Axis
from tuner.ir.sizes import ceil_div
from tuner.schedule.access import Access
from tuner.search.chooser import Chooser
from tuner.targets.npu.architectures import Config
from tuner.targets.npu.isa import MICRO_OPS, Scratchpad
from tuner.targets.npu.rules.layer import Layer

_MOST_SIZES = 12
"""Of a tile along one axis. Smaller ones only add instructions."""


@dataclass(frozen=True)
class Plan:
    sizes: Mapping[str, int]
    """What a tile covers of each axis."""
    columns_outside: bool
    kept: Scratchpad | None
    """The operand that is loaded whole for all tiles of the inner loops."""
    overlaps_loads: bool
    overlaps_stores: bool

    def parts(self, scratchpad: Scratchpad) -> int:
        if scratchpad == Scratchpad.ACCUMULATOR:
            return 1 + self.overlaps_stores
        return 1 + (self.overlaps_loads and scratchpad != self.kept)


class Planner:
    def __init__(self, layer: Layer, config: Config) -> None:
        self.layer, self.config = layer, config
        self.granules = {layer.column.name: config.block, layer.depth.name: config.words}
        self.sides = {Scratchpad.INPUT: layer.input, Scratchpad.WEIGHT: layer.weight}
        least = {axis.name: self.granules.get(axis.name, 1) for axis in layer.sums.all_axes}
        least |= {axis.name: axis.extent for axis in layer.window}
        self.least = Plan(least, True, None, False, False)

    def plan(self, chooser: Chooser) -> Plan:
        """Each decision offers only what fits beside those before it."""

        def among(name: str, options: Mapping[str, Plan]) -> Plan:
            return options[chooser.pick(name, [n for n, own in options.items() if self.fits(own)])]

        layer, plan = self.layer, self.least
        overlaps = {"both": (True, True), "loads": (True, False), "stores": (False, True)}
        plan = among(
            "overlap",
            {
                name: replace(plan, overlaps_loads=loads, overlaps_stores=stores)
                for name, (loads, stores) in (overlaps | {"none": (False, False)}).items()
            },
        )
        orders = {"columns": plan, "rows": replace(plan, columns_outside=False)}
        if layer.rows and layer.shares_weights:
            orders["columns, keeping weights"] = replace(plan, kept=Scratchpad.WEIGHT)
        if layer.rows:
            orders["rows, keeping inputs"] = replace(orders["rows"], kept=Scratchpad.INPUT)
        plan = among("outer", orders)
        for axis in (*reversed(layer.rows), layer.column, layer.depth):
            grown = {
                n: replace(plan, sizes={**plan.sizes, axis.name: n}) for n in self._sizes(axis)
            }
            fitting = [size for size, own in grown.items() if self.fits(own)]
            plan = grown[chooser.pick(self._decision(axis), fitting[:_MOST_SIZES])]
        return plan

    def _decision(self, axis: Axis) -> str:
        names = {self.layer.column: "columns", self.layer.depth: "depth"}
        return names.get(axis) or f"rows{self.layer.rows[::-1].index(axis)}"

    def _sizes(self, axis: Axis) -> list[int]:
        """Those that leave no needlessly short tail, largest first."""
        granule = self.granules.get(axis.name, 1)
        units = ceil_div(axis.extent, granule)
        counts = {round(1.2**n) for n in range(math.ceil(math.log(units, 1.2)))} | {units}
        return sorted({ceil_div(units, count) * granule for count in counts}, reverse=True)

    def covered(self, plan: Plan, scratchpad: Scratchpad) -> Mapping[str, int]:
        """What the operand's copy holds of each axis."""
        depth = self.layer.depth
        return {**plan.sizes, depth.name: depth.extent} if scratchpad == plan.kept else plan.sizes

    def words(self, plan: Plan, scratchpad: Scratchpad) -> int:
        if scratchpad == Scratchpad.ACCUMULATOR:
            return math.prod(plan.sizes[axis.name] for axis in self.layer.sums.axes)
        return math.prod(box(self.sides[scratchpad], self.covered(plan, scratchpad)))

    def fits(self, plan: Plan) -> bool:
        # A GEMM's own two loops take the longest. The others become its micro-ops.
        steps = sorted(size // self.granules.get(axis, 1) for axis, size in plan.sizes.items())
        return math.prod(steps[:-2]) <= MICRO_OPS and all(
            self.words(plan, own) <= self.config.room(own, plan.parts(own))
            for own in (*self.sides, Scratchpad.ACCUMULATOR)
        )


def box(side: Access, sizes: Mapping[str, int]) -> list[int]:
    """As `Access.box`, but blocks are whole where the tensor is not."""
    reaches = (sum(slope * (sizes[axis] - 1) for axis, slope in own) for own in side.slopes)
    return [1 + int(reach) for reach in reaches]
