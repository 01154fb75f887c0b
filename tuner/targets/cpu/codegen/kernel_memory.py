"""Where a kernel's functions find each buffer."""

from collections.abc import Iterable
from functools import reduce

from tuner.codegen.memory_plan import end_to_end
from tuner.ir import loops
from tuner.ir.loops import Allocate, Buffer, Kernel, Scope, Stage
from tuner.ir.size_bounds import greatest
from tuner.ir.sizes import Size


class KernelMemory:
    def __init__(self, kernel: Kernel) -> None:
        once = [stage for stage in kernel.stages if stage.writes.scope == Scope.PREPARED]
        each_run = [stage for stage in kernel.stages if stage.writes.scope != Scope.PREPARED]
        self.parts = {"prepare": once, "run": each_run}
        self.tensors = (*kernel.inputs, *kernel.outputs, *(stage.writes for stage in once))
        """Their addresses are passed, and after them that of the free sizes' values."""
        self.symbols = kernel.symbols
        between = (stage.writes for stage in each_run if stage.writes.scope == Scope.SHARED)
        self.shared, self.shared_bytes = _lay_out(between)
        layouts = {stage.writes: _lay_out(_thread_buffers(stage)) for stage in kernel.stages}
        self.own = {result: offsets for result, (offsets, _) in layouts.items()}
        """Offsets in a thread's memory, by the stages' results."""
        self.own_bytes = {
            part: reduce(greatest, [layouts[stage.writes][1] for stage in stages] or [0])
            for part, stages in self.parts.items()
        }


def stage_parameters(stage: Stage) -> list[Buffer]:
    return [*stage.reads, stage.writes, *stage.also_writes, *_thread_buffers(stage)]


def _lay_out(buffers: Iterable[Buffer]) -> tuple[dict[Buffer, Size], Size]:
    return end_to_end({buffer: buffer.bytes for buffer in buffers})


def _thread_buffers(stage: Stage) -> list[Buffer]:
    allocated = (inner.buffer for inner in loops.walk(stage.body) if isinstance(inner, Allocate))
    return list(dict.fromkeys(buffer for buffer in allocated if buffer.scope == Scope.THREAD))
