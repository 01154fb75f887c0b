"""The analytic estimate. It assumes a typical core, so that it needs no measurement."""

from collections.abc import Sequence

from tuner.base.cpus import Architecture
from tuner.costmodel.outline import Outline

_CYCLES_PER_MS = 3e6
_OPERATION_LATENCY = 4
_L1_FILL_BYTES_PER_CYCLE = 32
_L2_FILL_BYTES_PER_CYCLE = 12
_BARRIER_CYCLES = 2500
_DYNAMIC_PIECE_CYCLES = 150
_UNHIDDEN = 0.25
"""The share of the lesser costs that overlapping with the greatest does not hide."""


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
