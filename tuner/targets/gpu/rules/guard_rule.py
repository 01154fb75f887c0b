"""The rule for a reduction whose terms count only within bounds that are data.

Each thread owns one result, or for a scatter a stretch of them, and visits its terms in order. So
no update needs an atomic, and the last of several wins as it does on a processor.
"""

import math
from dataclasses import dataclass

from tuner.costmodel.operations import operation_slots
from tuner.ir.program import Program, byte_size
from tuner.ir.sizes import ceil_div
from tuner.ir.value import reads
from tuner.schedule.loop_steps import compute_at
from tuner.schedule.program_steps import stage_write
from tuner.schedule.trace import Trace
from tuner.search.chooser import Chooser
from tuner.targets.gpu.architectures import Gpu
from tuner.targets.gpu.estimate import WARP, GpuOutline
from tuner.targets.gpu.rules.nests import NestPlan, fitting, spread

_BLOCK_SIZES = (128, 256, 64, 32)
_STRETCHES = (1, 4, 16, 64, 256)
_REGISTERS = 40
_BOUND_INSTRUCTIONS = 8


@dataclass(frozen=True)
class GuardPlan:
    sizes: dict[str, int]
    """A thread's stretch of each scattered axis."""
    counts: dict[str, int]
    """A block's threads along each axis that they share."""


class GuardRule:
    def __init__(self, program: Program, gpu: Gpu) -> None:
        [statement] = program.statements
        self.name, self._statement, self._gpu = statement.name, statement, gpu
        self._targets = [axis for axis in statement.axes if axis.name in statement.bounded_axes]
        # Each stretch looks at every update, so stretches must not grow in number with a size.
        self._shared = [a for a in statement.axes if not (a.is_free and a in self._targets)]
        self._bytes = sum(map(byte_size, program.tensors()))

    def plan(self, chooser: Chooser) -> GuardPlan:
        sizes = {axis.name: 1 for axis in self._shared}
        for axis in [own for own in self._targets if own in self._shared][:1]:
            stretches = chooser.pick("stretches", fitting(_STRETCHES, axis.extent))
            sizes[axis.name] = ceil_div(axis.extent, stretches)
        allowed = (size for size in _BLOCK_SIZES if size <= self._gpu.block_threads)
        threads = chooser.pick("threads", fitting(allowed, self._owners(sizes)))
        return GuardPlan(sizes, spread(self._shared, threads, sizes))

    def apply(self, plan: GuardPlan, trace: Trace) -> None:
        statement, nest, sums = self._statement, NestPlan(self.name), f"{self.name}_sum"
        is_staged = bool(self._shared and not self._targets)
        if is_staged:
            trace.apply(stage_write, self.name, sums)
        for name, size in plan.sizes.items():
            nest.tile(name, plan.counts[name] * size, size)
            nest.blocks(name)
        thread_loops = [nest.threads(name, count) for name, count in plan.counts.items()]
        for axis in (*(() if is_staged else statement.reduce_axes), *statement.axes):
            nest.serial(axis.name)
        nest.apply(trace)
        if is_staged:
            trace.apply(compute_at, sums, self.name, thread_loops[-1])

    def outline(self, plan: GuardPlan) -> GpuOutline:
        statement, threads = self._statement, math.prod(plan.counts.values())
        owners = self._owners(plan.sizes)
        own, terms = math.prod(statement.extents) / owners, statement.work / owners
        looks = statement.terms if self._targets else terms
        accesses = own + looks + terms * len(reads(statement.body))
        steps = (ceil_div(a.extent, plan.sizes[a.name] * plan.counts[a.name]) for a in self._shared)
        return GpuOutline(
            blocks=math.prod(steps),
            threads=threads,
            registers=_REGISTERS,
            shared_bytes=0,
            instructions=own
            + looks * _BOUND_INSTRUCTIONS
            + terms * operation_slots(statement.body),
            cache_cycles=accesses * ceil_div(threads, WARP),
            fetched_bytes=(own + terms) * threads * statement.dtype.size,
            coalescing=1,
            memory_bytes=self._bytes,
            waits=own + terms,
            computes_meanwhile=False,
            traits=(threads / WARP, own),
        )

    def _owners(self, sizes: dict[str, int]) -> int:
        return math.prod(ceil_div(axis.extent, sizes[axis.name]) for axis in self._shared)
