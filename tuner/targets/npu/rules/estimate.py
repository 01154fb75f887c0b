"""About how many cycles a plan keeps each queue busy, and how long they take together."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tuner.ir.sizes import ceil_div
from tuner.targets.npu.architectures import Config
from tuner.targets.npu.isa import PIPELINE_CYCLES, ROW_CYCLES, WORD_BYTES, Scratchpad
from tuner.targets.npu.rules.plan import Plan, Planner, box

_UNHIDDEN = 0.02
"""The share of the lesser queues' work that overlapping does not hide."""


@dataclass(frozen=True)
class Outline:
    cycles: float
    traits: tuple[float, ...] = ()
    """For the learned model alone."""


def outline(planner: Planner, plan: Plan) -> Outline:
    layer, config, sizes = planner.layer, planner.config, plan.sizes
    counts = {axis.name: ceil_div(axis.extent, sizes[axis.name]) for axis in layer.sums.all_axes}
    steps, columns = math.prod(counts.values()), counts[layer.column.name]
    tiles = steps // counts[layer.depth.name]
    entries = ceil_div(layer.column.extent, config.block) * math.prod(a.extent for a in layer.rows)
    computing = entries * (layer.sums.terms // config.words + 1) + (steps + tiles) * PIPELINE_CYCLES

    once = {Scratchpad.INPUT: tiles // columns, Scratchpad.WEIGHT: columns}
    loads = {own: _load_cycles(planner, plan, own) for own in planner.sides}
    kept = sum(loads[own] * once[own] for own in loads if own == plan.kept)
    each_step = sum(cycles for own, cycles in loads.items() if own != plan.kept)
    axes = *layer.rows, layer.column
    each_tile = _transfer_cycles([sizes[a.name] for a in axes], [a.extent for a in axes], config)

    # What overlaps runs beside the matrix unit, but for its first or its last part.
    alone, beside = computing + kept, [0.0]
    ends = each_step * plan.overlaps_loads + each_tile * plan.overlaps_stores
    for overlaps, cycles in (
        (plan.overlaps_loads, each_step * (steps - plan.overlaps_loads)),
        (plan.overlaps_stores, each_tile * (tiles - plan.overlaps_stores)),
    ):
        alone += cycles * (not overlaps)
        beside.append(cycles * overlaps)
    total = max(alone, *beside) + _UNHIDDEN * sum(beside) + ends
    shares = (cycles / computing for cycles in (kept, each_step * steps, each_tile * tiles, ends))
    choices = plan.columns_outside, plan.overlaps_loads, plan.overlaps_stores
    return Outline(total, (*shares, *choices, tiles, steps, *(sizes[a.name] for a in axes[::-1])))


def _load_cycles(planner: Planner, plan: Plan, scratchpad: Scratchpad) -> float:
    side, layer = planner.sides[scratchpad], planner.layer
    extents = box(side, planner.covered(plan, scratchpad))
    # As the host lays them out: inputs end with their depth, and weights with their window.
    is_input, depth = scratchpad == Scratchpad.INPUT, side.own_dimension(layer.depth.name)
    column = side.own_dimension(layer.column.name)
    order = sorted(
        range(len(extents)), key=lambda d: (d == depth) if is_input else (d != column, d != depth)
    )
    part, whole = [extents[d] for d in order], [side.operand.extents[d] for d in order]
    if not is_input:
        block = planner.config.block
        part, whole = ([ceil_div(n[0], block), n[1] * block, *n[2:]] for n in (part, whole))
    return _transfer_cycles(part, whole, planner.config)


def _transfer_cycles(part: Sequence[int], whole: Sequence[int], config: Config) -> float:
    """A transfer has rows, each of which is contiguous."""
    rest = [(min(own, extent), extent) for own, extent in zip(part, whole, strict=True)]
    runs = []
    for _ in ("length", "rows"):
        runs.append(1)
        while rest:
            own, extent = rest.pop()
            runs[-1] *= own
            if own < extent:
                break
    (length, rows), transfers = runs, math.prod(own for own, _ in rest)
    row_cycles = ROW_CYCLES + length * WORD_BYTES / config.bus_bytes
    return transfers * (config.latency_cycles + PIPELINE_CYCLES + rows * row_cycles)


def features(outlines: Sequence[Outline], config: Config) -> list[float]:
    ms = sum(own.cycles for own in outlines) / config.megahertz / 1e3
    traits = [trait for own in outlines for trait in own.traits]
    return [round(float(number), 5) for number in (math.log(ms), *traits)]
