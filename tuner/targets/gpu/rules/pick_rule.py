"""The rule for picks: a block takes each row, and its threads share the candidates."""

import math

from tuner.ir.program import Statement, extents_of
from tuner.ir.value import FALSE
from tuner.schedule.loop_steps import bind_threads, parallel
from tuner.schedule.trace import Trace
from tuner.search.chooser import Chooser
from tuner.targets.gpu.architectures import Gpu
from tuner.targets.gpu.estimate import WARP, GpuOutline
from tuner.targets.gpu.lower.share_picks import USUAL_THREADS
from tuner.targets.gpu.rules.nests import fitting

_BLOCK_SIZES = (256, 128, 64, 32, 512, 1024)
_REGISTERS = 40
_STEP_INSTRUCTIONS = 12
_BARRIER_INSTRUCTIONS = 30


class PickRule:
    """Its plan is a block's threads."""

    def __init__(self, statement: Statement, gpu: Gpu) -> None:
        assert statement.pick
        self.name, self._gpu, self._pick = statement.name, gpu, statement.pick
        self._rows = statement.axes[:-1] if statement.pick.count != 1 else statement.axes
        self._ranks = statement.axes[len(self._rows) :]
        self._count, self._extent = extents_of((statement.pick.count, statement.pick.extent))

    def plan(self, chooser: Chooser) -> int:
        allowed = (size for size in _BLOCK_SIZES if size <= self._gpu.block_threads)
        options = fitting(allowed, self._extent) if self._ranks else [USUAL_THREADS]
        return chooser.pick("threads", options)

    def apply(self, plan: int, trace: Trace) -> None:
        if self._rows:
            trace.apply(parallel, self.name, tuple(f"{a.name}.0" for a in self._rows), False)
        for rank in self._ranks:
            trace.apply(bind_threads, self.name, ((f"{rank.name}.0", plan),))

    def outline(self, plan: int) -> GpuOutline:
        rows, key = math.prod(axis.extent for axis in self._rows), self._pick.args[1].dtype.size
        listed, looks = min(2 * (self._count + plan), self._extent), self._extent / plan
        sorts = 1 + math.log(self._extent / listed)
        barriers = sorts * math.log2(listed + 1) ** 2 / 2
        steps = looks + barriers * listed / (2 * plan)
        barriers += looks + self._count * (self._pick.args[3] != FALSE)
        return GpuOutline(
            blocks=rows,
            threads=plan,
            registers=_REGISTERS,
            shared_bytes=min(listed * (key + 4), self._gpu.block_bytes),
            instructions=steps * _STEP_INSTRUCTIONS + barriers * _BARRIER_INSTRUCTIONS,
            cache_cycles=4 * steps * plan / WARP,
            fetched_bytes=self._extent * key,
            coalescing=1,
            memory_bytes=rows * self._extent * key,
            waits=looks,
            computes_meanwhile=False,
            traits=(plan / WARP,),
        )
