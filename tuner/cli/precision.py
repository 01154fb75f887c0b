"""What `tune` and `compile` print of a choice of precisions."""

from collections import Counter

from tuner.cli.text import milliseconds, printable, speed_up, table
from tuner.runtime.manifest import PrecisionInfo
from tuner.schema.precision import PrecisionPlan


def print_plan(plan: PrecisionPlan) -> None:
    rows: list[tuple[object, ...]] = [("layer", "precision", "float32", "chosen")]
    rows += [
        (f"{n} {own.layer}", own.precision, *map(milliseconds, (own.float32_ms, own.ms)))
        for n, own in enumerate(plan.layers, 1)
    ]
    print(table(rows), end="\n\n")
    mixes = [(f"{mix.error:.3g}", speed_up(plan.float32_ms, mix.ms)) for mix in plan.frontier]
    print(table([("error", "speed-up of the layers"), *mixes]), end="\n\n")
    print(_verdict(plan.error, plan.tolerance), end="\n\n")


def print_precisions(info: PrecisionInfo) -> None:
    counts = Counter(info.layers)
    rows = [
        (printable(precision), printable(layer), f"x{n}")
        for (layer, precision), n in counts.items()
    ]
    print(table(rows) if rows else "no layer can take a lower precision")
    print(_verdict(info.error, info.tolerance))


def _verdict(error: float, tolerance: float) -> str:
    return f"the error on the samples is at most {error:.3g}, within the tolerance of {tolerance:g}"
