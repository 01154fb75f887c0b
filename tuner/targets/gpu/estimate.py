"""What a schedule will make a GPU do, and how long that takes on a typical one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tuner.ir.sizes import ceil_div
from tuner.targets.gpu.architectures import Gpu

WARP = 32
"""How many threads issue together, on any GPU as far as the estimate goes."""
UNIT_REGISTERS = 1 << 16
_UNIT_BLOCKS = 32
_SCHEDULERS = 4
_CYCLES_PER_MS = 1.6e6
_LAUNCH_CYCLES = 3000
_BLOCK_START_CYCLES = 40
_WAIT_CYCLES = 500
_L2_BYTES_PER_CYCLE = 28
_STALLS = 0.5
"""What a scheduler with one warp loses to waiting, relative to its work."""
_UNHIDDEN = 0.25
"""The share of the lesser costs that overlapping with the greatest does not hide."""
_DOUBT = 32
"""Rates unproven code behind the rest, and keeps its own order. Trials teach the model better."""
_DESCRIBED_KERNELS = 3
_TRAITS = 10


@dataclass(frozen=True)
class GpuOutline:
    """One launch."""

    blocks: int
    threads: int
    registers: int
    shared_bytes: int
    instructions: float
    """For each thread."""
    cache_cycles: float
    """For each block: how long its accesses hold the first-level cache and the shared memory."""
    fetched_bytes: float
    """For each block, in whole sectors."""
    coalescing: float
    """The part of what a warp's accesses fetch that they use."""
    memory_bytes: int
    waits: float
    """A thread's trips to memory that each start after the one before."""
    computes_meanwhile: bool
    traits: tuple[float, ...]
    """The decisions as numbers, for the learned model alone."""
    is_unproven: bool = False
    """Whether it uses an instruction that has not run on hardware."""


def gpu_features(outlines: Sequence[GpuOutline], gpu: Gpu) -> list[float]:
    """The estimate's logarithm, then the first launches. Costs are relative, to carry over."""
    total, row = 0.0, list[float]()
    for number, outline in enumerate(outlines):
        costs, occupancy, waves = _costs(outline, gpu)
        total += max(costs) + _UNHIDDEN * (sum(costs) - max(costs)) + _LAUNCH_CYCLES
        if number < _DESCRIBED_KERNELS:
            row += [cost / max(costs) for cost in costs]
            row += [occupancy, waves, waves / math.ceil(waves), outline.coalescing, outline.threads]
            row += [*outline.traits, *[0.0] * (_TRAITS - len(outline.traits))]
    total *= _DOUBT if any(outline.is_unproven for outline in outlines) else 1
    return [round(float(number), 5) for number in (math.log(total / _CYCLES_PER_MS), *row)]


def _costs(outline: GpuOutline, gpu: Gpu) -> tuple[tuple[float, ...], float, float]:
    """The busiest unit's cycles that overlap, its occupancy, and the waves of blocks."""
    slots = ceil_div(outline.threads, WARP) * WARP
    resident = min(
        _UNIT_BLOCKS,
        gpu.unit_threads // slots,
        UNIT_REGISTERS // (slots * outline.registers),
        gpu.unit_bytes // max(outline.shared_bytes, 1),
    )
    resident, own = max(resident, 1), ceil_div(outline.blocks, gpu.units)
    warps = min(resident, own) * slots / WARP
    issue = slots * outline.instructions / gpu.unit_lanes + _BLOCK_START_CYCLES
    alone, waiting = issue * max(_SCHEDULERS * WARP / slots, 1), outline.waits * _WAIT_CYCLES
    costs = (
        own * issue * (1 + _STALLS * _SCHEDULERS / warps),
        own * outline.cache_cycles,
        own * outline.fetched_bytes / _L2_BYTES_PER_CYCLE,
        outline.memory_bytes / gpu.units / gpu.memory_bytes_per_cycle,
        ceil_div(own, resident)
        * (max(alone, waiting) if outline.computes_meanwhile else alone + waiting),
    )
    return costs, warps * WARP / gpu.unit_threads, outline.blocks / (gpu.units * resident)
