"""Prints a kernel: a function for each stage, and the functions that call them in order."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from tuner.base.abi import ALIGNMENT
from tuner.base.target import Architecture
from tuner.codegen.c_helpers import CType, Helpers
from tuner.codegen.c_printer import indented, print_statement
from tuner.ir import loops
from tuner.ir.index import ceil_div
from tuner.ir.loops import Allocate, Buffer, For, Kernel, Parallel, Scope, Stage

_COUNTER_BYTES = 8


@dataclass(frozen=True)
class KernelSource:
    """Defines `tt_prepare` and `tt_kernel`, which every thread of a team calls.

    Both take the addresses of `tensors`, the workspace that threads share, and the caller's place
    in the team. Each thread's own workspace starts with `counter_bytes` that must be zero.
    """

    text: str
    tensors: tuple[Buffer, ...]
    read_when_running: frozenset[Buffer]
    shared_bytes: int
    thread_bytes: int
    counter_bytes: int
    uses_threads: bool


def lay_out(buffers: Iterable[Buffer]) -> tuple[dict[Buffer, int], int]:
    """Each buffer's aligned offset in one allocation, and the allocation's size."""
    offsets, size = {}, 0
    for buffer in buffers:
        offsets[buffer] = size
        size += _aligned(buffer.bytes)
    return offsets, size


def _aligned(size: int) -> int:
    return ceil_div(size, ALIGNMENT) * ALIGNMENT


def _is_balanced(stage: Stage) -> bool:
    return isinstance(stage.body, For) and stage.body.mark == Parallel(dynamic=True)


def print_kernel(kernel: Kernel, arch: Architecture) -> KernelSource:
    helpers = Helpers(arch)
    once = [stage for stage in kernel.stages if stage.writes.scope == Scope.PREPARED]
    each_run = [stage for stage in kernel.stages if stage.writes.scope != Scope.PREPARED]
    tensors = (*kernel.inputs, *kernel.outputs, *(stage.writes for stage in once))
    shared, shared_bytes = lay_out(s.writes for s in each_run if s.writes.scope == Scope.SHARED)
    addresses = {buffer: f"tensors[{position}]" for position, buffer in enumerate(tensors)}
    addresses |= {buffer: f"(void *)(shared + {offset})" for buffer, offset in shared.items()}
    balanced = [stage.writes for stage in kernel.stages if _is_balanced(stage)]
    counters = {buffer: number * _COUNTER_BYTES for number, buffer in enumerate(balanced)}
    thread_bytes = counter_bytes = _aligned(len(counters) * _COUNTER_BYTES)
    for stage in kernel.stages:
        own, size = lay_out(_thread_buffers(stage))
        addresses |= {
            buffer: f"(void *)(team.own + {counter_bytes + at})" for buffer, at in own.items()
        }
        thread_bytes = max(thread_bytes, counter_bytes + size)
    functions = ["\n".join(_stage_function(stage, helpers)) for stage in kernel.stages]
    functions.append("\n".join(_caller("tt_prepare", once, addresses, counters)))
    functions.append("\n".join(_caller("tt_kernel", each_run, addresses, counters)))
    read = frozenset(buffer for stage in each_run for buffer in stage.reads)
    text = "\n\n".join([helpers.source(), *functions])
    sizes = shared_bytes, thread_bytes, counter_bytes
    return KernelSource(text, tensors, read, *sizes, any(stage.parallel for stage in each_run))


def stage_parameters(stage: Stage) -> list[Buffer]:
    return [*stage.reads, stage.writes, *_thread_buffers(stage)]


def _thread_buffers(stage: Stage) -> list[Buffer]:
    allocated = (inner.buffer for inner in loops.walk(stage.body) if isinstance(inner, Allocate))
    return list(dict.fromkeys(buffer for buffer in allocated if buffer.scope == Scope.THREAD))


def _stage_function(stage: Stage, helpers: Helpers) -> Iterator[str]:
    parameters = ", ".join(
        f"{'const ' * (buffer in stage.reads)}{CType(buffer.dtype).name} *restrict {buffer.name}"
        for buffer in stage_parameters(stage)
    )
    # Out of line, so that `restrict` holds and each stage has the registers to itself.
    yield "__attribute__((noinline))"
    yield f"static void tt_stage_{stage.writes.name}(tt_team tt_me, int64_t tt_counter,"
    yield f"    {parameters}) {{"
    yield from indented(print_statement(stage.body, helpers))
    yield "}"


def _caller(
    name: str, stages: list[Stage], addresses: Mapping[Buffer, str], counters: Mapping[Buffer, int]
) -> Iterator[str]:
    yield f"static int {name}(void *const *tensors, char *shared, tt_team team) {{"
    unfinished: set[Buffer] = set()
    for stage in stages:
        if unfinished & set(stage.reads):
            yield "  #pragma omp barrier"
            unfinished.clear()
        unfinished.add(stage.writes)
        arguments = ", ".join(addresses[buffer] for buffer in stage_parameters(stage))
        who = "" if stage.parallel else "if (team.thread == 0) "
        counter = counters.get(stage.writes, 0)
        yield f"  {who}tt_stage_{stage.writes.name}(team, {counter}, {arguments});"
    yield from ("  return 0;", "}")
