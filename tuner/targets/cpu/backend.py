"""Compiles for a processor: its rules, its lowering, C, and the system's compiler."""

import shlex
from collections.abc import Sequence
from functools import lru_cache, partial

from tuner.codegen.kernel_source import join_kernels
from tuner.codegen.module_plan import ModulePlan
from tuner.targets.backend import Backend
from tuner.targets.cpu.architectures import Architecture
from tuner.targets.cpu.codegen import toolchain
from tuner.targets.cpu.codegen.kernel import CpuKernelSource, print_kernel
from tuner.targets.cpu.codegen.module import print_header, print_module
from tuner.targets.cpu.codegen.probe import build_probe
from tuner.targets.cpu.codegen.threads import threads_object
from tuner.targets.cpu.estimate import features
from tuner.targets.cpu.lower.pipeline import CONVENTIONS, lower
from tuner.targets.cpu.lower.repair_steps import repair_steps
from tuner.targets.cpu.rules.algorithms import cpu_algorithms
from tuner.targets.cpu.rules.selection import cpu_rules

_CACHED_ENTRIES = 64
_Plan = ModulePlan[CpuKernelSource]


def cpu_backend(arch: Architecture) -> Backend[CpuKernelSource]:
    # Many candidates have equal entry points, which take as long to compile as a small kernel.
    entry_object = lru_cache(_CACHED_ENTRIES)(partial(toolchain.build_object, arch=arch))

    def link(plan: _Plan, objects: Sequence[bytes], prefix: str) -> bytes:
        entries, has_threads = print_module(plan, arch, prefix, is_whole=False)
        threads = [threads_object(arch)] if has_threads else []
        return toolchain.build_library(entries, arch, [*objects, *threads])

    def build_alone(plan: _Plan, prefix: str) -> bytes:
        entries, has_threads = print_module(plan, arch, prefix, is_whole=False)
        objects = [entry_object(entries), *([threads_object(arch)] if has_threads else [])]
        return toolchain.build_library(join_kernels(plan.kernels[:1]), arch, objects)

    def source_files(plan: _Plan, prefix: str, threads: int) -> dict[str, str]:
        return {
            f"{prefix}.h": print_header(prefix, plan.graph, threads, arch),
            f"{prefix}.c": print_module(plan, arch, prefix, is_whole=True).text,
        }

    return Backend(
        algorithms=lambda program, threads: cpu_algorithms(program, arch, threads),
        rules=lambda start, threads: cpu_rules(start, arch, threads),
        features=partial(features, arch=arch),
        compiler=lambda: shlex.join(toolchain.compiler_command(arch)),
        compiler_identity=partial(toolchain.compiler_identity, arch),
        conventions=CONVENTIONS,
        repair_steps=partial(repair_steps, arch=arch),
        lower_tree=partial(lower, intrinsics=arch.intrinsics),
        print_kernel=lambda kernel, symbol: print_kernel(kernel, arch, symbol),
        source_type=CpuKernelSource,
        build_object=lambda kernel: toolchain.build_object(join_kernels([kernel]), arch),
        build_together=lambda kernels: toolchain.build_object(join_kernels(kernels), arch),
        link=link,
        build_alone=build_alone,
        source_files=source_files,
        prepare_to_link=partial(threads_object, arch),
        build_probe=partial(build_probe, arch),
    )
