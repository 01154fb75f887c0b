"""Arranges one statement's loops for a GPU, from how each axis is shared out."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from tuner.ir.program import Axis
from tuner.ir.sizes import ceil_div
from tuner.schedule.loop_steps import bind_threads, parallel, reorder, tile, unroll
from tuner.schedule.trace import Trace

POWERS_OF_TWO = tuple(1 << shift for shift in range(11))


@dataclass
class NestPlan:
    """Loops are added from the outside in. Those that nothing names come after the blocks'."""

    statement: str
    marks_single_steps: bool = False
    """Whether a loop of one step counts as unrolled. Sums then start before their loop."""
    _sizes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    _order: list[str] = field(default_factory=list)
    _blocks: list[str] = field(default_factory=list)
    _threads: list[tuple[str, int]] = field(default_factory=list)
    _unrolled: list[tuple[str, int]] = field(default_factory=list)

    def tile(self, axis: str, *sizes: int) -> None:
        self._sizes[axis] = sizes

    def blocks(self, axis: str) -> str:
        self._blocks.append(self._next_level(axis))
        return self._blocks[-1]

    def threads(self, axis: str, count: int) -> str:
        self._threads.append((loop := self.serial(axis), count))
        return loop

    def unrolled(self, axis: str, factor: int) -> None:
        self._unrolled.append((self.serial(axis), factor))

    def serial(self, axis: str) -> str:
        self._order.append(self._next_level(axis))
        return self._order[-1]

    def apply(self, trace: Trace) -> None:
        name, named = self.statement, (*self._blocks, *self._order)
        for axis, sizes in self._sizes.items():
            trace.apply(tile, name, axis, sizes)
        plain = (f"{axis.name}.0" for axis in trace.program.statement(name).all_axes)
        rest = [loop for loop in plain if loop not in named]
        trace.apply(reorder, name, (*self._blocks, *rest, *self._order))
        if self._blocks:
            trace.apply(parallel, name, tuple(self._blocks), False)
        if self._threads:
            trace.apply(bind_threads, name, tuple(self._threads))
        for loop, factor in self._unrolled:
            if factor > 1 or self.marks_single_steps:
                trace.apply(unroll, name, loop, factor)

    def _next_level(self, axis: str) -> str:
        level = sum(loop.startswith(f"{axis}.") for loop in (*self._blocks, *self._order))
        return f"{axis}.{level}"


def spread(axes: Sequence[Axis], threads: int, sizes: Mapping[str, int]) -> dict[str, int]:
    """Threads for each axis, the last served first. Each takes its axis's size in elements."""
    counts: dict[str, int] = {}
    for axis in reversed(axes):
        steps = ceil_div(axis.extent, sizes.get(axis.name, 1))
        is_first = not any(count > 1 for count in counts.values())
        # The fastest axis keeps whole warps; the others, tiles of equal size.
        even = ceil_div(steps, ceil_div(steps, threads))
        counts[axis.name] = threads if is_first and steps > threads else even
        threads //= counts[axis.name]
    return dict(reversed(counts.items()))


def fitting(options: Iterable[int], extent: int, unit: int = 1) -> list[int]:
    """Those of which half would not cover the extent, at `unit` elements each; else the least."""
    options = list(options)
    return [option for option in options if option * unit < 2 * extent] or [min(options)]
