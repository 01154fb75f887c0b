"""Prints a kernel: a function for each stage, and the functions that choose among them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import reduce

from tuner.codegen.c_printer import indented, symbol_name
from tuner.codegen.kernel_source import KernelSource, stage_name
from tuner.codegen.memory_plan import end_to_end
from tuner.ir import loops
from tuner.ir.loops import Allocate, Buffer, Kernel, Parallel, Scope, Stage
from tuner.ir.size_bounds import greatest
from tuner.ir.sizes import Size, value_of
from tuner.targets.cpu.architectures import Architecture
from tuner.targets.cpu.codegen.printer import CpuPrinter
from tuner.targets.cpu.codegen.stage_cost import parallel_loops, stage_cost
from tuner.targets.cpu.codegen.steered import SteeredPrinter


@dataclass(frozen=True)
class CpuKernelSource(KernelSource):
    """Defines `SYMBOL_prepare` and `SYMBOL_run`, which describe a stage or compute a piece of it.

    Both take the tensors' addresses, the workspace that threads share, the stage's number and the
    piece.
    """

    symbol: str
    thread_bytes: Size
    preparing_thread_bytes: int
    uses_threads: bool

    @property
    def declarations(self) -> str:
        return "".join(f"{_signature(f'{self.symbol}_{part}')};\n" for part in ("prepare", "run"))


def print_kernel(
    kernel: Kernel, arch: Architecture, symbol: str, printer: CpuPrinter | None = None
) -> CpuKernelSource:
    printer = printer or SteeredPrinter(arch)
    once = [stage for stage in kernel.stages if stage.writes.scope == Scope.PREPARED]
    each_run = [stage for stage in kernel.stages if stage.writes.scope != Scope.PREPARED]
    tensors = (*kernel.inputs, *kernel.outputs, *(stage.writes for stage in once))
    shared, shared_bytes = _lay_out(s.writes for s in each_run if s.writes.scope == Scope.SHARED)
    addresses = {buffer: f"tensors[{position}]" for position, buffer in enumerate(tensors)}
    addresses |= {
        buffer: f"(void *)(shared + {printer.size(offset)})" for buffer, offset in shared.items()
    }
    own_bytes = {}
    for stage in kernel.stages:
        own, own_bytes[stage.writes] = _lay_out(_thread_buffers(stage))
        addresses |= {
            buffer: f"(void *)(piece->own + {printer.size(at)})" for buffer, at in own.items()
        }

    def functions(part: str, stages: list[Stage]) -> str:
        sizes = list(map(symbol_name, kernel.symbols if part == "run" else ()))
        bodies = [_stage_function(symbol, stage, sizes, printer) for stage in stages]
        values = {
            name: f"((const int64_t *)tensors[{len(tensors)}])[{at}]"
            for at, name in enumerate(sizes)
        }
        bodies.append(_caller(symbol, part, stages, addresses, values, printer))
        return "\n\n".join(map("\n".join, bodies))

    prepare, run = functions("prepare", once), functions("run", each_run)
    read = {buffer for stage in each_run for buffer in stage.reads}
    return CpuKernelSource(
        symbol=symbol,
        helpers=printer.helpers.definitions(),
        prepare=prepare,
        run=run,
        prepared={stage.statement: value_of(stage.writes.bytes) for stage in once},
        read_when_running=[at for at, buffer in enumerate(tensors) if buffer in read],
        shared_bytes=shared_bytes,
        thread_bytes=reduce(greatest, (own_bytes[stage.writes] for stage in each_run)),
        preparing_thread_bytes=max((value_of(own_bytes[s.writes]) for s in once), default=0),
        stages=tuple(map(stage_cost, each_run)),
        uses_threads=any(stage.parallel for stage in each_run),
    )


def stage_parameters(stage: Stage) -> list[Buffer]:
    return [*stage.reads, stage.writes, *stage.also_writes, *_thread_buffers(stage)]


def _lay_out(buffers: Iterable[Buffer]) -> tuple[dict[Buffer, Size], Size]:
    return end_to_end({buffer: buffer.bytes for buffer in buffers})


def _thread_buffers(stage: Stage) -> list[Buffer]:
    allocated = (inner.buffer for inner in loops.walk(stage.body) if isinstance(inner, Allocate))
    return list(dict.fromkeys(buffer for buffer in allocated if buffer.scope == Scope.THREAD))


def _stage_function(
    symbol: str, stage: Stage, sizes: list[str], printer: CpuPrinter
) -> Iterator[str]:
    parameters = ", ".join(
        f"{'const ' * (own in stage.reads)}{printer.element_type(own)} *restrict {own.name}"
        for own in stage_parameters(stage)
    )
    parameters += "".join(f", int64_t {name}" for name in sizes)
    # Out of line, so that `restrict` holds and each stage has the registers to itself.
    yield "__attribute__((noinline))"
    yield f"static void {stage_name(symbol, stage)}(int64_t tt_first, int64_t tt_end, int *tt_me,"
    yield f"    {parameters}) {{"
    yield from indented(printer.stage_body(stage.body))
    yield "}"


def _signature(name: str) -> str:
    return f"tt_work {name}(void *const *tensors, char *shared, int stage, const tt_piece *piece)"


def _caller(
    symbol: str,
    part: str,
    stages: list[Stage],
    addresses: Mapping[Buffer, str],
    sizes: Mapping[str, str],
    printer: CpuPrinter,
) -> Iterator[str]:
    yield _signature(f"{symbol}_{part}") + " {"
    yield from (f"  const int64_t {name} = {value};" for name, value in sizes.items())
    for number, stage in enumerate(stages):
        arguments = ", ".join([*(addresses[buffer] for buffer in stage_parameters(stage)), *sizes])
        nest = parallel_loops(stage.body)
        is_fine = int(bool(nest) and nest[0].mark == Parallel(dynamic=True))
        yield f"  if (stage == {number}) {{"
        yield f"    if (!piece->end) return (tt_work){{{printer.items(nest)}, {is_fine}}};"
        yield f"    {stage_name(symbol, stage)}(piece->first, piece->end, piece->bad_index,"
        yield from (f"        {arguments});", "  }")
    yield from ("  return (tt_work){0, 0};", "}")
