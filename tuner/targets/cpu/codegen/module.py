"""Wraps kernels in a module's C functions, and writes the header that declares them."""

from collections.abc import Iterator, Sequence
from functools import partial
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
from tuner.codegen.kernel_source import join_kernels
from tuner.codegen.module_plan import ModulePlan
from tuner.targets.cpu.architectures import Architecture
from tuner.targets.cpu.codegen.helpers import PRELUDE
from tuner.targets.cpu.codegen.image import read_from_image
from tuner.targets.cpu.codegen.kernel import CpuKernelSource
from tuner.targets.cpu.codegen.sized_module import sized_calls
from tuner.targets.cpu.codegen.streams import passed_ports
from tuner.targets.cpu.codegen.tables import MEMORIES, TABLES, Facts, module_facts, static_facts
from tuner.targets.cpu.codegen.templates import fill, in_comment, rows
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
    sized_entries = None
    if plan.graph.flow:
        calls, sized_entries = sized_calls(plan, prefix)
    facts = module_facts(plan, calls) if sized_entries else static_facts(plan)
    system = system or linux(arch)
    system = system if is_whole else system._replace(thread_definitions="")
    text = _around(
        start, _written_out(facts), facts.has_threads, sized_entries, prefix, arch, system
    )
    return ModuleSource(text, facts.has_threads)


def print_shell(arch: Architecture, prefix: str, has_threads: bool) -> str:
    """A module with fixed sizes that finds its facts and its kernels in an image."""
    system = linux(arch)._replace(thread_definitions="")
    return _around(PRELUDE, read_from_image(), has_threads, None, prefix, arch, system)


def _written_out(facts: Facts) -> tuple[str, str]:
    numbers = [f"#define {name} ((size_t){number})" for name, number in facts.numbers.items()]
    numbers += ["typedef tt_kernel *tt_kernel_entry;", "#define TT_KERNEL(entry) (entry)"]
    tables = (
        f"static const {TABLES[name]} {name}[] = {{\n{rows(entries)}\n}};"
        for name, entries in facts.tables.items()
    )
    return "\n".join(numbers), "\n\n".join(tables)


def _around(
    kernels: str,
    facts: tuple[str, str],
    has_threads: bool,
    sized_entries: str | None,
    prefix: str,
    arch: Architecture,
    system: System,
) -> str:
    common = partial(fill, prefix=prefix, has_threads=int(has_threads))
    return common(
        "module.c.in",
        kernels=kernels,
        system=system.definitions,
        threads=system.thread_declarations + f"\n{system.thread_definitions}" * has_threads,
        value="(at)->values[n]" if sized_entries else "(n)",
        numbers=facts[0],
        memories=", ".join(MEMORIES),
        tables=facts[1],
        running=common("running.c.in"),
        header_bytes=len(weights_header("")),
        supported=system.supported,
        permitted=" && ".join(_permissions(arch)) or "1",
        entry_points=sized_entries or common("static_entry.c.in"),
    )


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
