"""Compiles for a processor: its rules, its lowering, C, and the system's compiler."""

import shlex
from functools import partial

from tuner.codegen.module_plan import ModulePlan
from tuner.targets.backend import Backend
from tuner.targets.cpu.architectures import Architecture
from tuner.targets.cpu.codegen import toolchain
from tuner.targets.cpu.codegen.kernel import CpuKernelSource
from tuner.targets.cpu.codegen.module import print_header, print_module
from tuner.targets.cpu.codegen.probe import build_probe
from tuner.targets.cpu.estimate import features, log_estimate
from tuner.targets.cpu.linking import build_alone, link, prepare_to_link
from tuner.targets.cpu.lower.pipeline import CONVENTIONS, lower
from tuner.targets.cpu.lower.repair_steps import repair_steps
from tuner.targets.cpu.rules.algorithms import cpu_algorithms
from tuner.targets.cpu.rules.selection import cpu_rules
from tuner.targets.cpu.sources import Sources, translation_unit, uses_assembly

_Plan = ModulePlan[CpuKernelSource]


def cpu_backend(arch: Architecture) -> Backend[CpuKernelSource]:
    sources = Sources(arch)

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
        compiler_identity=lambda: f"{toolchain.compiler_identity(arch)} {uses_assembly(arch)}",
        conventions=CONVENTIONS,
        repair_steps=partial(repair_steps, arch=arch),
        lower_tree=partial(lower, intrinsics=arch.intrinsics),
        print_kernel=sources.print_kernel,
        generate_only=sources.generate_only,
        log_estimate=partial(log_estimate, arch=arch),
        source_type=CpuKernelSource,
        build_object=lambda kernel: toolchain.build_object(translation_unit([kernel]), arch),
        build_together=lambda kernels: toolchain.build_object(translation_unit(kernels), arch),
        link=partial(link, arch),
        build_alone=partial(build_alone, arch),
        source_files=source_files,
        prepare_to_link=partial(prepare_to_link, arch),
        build_probe=partial(build_probe, arch),
    )
