"""Tables and numbers, as the commands print them."""

import math
import time
from collections.abc import Sequence

from tuner.schema.job import Job, JobTask

_LAST_S = 2**37
"""A log may claim any time."""


def table(rows: Sequence[Sequence[object]]) -> str:
    cells = [list(map(str, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def milliseconds(value: float | None) -> str:
    return "-" if value is None else f"{value:.4g} ms" if value < 1e4 else f"{value:.0f} ms"


def day(seconds: float | None) -> str:
    """Since 1970."""
    return (
        time.strftime("%Y-%m-%d", time.localtime(seconds)) if seconds and seconds < _LAST_S else "-"
    )


def speed_up(default_ms: float | None, best_ms: float | None) -> str:
    return f"{default_ms / best_ms:.2f}x" if default_ms and best_ms else "-"


def interval(ends: Sequence[float]) -> str:
    """Rounded outwards."""
    return f"({math.floor(ends[0] * 100) / 100:.2f} to {math.ceil(ends[1] * 100) / 100:.2f})"


def gain(of: Job | JobTask) -> str:
    figure = speed_up(of.default_ms, of.best_ms)
    if of.speed_up_interval:
        return f"{figure} {interval(of.speed_up_interval)}"
    return figure if of.best_ms == of.default_ms else f"{figure} so far"


def printable(name: str) -> str:
    """A model's names may hold control characters, which a terminal would obey."""
    return name if name.isprintable() else repr(name)
