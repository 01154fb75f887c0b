"""Makes a module's library from its kernels, with as little work for the C compiler as can be.

Modules with fixed sizes share a shell, which is compiled once. A candidate that is all assembly
needs no linker either: it is copied into a shell that is linked already.
"""

from collections.abc import Sequence
from functools import lru_cache

from tuner.codegen.module_plan import ModulePlan
from tuner.targets.cpu.architectures import Architecture
from tuner.targets.cpu.codegen import toolchain
from tuner.targets.cpu.codegen.image import print_image, print_room, span_of_image
from tuner.targets.cpu.codegen.kernel import CpuKernelSource
from tuner.targets.cpu.codegen.module import print_module, print_shell
from tuner.targets.cpu.codegen.tables import static_facts
from tuner.targets.cpu.codegen.threads import threads_object
from tuner.targets.cpu.codegen.toolchain import Assembly
from tuner.targets.cpu.sources import translation_unit

_Plan = ModulePlan[CpuKernelSource]
_LEAST_ROOM = 1 << 15
_CACHED = 16


def link(arch: Architecture, plan: _Plan, objects: Sequence[bytes], prefix: str) -> bytes:
    if plan.graph.flow:
        entries, has_threads = print_module(plan, arch, prefix, is_whole=False)
        threads = [threads_object(arch)] if has_threads else []
        return toolchain.build_library(entries, arch, [*objects, *threads])
    shell = _shell(arch, prefix, (facts := static_facts(plan)).has_threads)
    return toolchain.build_library(Assembly(print_image(facts)), arch, [*objects, *shell])


def build_alone(arch: Architecture, plan: _Plan, prefix: str) -> bytes:
    kernel, facts = translation_unit(plan.kernels[:1]), static_facts(plan)
    if not isinstance(kernel, Assembly):
        return link(arch, plan, [toolchain.build_object(kernel, arch)], prefix)
    assembled = toolchain.build_object(Assembly(print_image(facts, kernel)), arch)
    image = assembled[span_of_image(assembled)]
    room = max(1 << len(image).bit_length(), _LEAST_ROOM)
    library = _with_room(arch, _shell(arch, prefix, facts.has_threads), room)
    start = span_of_image(library).start
    return library[:start] + image + library[start + len(image) :]


def prepare_to_link(arch: Architecture, prefix: str) -> None:
    _shell(arch, prefix, has_threads=True)


def _shell(arch: Architecture, prefix: str, has_threads: bool) -> tuple[bytes, ...]:
    own = _compiled_shell(arch, prefix, has_threads, tuple(toolchain.compiler_command(arch)))
    return (own, threads_object(arch)) if has_threads else (own,)


@lru_cache(_CACHED)
def _compiled_shell(
    arch: Architecture, prefix: str, has_threads: bool, compiler: tuple[str, ...]
) -> bytes:
    return toolchain.build_object(print_shell(arch, prefix, has_threads), arch)


@lru_cache(_CACHED)
def _with_room(arch: Architecture, shell: tuple[bytes, ...], room: int) -> bytes:
    return toolchain.build_library(Assembly(print_room(room)), arch, shell)
