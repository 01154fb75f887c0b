"""Prints a kernel: the host's stages in C, and the accelerator's as tables of instructions."""

from collections.abc import Iterator
from dataclasses import replace

from tuner.codegen.c_printer import indented
from tuner.ir.loops import Kernel, Stage, Stmt
from tuner.targets.cpu.codegen.kernel import CpuKernelSource, print_kernel
from tuner.targets.cpu.codegen.stage_cost import stage_cost
from tuner.targets.cpu.codegen.steered import SteeredPrinter
from tuner.targets.npu.architectures import Npu
from tuner.targets.npu.codegen.module import DECLARATIONS
from tuner.targets.npu.lower.instructions import select_instructions
from tuner.targets.npu.lower.pipeline import is_offloaded

_MICRO_OPS_A_LINE = 6


def print_npu_kernel(kernel: Kernel, arch: Npu, symbol: str) -> CpuKernelSource:
    source = print_kernel(kernel, arch.host, symbol, _NpuPrinter(kernel, arch))
    return replace(source, helpers=source.helpers | {"tt_npu": DECLARATIONS})


class _NpuPrinter(SteeredPrinter):
    def __init__(self, kernel: Kernel, arch: Npu) -> None:
        super().__init__(arch.host)
        self._config, self._stages = arch.config, {id(stage.body): stage for stage in kernel.stages}

    def stage_body(self, body: Stmt, has_sizes: bool) -> Iterator[str]:
        stage = self._stages[id(body)]
        if is_offloaded(body):
            yield from self._stream(stage)
            return
        cycles = stage_cost(stage).operations // self._config.host_operations + 1
        yield f"tt_npu_cycles += {cycles};"
        yield from super().stage_body(body, has_sizes)

    def _stream(self, stage: Stage) -> Iterator[str]:
        instructions, micro_ops, tensors = select_instructions(stage, self._config)
        yield "static const uint64_t tt_micro_ops[] = {"
        for start in range(0, len(micro_ops), _MICRO_OPS_A_LINE):
            yield " " + "".join(
                f" {own:#014x}," for own in micro_ops[start : start + _MICRO_OPS_A_LINE]
            )
        yield from ("};", "static const tt_npu_instruction tt_stream[] = {")
        for own in instructions:
            high, low = divmod(own.encoded(), 1 << 64)
            yield f"  {{{low:#018x}, {high:#018x}}}, /* {own} */"
        yield from ("};", "const tt_npu_tensor tt_tensors[TT_NPU_TENSORS] = {")
        yield "  {(char *)tt_micro_ops, sizeof tt_micro_ops, 0},"
        rows = (f"{{(char *){t.name}, {t.bytes}, {int(t is tensors[-1])}}}," for t in tensors)
        yield from (*indented(rows), "};")
        yield f"int tt_status = tt_npu_run(tt_stream, {len(instructions)}, tt_tensors);"
        yield "if (tt_status) *tt_me = tt_status;"
