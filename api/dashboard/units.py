"""Numbers with their units, as the pages show them."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime

NOTHING = "\N{EN DASH}"
_SPACE = "\N{NO-BREAK SPACE}"
_SPANS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))


def time_unit(ms: float) -> tuple[str, float]:
    """The unit that suits a kernel's time, and how many of it make a millisecond."""
    return ("µs", 1e3) if ms < 1 else ("ms", 1) if ms < 1e3 else ("s", 1e-3)


def kernel_time(ms: float | None) -> str:
    if not ms:
        return NOTHING
    unit, scale = time_unit(ms)
    return quantity(ms * scale, unit)


def quantity(value: float | None, unit: str) -> str:
    """With three digits, or all those before the point."""
    if not value:
        return NOTHING
    return f"{value:,.{max(2 - math.floor(math.log10(value)), 0)}f}{_SPACE}{unit}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return NOTHING
    left, parts = round(seconds), list[str]()
    for unit, length in _SPANS:
        if parts or left >= length or length == 1:
            parts.append(f"{left // length}{_SPACE}{unit}")
            left %= length
    return " ".join(part for at, part in enumerate(parts[:2]) if not at or part[0] != "0")


def age(moment: datetime) -> str:
    seconds = (datetime.now(UTC) - moment).total_seconds()
    return "just now" if seconds < 60 else f"{duration(seconds).split(' ')[0]} ago"


def day(seconds: float | None) -> str:
    """From seconds since 1970. A log may claim any."""
    return (
        f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d}"
        if seconds and seconds < 2**37
        else NOTHING
    )


def times(ratio: float | None) -> str:
    return f"{ratio:.2f}\N{MULTIPLICATION SIGN}" if ratio else NOTHING


def speed_up(default_ms: float | None, best_ms: float | None) -> str:
    return times(default_ms and best_ms and default_ms / best_ms)


def interval(ends: Sequence[float]) -> str:
    """Rounded outwards."""
    return f"{times(math.floor(ends[0] * 100) / 100)} to {times(math.ceil(ends[1] * 100) / 100)}"


def percent(share: float | None) -> str:
    return NOTHING if share is None else f"{share:.1%}" if 0 < share < 0.1 else f"{share:.0%}"


def counted(count: int, noun: str) -> str:
    return f"{count:,}{_SPACE}{noun}{'s' * (count != 1)}"


FILTERS = kernel_time, quantity, duration, age, day, times, speed_up, interval, percent, counted
