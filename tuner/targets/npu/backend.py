"""Compiles for the accelerator and its host. All that is the host's comes from the processor's."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial

from tuner.codegen.kernel_source import join_kernels
from tuner.codegen.module_plan import ModulePlan
from tuner.targets.backend import Backend
from tuner.targets.cpu.backend import cpu_backend
from tuner.targets.cpu.codegen import toolchain
from tuner.targets.cpu.codegen.kernel import CpuKernelSource
from tuner.targets.cpu.codegen.module import print_header
from tuner.targets.cpu.codegen.threads import threads_object
from tuner.targets.npu.architectures import Npu
from tuner.targets.npu.codegen.kernel import print_npu_kernel
from tuner.targets.npu.codegen.module import print_npu_module, simulator_source
from tuner.targets.npu.lower.pipeline import lower
from tuner.targets.npu.rules.estimate import features
from tuner.targets.npu.rules.selection import npu_algorithms, npu_rules

_Plan = ModulePlan[CpuKernelSource]
_built = lru_cache(64)(toolchain.build_object)
"""The simulator is the same for all candidates, and so are many of their entry points."""


def npu_backend(arch: Npu) -> Backend[CpuKernelSource]:
    host, config = cpu_backend(arch.host), arch.config

    def shared_objects(plan: _Plan, prefix: str) -> list[bytes]:
        entries, has_threads = print_npu_module(plan, arch, prefix, is_whole=False)
        own = (_built(source, arch.host) for source in (entries, simulator_source(config)))
        return [*own, *([threads_object(arch.host)] if has_threads else [])]

    def link(plan: _Plan, objects: Sequence[bytes], prefix: str) -> bytes:
        return toolchain.build_library("", arch.host, [*shared_objects(plan, prefix), *objects])

    def build_alone(plan: _Plan, prefix: str) -> bytes:
        kernel = join_kernels(plan.kernels[:1])
        return toolchain.build_library(kernel, arch.host, shared_objects(plan, prefix))

    def source_files(plan: _Plan, prefix: str, threads: int) -> dict[str, str]:
        return {
            f"{prefix}.h": print_header(prefix, plan.graph, threads, arch.host, has_device=True),
            f"{prefix}.c": print_npu_module(plan, arch, prefix, is_whole=True).text,
        }

    return replace(
        host,
        algorithms=lambda program, _: npu_algorithms(program, host, config),
        rules=lambda start, _: npu_rules(start, host, config),
        features=partial(features, config=config),
        lower_tree=partial(lower, host=host, config=config),
        print_kernel=lambda kernel, symbol: print_npu_kernel(kernel, arch, symbol),
        log_estimate=None,
        generate_only=None,
        link=link,
        build_alone=build_alone,
        source_files=source_files,
        prepare_to_link=lambda _: _built(simulator_source(config), arch.host),
        build_probe=None,
    )
