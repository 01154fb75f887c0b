"""Reads interleaved timings: how two schedules compare, and which one wins."""

import math
import statistics
from collections.abc import Sequence

Samples = Sequence[float]
_SMALLEST_GAIN = 0.01


def ratio(ours: Samples, theirs: Samples) -> float:
    """Taken round by round, so that the machine's drift cancels."""
    return statistics.median(a / b for a, b in zip(ours, theirs, strict=True))


def spread(samples: Samples) -> float:
    """The interquartile range as a share of the median."""
    if len(samples) < 2:
        return 0.0
    low, middle, high = statistics.quantiles(samples, n=4, method="inclusive")
    return (high - low) / middle


def beats(ours: Samples, theirs: Samples) -> bool:
    """Whether the gain is larger than both 1% and twice its standard error."""
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    # For normal noise, a median's standard error is 0.93 interquartile ranges over root n.
    noise = 2 * 0.93 * spread(ratios) / math.sqrt(len(ratios))
    return ratio(ours, theirs) < 1 - max(_SMALLEST_GAIN, noise)


def winner(samples: Sequence[Samples], favoured: Sequence[int]) -> int:
    """The fastest, unless it only ties with one of the favoured; those count in their order."""
    typical = [statistics.median(turn) for turn in zip(*samples, strict=True)]
    fastest = min(range(len(samples)), key=lambda at: ratio(samples[at], typical))
    return next((at for at in favoured if not beats(samples[fastest], samples[at])), fastest)
