"""Compiles for a GPU: its rules, its lowering, and a dialect's source and device code."""

from collections.abc import Sequence
from functools import partial

from tuner.codegen.kernel_source import join_kernels
from tuner.codegen.module_plan import ModulePlan
from tuner.targets.backend import Backend
from tuner.targets.gpu.architectures import Gpu
from tuner.targets.gpu.bundle import write_bundle
from tuner.targets.gpu.codegen.dialect import Dialect
from tuner.targets.gpu.codegen.kernel import GpuKernelSource, print_gpu_kernel
from tuner.targets.gpu.codegen.launch_plan import launch_plan
from tuner.targets.gpu.estimate import gpu_features
from tuner.targets.gpu.lower.pipeline import CONVENTIONS, lower_for_gpu
from tuner.targets.gpu.lower.repair_steps import repair_steps
from tuner.targets.gpu.rules.algorithms import BY_WARPS, gpu_algorithms
from tuner.targets.gpu.rules.selection import gpu_rules
from tuner.targets.registry import kind_of

_Plan = ModulePlan[GpuKernelSource]


def gpu_backend(dialect: Dialect, gpu: Gpu) -> Backend[GpuKernelSource]:
    def build_object(kernel: GpuKernelSource) -> bytes:
        return dialect.build(join_kernels([kernel]), gpu)

    def link(plan: _Plan, objects: Sequence[bytes], prefix: str) -> bytes:
        return write_bundle(launch_plan(plan, gpu), objects)

    def source_files(plan: _Plan, prefix: str, threads: int) -> dict[str, str]:
        distinct = list({kernel.run: kernel for kernel in plan.kernels}.values())
        [suffix] = kind_of(gpu.kind).source_suffixes
        return {prefix + suffix: join_kernels(distinct) + "\n"}

    return Backend(
        algorithms=lambda program, _: gpu_algorithms(program, gpu),
        unproven=frozenset({BY_WARPS}),
        rules=lambda start, _: gpu_rules(start, gpu),
        features=partial(gpu_features, gpu=gpu),
        compiler=dialect.compiler,
        compiler_identity=dialect.compiler,
        conventions=CONVENTIONS,
        repair_steps=lambda _, part: repair_steps(part),
        lower_tree=partial(lower_for_gpu, gpu=gpu),
        print_kernel=lambda kernel, symbol: print_gpu_kernel(kernel, dialect, symbol),
        source_type=GpuKernelSource,
        build_object=build_object,
        link=link,
        build_alone=lambda plan, prefix: link(plan, [build_object(plan.kernels[0])], prefix),
        source_files=source_files,
    )
