"""Wraps kernels in a module's C functions, and writes the header that declares them."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tuner.base.abi import (
    ABI_VERSION,
    LEAST_MAPPED_BYTES,
    SIZED_ABI_VERSION,
    Status,
    TensorInfo,
    TensorSpec,
    weights_header,
)
from tuner.codegen.c_printer import indented
from tuner.codegen.kernel_source import join_kernels
from tuner.codegen.module_plan import ModulePlan
from tuner.targets.cpu.architectures import Architecture
from tuner.targets.cpu.codegen.helpers import PRELUDE
from tuner.targets.cpu.codegen.kernel import CpuKernelSource
from tuner.targets.cpu.codegen.sized_module import sized_tables
from tuner.targets.cpu.codegen.streams import passed_ports
from tuner.targets.cpu.codegen.tables import Row, Tables, location, static_tables, uses_threads
from tuner.targets.cpu.codegen.templates import braced, fill, in_comment, rows
from tuner.targets.cpu.codegen.threads import thread_declarations, thread_definitions
from tuner.tasks.task_graph import TaskGraph

_Plan = ModulePlan[CpuKernelSource]
_FEATURE_TESTS = {
    **{
        name: f'__builtin_cpu_supports("{name.replace("4_", "4.").replace("_", "")}")'
        for name in (
            *("ssse3", "sse4_1", "sse4_2", "popcnt", "avx", "avx2", "fma", "bmi2"),
            *(f"avx512{part}" for part in ("f", "bw", "cd", "dq", "vl", "_vnni")),
        )
    },
    "bmi1": '__builtin_cpu_supports("bmi")',
    # Clang's built-in lacks these names.
    "f16c": "tt_cpuid_ecx(1) & bit_F16C",
    "movbe": "tt_cpuid_ecx(1) & bit_MOVBE",
    "abm": "tt_cpuid_ecx(0x80000001) & bit_LZCNT",
    "avx_vnni": "tt_extensions(1).eax & 1 << 4",
    "avx512_bf16": "tt_extensions(1).eax & 1 << 5",
    "amx_bf16": "tt_extensions(0).edx & 1 << 22",
    "amx_tile": "tt_extensions(0).edx & 1 << 24",
    "amx_int8": "tt_extensions(0).edx & 1 << 25",
    "i8mm": "getauxval(AT_HWCAP2) & 1 << 13",
    "bf16": "getauxval(AT_HWCAP2) & 1 << 14",
    "asimddp": "getauxval(AT_HWCAP) & HWCAP_ASIMDDP",
}


class ModuleSource(NamedTuple):
    text: str
    has_threads: bool


class System(NamedTuple):
    """The C that fits a module to where it runs."""

    definitions: str
    """Of the clock, the memory and the weights file, by the names in `linux.c.in`."""
    supported: str
    """Whether the processor has the module's instructions."""
    thread_declarations: str
    thread_definitions: str


def linux(arch: Architecture) -> System:
    tests = (f"({_FEATURE_TESTS[feature]})" for feature in sorted(arch.features))
    supported = "\n      && ".join(tests) or "1"
    return System(fill("linux.c.in", ""), supported, thread_declarations(), thread_definitions())


