"""Prints a task's stages as GPU kernels, and says how to launch each."""

from dataclasses import dataclass

from tuner.codegen.c_helpers import Helpers
from tuner.codegen.kernel_source import KernelSource, stage_name
from tuner.codegen.memory_plan import end_to_end
from tuner.ir.loops import Kernel, Scope, Stage, SumFragments, walk
from tuner.ir.sizes import Size, value_of
from tuner.targets.gpu.codegen.dialect import Dialect, read_prelude
from tuner.targets.gpu.codegen.printer import StagePrinter
from tuner.targets.gpu.intrinsics import MMA
from tuner.targets.gpu.lower.block import iterations
from tuner.targets.gpu.lower.pipeline import grid_of

_COMMON_PRELUDE = read_prelude("prelude.c.in")
_FOR_SIZES = {"tt_sizes": read_prelude("sizes.c.in").rstrip()}


@dataclass(frozen=True)
class StageLaunch:
    function: str
    blocks: Size
    threads: int
    arguments: list[tuple[int | None, Size]]
    """A position among the tensors, or None for the scratch memory, and a byte offset."""


@dataclass(frozen=True)
class GpuKernelSource(KernelSource):
    preparing: list[StageLaunch]
    running: list[StageLaunch]


def print_gpu_kernel(kernel: Kernel, dialect: Dialect, symbol: str) -> GpuKernelSource:
    helpers = Helpers(f"{dialect.prelude}\n{_COMMON_PRELUDE}", "", dialect.float32_suffix)
    once = [stage for stage in kernel.stages if stage.writes.scope == Scope.PREPARED]
    each_run = [stage for stage in kernel.stages if stage.writes.scope != Scope.PREPARED]
    tensors = (*kernel.inputs, *kernel.outputs, *(stage.writes for stage in once))
    scratch = (
        own
        for stage in each_run
        for own in (stage.writes, *stage.also_writes)
        if own.scope == Scope.SHARED
    )
    offsets, scratch_bytes = end_to_end({buffer: buffer.bytes for buffer in scratch})

    def functions(stages: list[Stage], sizes: tuple[str, ...]) -> str:
        lines = (
            StagePrinter(helpers, dialect, s, sizes).kernel(stage_name(symbol, s)) for s in stages
        )
        return "\n\n".join(map("\n".join, lines))

    def launch(stage: Stage) -> StageLaunch:
        blocks, threads = grid_of(stage)
        arguments: list[tuple[int | None, Size]] = [
            (None, offsets[buffer]) if buffer in offsets else (tensors.index(buffer), 0)
            for buffer in (*stage.reads, stage.writes, *stage.also_writes)
        ]
        arguments += [(len(tensors), 0)] * (bool(kernel.symbols) and stage in each_run)
        return StageLaunch(stage_name(symbol, stage), iterations(blocks), threads.extent, arguments)

    prepare, run = functions(once, ()), functions(each_run, kernel.symbols)
    used = {buffer for stage in each_run for buffer in (*stage.reads, stage.writes)}
    return GpuKernelSource(
        helpers=helpers.definitions()
        | _intrinsics(kernel)
        | (_FOR_SIZES if kernel.symbols else {}),
        prepare=prepare,
        run=run,
        preparing=list(map(launch, once)),
        running=list(map(launch, each_run)),
        prepared={stage.statement: value_of(stage.writes.bytes) for stage in once},
        read_when_running=[at for at, buffer in enumerate(tensors) if buffer in used],
        shared_bytes=scratch_bytes,
    )


def _intrinsics(kernel: Kernel) -> dict[str, str]:
    statements = (inner for stage in kernel.stages for inner in walk(stage.body))
    used = {inner.intrinsic for inner in statements if isinstance(inner, SumFragments)}
    return {f"tt_{own.name}": own.definition for own in MMA if own.name in used}
