"""A schedule as a row of numbers. Stored rows are used only under the same version."""

import math
from collections.abc import Sequence

from tuner.base.cpus import Architecture
from tuner.costmodel.estimate import cycles, estimate_ms
from tuner.costmodel.outline import Outline

FEATURES_VERSION = 2
_DESCRIBED_GROUPS = 3
_TRAITS = 20


def features(outlines: Sequence[Outline], arch: Architecture) -> list[float]:
    """The estimate's logarithm, then the first groups. Costs are relative, to carry over."""
    row = [math.log(estimate_ms(outlines, arch))]
    for outline in outlines[:_DESCRIBED_GROUPS]:
        arithmetic, *others = cycles(outline, arch)
        costs = (*others, outline.overhead, outline.copying)
        row += [cost / max(arithmetic, 1) for cost in costs]
        row += [outline.busiest_share, outline.pieces, outline.dynamic, outline.barriers]
        row += [*outline.traits, *[0.0] * (_TRAITS - len(outline.traits))]
    return [round(float(number), 5) for number in row]
