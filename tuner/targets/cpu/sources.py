"""Chooses between assembly and C for each part of a kernel, and joins them for the compiler."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

from tuner.base.dtypes import DType
from tuner.codegen.kernel_source import join_kernels
from tuner.ir.loops import Kernel, Stage
from tuner.schedule.tree import Domain
from tuner.targets.backend import Use
from tuner.targets.cpu.architectures import Architecture
from tuner.targets.cpu.codegen.kernel import PARTS, CpuKernelSource, print_kernel
from tuner.targets.cpu.codegen.kernel_memory import KernelMemory
from tuner.targets.cpu.codegen.steered import SteeredPrinter
from tuner.targets.cpu.codegen.templates import string_literal
from tuner.targets.cpu.codegen.toolchain import Assembly
from tuner.targets.cpu.lower.pipeline import lower_stage, scalar_loops
from tuner.targets.cpu.x86.code import UnsupportedError
from tuner.targets.cpu.x86.kernel import AssemblyPrinter

_CACHED_STAGES = 48


def uses_assembly(arch: Architecture) -> bool:
    return "avx2" in arch.features and not os.environ.get("TUNER_ONLY_C")


class Sources:
    """A task's schedules have many stages in common, so it keeps what those became."""

    def __init__(self, arch: Architecture) -> None:
        self._arch = arch
        self._lowered = lru_cache(_CACHED_STAGES)(self._lower)
        self._assembly = AssemblyPrinter(arch)

    def print_kernel(self, kernel: Kernel, symbol: str) -> CpuKernelSource:
        return self._print(kernel, symbol, PARTS, shown=PARTS)

    def generate_only(
        self, use: Use, tree: Domain, fixed: frozenset[str], symbol: str
    ) -> CpuKernelSource:
        kernel = scalar_loops(tree, fixed, with_prepare=use != Use.PACKED)
        kernel = replace(kernel, stages=tuple(map(self._lowered, kernel.stages)))
        parts = ("run",) if use == Use.PACKED else PARTS
        return self._print(kernel, symbol, parts, shown=() if use == Use.TIMING else ("run",))

    def _lower(self, stage: Stage) -> Stage:
        is_plain = all(own.dtype == DType.FLOAT32 for own in (stage.writes, *stage.reads))
        lanes = self._arch.lanes(DType.FLOAT32) if is_plain and uses_assembly(self._arch) else 1
        return lower_stage(stage, self._arch.intrinsics, preparing_lanes=lanes)

    def _print(
        self, kernel: Kernel, symbol: str, parts: Sequence[str], shown: Sequence[str]
    ) -> CpuKernelSource:
        """Parts that are `shown` get their C even if it is not built."""
        memory, assembly = KernelMemory(kernel), {}
        for part in parts if uses_assembly(self._arch) else ():
            with suppress(UnsupportedError):
                assembly[part] = self._assembly.print_part(symbol, part, memory)
        in_c = [part for part in parts if part in shown or part not in assembly]
        printer = SteeredPrinter(self._arch, eases_compiling="run" not in assembly)
        return replace(print_kernel(kernel, self._arch, symbol, printer, in_c), assembly=assembly)


def translation_unit(kernels: Sequence[CpuKernelSource]) -> str:
    assembly = "\n".join(text for kernel in kernels for text in kernel.assembly.values())
    rest = (
        replace(
            k,
            prepare=k.prepare * ("prepare" not in k.assembly),
            run=k.run * ("run" not in k.assembly),
        )
        for k in kernels
    )
    if not (in_c := [kernel for kernel in rest if kernel.prepare or kernel.run]):
        return Assembly(assembly)
    return join_kernels(in_c) + f"\n__asm__({string_literal(assembly)});\n" * bool(assembly)
