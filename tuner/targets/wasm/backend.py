"""Compiles for WebAssembly: the processor's rules and C, another system and another compiler."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial

from tuner.codegen.kernel_source import join_kernels
from tuner.codegen.module_plan import ModulePlan
from tuner.targets.backend import Backend
from tuner.targets.cpu.architectures import Architecture
from tuner.targets.cpu.backend import cpu_backend
from tuner.targets.cpu.codegen.kernel import CpuKernelSource
from tuner.targets.wasm.codegen import toolchain
from tuner.targets.wasm.codegen.loader import print_loader, print_types
from tuner.targets.wasm.codegen.module import describe, print_entries
from tuner.targets.wasm.description import with_description

_CACHED_ENTRIES = 64
_Plan = ModulePlan[CpuKernelSource]


def wasm_backend(arch: Architecture) -> Backend[CpuKernelSource]:
    entry_object = lru_cache(_CACHED_ENTRIES)(partial(toolchain.build_object, arch=arch))

    def build_together(kernels: Sequence[CpuKernelSource]) -> bytes:
        return toolchain.build_object(join_kernels(kernels), arch)

    def link(plan: _Plan, objects: Sequence[bytes], prefix: str) -> bytes:
        entries = entry_object(print_entries(plan, arch, prefix))
        return with_description(toolchain.link([entries, *objects], arch), describe(plan, prefix))

    def source_files(plan: _Plan, prefix: str, threads: int) -> dict[str, str]:
        return {
            f"{prefix}.mjs": print_loader(prefix, threads),
            f"{prefix}.d.mts": print_types(plan.graph),
        }

    return replace(
        cpu_backend(arch),
        compiler=toolchain.compiler_name,
        compiler_identity=toolchain.compiler_name,
        build_object=lambda kernel: build_together([kernel]),
        build_together=build_together,
        link=link,
        build_alone=lambda plan, prefix: link(plan, [build_together(plan.kernels[:1])], prefix),
        source_files=source_files,
        prepare_to_link=lambda _: toolchain.build_c_library(arch),
        build_probe=None,
    )
