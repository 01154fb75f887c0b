"""What a schedule will make a processor do, and how long that takes on a typical core."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY

from tuner.base.immutable import immutable
from tuner.targets.cpu.architectures import Architecture

_CYCLES_PER_MS = 3e6
_OPERATION_LATENCY = 4
_L1_FILL_BYTES_PER_CYCLE = 32
_L2_FILL_BYTES_PER_CYCLE = 12
_BARRIER_CYCLES = 2500
_DYNAMIC_PIECE_CYCLES = 150
_UNHIDDEN = 0.25
"""The share of the lesser costs that overlapping with the greatest does not hide."""
_DESCRIBED_GROUPS = 3
_TRAITS = 20


@immutable
class Outline:
    """One group of statements. Counts are totals over all threads."""

    _: KW_ONLY
    operations: float
    """Arithmetic slots in the innermost loops, idle lanes included."""
    loads: float
    dependent_steps: float = 0
    """Operations in a row that each wait for the one before."""
    overhead: float
    """Slots outside the innermost loops: starting and storing tiles, and loop control."""
    copying: float = 0
    """Slots spent packing operands."""
    l1_fill_bytes: float
    l2_fill_bytes: float
    busiest_share: float
    """The part of the work that falls to the busiest thread."""
    pieces: int
    dynamic: bool
    barriers: int = 0
    traits: tuple[float, ...]
    """The decisions as numbers, for the learned model alone."""


def cycles(outline: Outline, arch: Architecture) -> tuple[float, ...]:
    """The costs that overlap: arithmetic, loads, latency, and filling each cache."""
    # Many processors have one 512-bit unit, or split such an instruction in two.
    slot = 0.75 if arch.vector_bytes > 32 else 0.5
    return (
        outline.operations * slot,
        outline.loads * slot,
        outline.dependent_steps * _OPERATION_LATENCY,
        outline.l1_fill_bytes / _L1_FILL_BYTES_PER_CYCLE,
        outline.l2_fill_bytes / _L2_FILL_BYTES_PER_CYCLE,
    )


def estimate_ms(outlines: Sequence[Outline], arch: Architecture) -> float:
    total = 0.0
    for outline in outlines:
        costs = cycles(outline, arch)
        work = max(costs) + _UNHIDDEN * (sum(costs) - max(costs))
        work += outline.overhead + outline.copying
        work += outline.dynamic * outline.pieces * _DYNAMIC_PIECE_CYCLES
        total += work * outline.busiest_share + (1 + outline.barriers) * _BARRIER_CYCLES
    return total / _CYCLES_PER_MS


def log_estimate(outlines: Sequence[Outline], arch: Architecture) -> float:
    return round(math.log(estimate_ms(outlines, arch)), 5)


def features(outlines: Sequence[Outline], arch: Architecture) -> list[float]:
    """The estimate's logarithm, then the first groups. Costs are relative, to carry over."""
    row = [log_estimate(outlines, arch)]
    for outline in outlines[:_DESCRIBED_GROUPS]:
        arithmetic, *others = cycles(outline, arch)
        costs = (*others, outline.overhead, outline.copying)
        row += [cost / max(arithmetic, 1) for cost in costs]
        row += [outline.busiest_share, outline.pieces, outline.dynamic, outline.barriers]
        row += [*outline.traits, *[0.0] * (_TRAITS - len(outline.traits))]
    return [round(number * 1e5) / 1e5 for number in row]