def print_module(
    plan: _Plan, arch: Architecture, prefix: str, is_whole: bool, system: System | None = None
) -> ModuleSource:
    """Unless it is whole, it is to be linked with its kernels' objects and that of the threads."""
    kernels = list({kernel.symbol: kernel for kernel in plan.kernels}.values())
    if is_whole and kernels:
        start = join_kernels(kernels, with_prepare=not plan.is_packed)
    else:
        start = PRELUDE + "\n\n" + "".join(kernel.declarations for kernel in kernels)
    system = system or linux(arch)
    tables = (sized_tables if plan.graph.flow else static_tables)(plan, prefix)
    arguments = (" ".join(f"{braced(own)}," for own in call) for call in tables.arguments)
    preparing = 0 if plan.is_packed else max((k.preparing_thread_bytes for k in kernels), default=0)
    # Constants are prepared in threads only if a run needs those anyway.
    has_threads = uses_threads(plan, tables.order)
    order = [[[range(len(plan.kernels))]], *tables.order]
    loop_counts = (len(branch) for branches in order for branch in branches)
    running = fill(
        "running.c.in",
        prefix,
        most_arguments=max(map(len, plan.tensors), default=1),
        has_threads=int(has_threads),
    )
    text = fill(
        "module.c.in",
        prefix,
        system=system.definitions,
        threads=system.thread_declarations
        + f"\n{system.thread_definitions}" * (has_threads and is_whole),
        has_threads=int(has_threads),
        running=running,
        kernels=start,
        supported=system.supported,
        permitted=" && ".join(_permissions(arch)) or "1",
        has_crc=int(plan.weights_crc is not None),
        crc=plan.weights_crc or 0,
        has_weights=int(bool(plan.stored)),
        maps_weights=int(plan.is_packed and plan.kept[1] >= LEAST_MAPPED_BYTES),
        header=", ".join(map(str, weights_header(plan.fingerprint))),
        stored=rows((braced(location(plan, place)), size) for place, size in plan.stored.items()),
        kept_bytes=plan.kept[1],
        dropped_bytes=plan.dropped[1],
        preparing_thread_bytes=preparing,
        arguments="\n".join(indented(arguments)),
        calls=rows(_calls(plan, tables)),
        loops=rows([(0, len(plan.kernels), 1), *tables.loops]),
        branches=braced(itertools.accumulate(loop_counts, initial=0)),
        sets=braced(itertools.accumulate(map(len, order), initial=0)),
        value=tables.value,
        entry_points=tables.entry_points,
    )
    return ModuleSource(text, has_threads)


def _calls(plan: _Plan, tables: Tables) -> Iterator[Row]:
    first = 0
    for number, (kernel, places) in enumerate(zip(plan.kernels, plan.tensors, strict=True)):
        run = braced([f"{kernel.symbol}_run", len(kernel.stages)])
        prepares = kernel.prepared and not plan.is_packed
        prepare = braced([f"{kernel.symbol}_prepare", len(kernel.prepared)] if prepares else [])
        yield run, prepare, first, len(places), tables.results[number], tables.scratch[number]
        first += len(places)


def _permissions(arch: Architecture) -> list[str]:
    return sorted({own.permission for own in arch.intrinsics if own.permission})


def print_header(
    prefix: str, graph: TaskGraph, threads: int, arch: Architecture, has_device: bool = False
) -> str:
    def table(array: str, tensors: Sequence[TensorSpec]) -> list[str]:
        return [
            f" *   {array}[{position}]  {in_comment(t.name)}  {t.dtype}{in_comment(t.shape)}"
            for position, t in enumerate(tensors)
        ]

    def sizes(kind: str, tensors: Sequence[TensorInfo]) -> Iterator[str]:
        yield f"#define {prefix.upper()}_{kind}_COUNT {len(tensors)}"
        for position, tensor in enumerate(tensors):
            own = f"RANK {len(tensor.shape)}" if graph.flow else f"BYTES ((size_t){tensor.bytes})"
            yield f"#define {prefix.upper()}_{kind}_{position}_{own}"

    can_occur = {
        Status.BAD_SHAPE: graph.flow,
        Status.NOT_PERMITTED: _permissions(arch),
        Status.REJECTED: has_device,
    }
    given = (status for status in Status if can_occur.get(status, True))
    statuses = (f"  {prefix.upper()}_{s.name} = {s.value}, /* {s.meaning} */" for s in given)
    inputs, outputs = graph.specs
    calls = fill("sized_calls.h.in" if graph.flow else "static_calls.h.in", prefix)
    if graph.carried:
        sides = zip(graph.specs, passed_ports(graph), strict=True)
        taken, returned = ([side[number] for number in numbers] for side, numbers in sides)
        calls += fill(
            "stream_calls.h.in",
            prefix,
            tensors="\n".join(table("inputs", taken) + table("outputs", returned)),
            input_count=len(taken),
            output_count=len(returned),
        )
    return fill(
        "module.h.in",
        prefix,
        abi=SIZED_ABI_VERSION if graph.flow else ABI_VERSION,
        includes="#include <stddef.h>" + "\n#include <stdint.h>" * bool(graph.flow),
        tensors="\n".join(table("inputs", inputs) + table("outputs", outputs)),
        sizes="\n".join([*sizes("INPUT", graph.inputs), *sizes("OUTPUT", graph.outputs)]),
        statuses="\n".join(statuses),
        least_mapped=LEAST_MAPPED_BYTES >> 20,
        threads=threads,
        calls=calls,
    )
