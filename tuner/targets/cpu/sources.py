"""Chooses between assembly and C for each part of a kernel, and joins them for the compiler."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from tuner.codegen.kernel_source import join_kernels
from tuner.ir.loops import Kernel
from tuner.targets.cpu.architectures import Architecture
from tuner.targets.cpu.codegen.kernel import PARTS, CpuKernelSource, print_kernel
from tuner.targets.cpu.codegen.kernel_memory import KernelMemory
from tuner.targets.cpu.codegen.templates import string_literal
from tuner.targets.cpu.codegen.toolchain import Assembly
from tuner.targets.cpu.x86.code import UnsupportedError
from tuner.targets.cpu.x86.kernel import print_part


def uses_assembly(arch: Architecture) -> bool:
    return "avx2" in arch.features and not os.environ.get("TUNER_ONLY_C")


def print_with_assembly(
    kernel: Kernel, symbol: str, arch: Architecture, needs_c: bool
) -> CpuKernelSource:
    memory, assembly = KernelMemory(kernel), {}
    for part, stages in memory.parts.items() if uses_assembly(arch) else ():
        with suppress(UnsupportedError):
            assembly[part] = print_part(symbol, part, stages, memory, arch)
    in_c = [part for part in PARTS if needs_c or part not in assembly]
    return replace(print_kernel(kernel, arch, symbol, parts=in_c), assembly=assembly)


def translation_unit(kernels: Sequence[CpuKernelSource]) -> str:
    assembly = "\n".join(text for kernel in kernels for text in kernel.assembly.values())
    rest = (
        replace(k, prepare=k.prepare * ("prepare" not in k.assembly), run=k.run * ("run" not in k.assembly))
        for k in kernels
    )
    if not (in_c := [kernel for kernel in rest if kernel.prepare or kernel.run]):
        return Assembly(assembly)
    return join_kernels(in_c) + f"\n__asm__({string_literal(assembly)});\n" * bool(assembly)
