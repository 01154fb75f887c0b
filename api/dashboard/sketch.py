"""The curve as SVG paths, which show while the browser starts plotly.js. That can take seconds."""

import math
from dataclasses import dataclass

from tuner.tuning.curves import Curves

_SIZE = 1000


@dataclass(frozen=True)
class Sketch:
    dots: str
    best: str
    levels: dict[str, int]
    lowest_ms: float
    highest_ms: float


def sketch(found: Curves, trials: int, roofline_ms: float | None) -> Sketch:
    levels = {"default": found.default_ms} | ({"roofline": roofline_ms} if roofline_ms else {})
    times = [*levels.values(), *(dot.ms for dot in found.dots)]
    lowest, highest = min(times), max(times)

    def y(ms: float) -> int:
        return round(_SIZE * math.log(highest / ms) / (math.log(highest / lowest) or 1))

    steps = (f"H{_SIZE * dot.trial // trials}V{y(dot.ms)}" for dot in found.best)
    return Sketch(
        "".join(f"M{_SIZE * dot.trial // trials} {y(dot.ms)}h0" for dot in found.dots),
        f"M0 {y(found.default_ms)}{''.join(steps)}H{_SIZE}",
        {name: y(ms) for name, ms in levels.items()},
        lowest,
        highest,
    )
