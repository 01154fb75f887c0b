"""Prints a kernel: a function for each stage, and the functions that choose among them."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace

from tuner.codegen.c_printer import indented, symbol_name
from tuner.codegen.kernel_source import KernelSource, stage_name
from tuner.ir.loops import Buffer, Kernel, Stage
from tuner.ir.sizes import Size, value_of
from tuner.targets.cpu.architectures import Architecture
from tuner.targets.cpu.codegen.kernel_memory import KernelMemory, stage_parameters
from tuner.targets.cpu.codegen.printer import CpuPrinter
from tuner.targets.cpu.codegen.stage_cost import is_fine, parallel_loops, stage_cost
from tuner.targets.cpu.codegen.steered import SteeredPrinter

PARTS = ("prepare", "run")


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
    assembly: dict[str, str] = field(default_factory=dict, kw_only=True)
    """By part. It is built in place of that part's C."""

    @property
    def declarations(self) -> str:
        return "".join(f"{_signature(f'{self.symbol}_{part}')};\n" for part in PARTS)

    @property
    def built_text(self) -> str:
        return "\n".join(self.assembly.get(part) or getattr(self, part) for part in PARTS)

    @property
    def listings(self) -> dict[str, str]:
        running = self.assembly.get("run")
        return super().listings | ({"Assembly": running} if running else {})

    @property
    def is_quick_to_build(self) -> bool:
        return "run" in self.assembly or super().is_quick_to_build

    def without_prepare(self) -> "CpuKernelSource":
        running = {part: text for part, text in self.assembly.items() if part == "run"}
        return replace(self, prepare="", assembly=running)


def print_kernel(
    kernel: Kernel,
    arch: Architecture,
    symbol: str,
    printer: CpuPrinter | None = None,
    parts: Collection[str] = PARTS,
) -> CpuKernelSource:
    """The C of other parts stays empty."""
    printer, memory = printer or SteeredPrinter(arch), KernelMemory(kernel)
    once, each_run = (memory.parts[part] for part in PARTS)
    prepare, run = (_part(symbol, own, memory, printer) if own in parts else "" for own in PARTS)
    read = {buffer for stage in each_run for buffer in stage.reads}
    return CpuKernelSource(
        symbol=symbol,
        helpers=printer.helpers.definitions(),
        prepare=prepare,
        run=run,
        prepared={stage.statement: value_of(stage.writes.bytes) for stage in once},
        read_when_running=[at for at, buffer in enumerate(memory.tensors) if buffer in read],
        shared_bytes=memory.shared_bytes,
        thread_bytes=memory.own_bytes["run"],
        preparing_thread_bytes=value_of(memory.own_bytes["prepare"]),
        stages=tuple(map(stage_cost, each_run)),
        uses_threads=any(stage.parallel for stage in each_run),
    )


def _part(symbol: str, part: str, memory: KernelMemory, printer: CpuPrinter) -> str:
    tensors, stages = memory.tensors, memory.parts[part]
    addresses = {buffer: f"tensors[{position}]" for position, buffer in enumerate(tensors)}
    for own, at in memory.shared.items():
        addresses[own] = f"(void *)(shared + {printer.size(at)})"
    for own, at in (pair for stage in stages for pair in memory.own[stage.writes].items()):
        addresses[own] = f"(void *)(piece->own + {printer.size(at)})"
    sizes = list(map(symbol_name, memory.symbols if part == "run" else ()))
    bodies = [_stage_function(symbol, stage, sizes, printer) for stage in stages]
    values = {
        name: f"((const int64_t *)tensors[{len(tensors)}])[{at}]" for at, name in enumerate(sizes)
    }
    bodies.append(_caller(symbol, part, stages, addresses, values, printer))
    return "\n\n".join(map("\n".join, bodies))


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
    yield from indented(printer.stage_body(stage.body, has_sizes=bool(sizes)))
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
        work = f"{printer.items(parallel_loops(stage.body))}, {int(is_fine(stage))}"
        yield f"  if (stage == {number}) {{"
        yield f"    if (!piece->end) return (tt_work){{{work}}};"
        yield f"    {stage_name(symbol, stage)}(piece->first, piece->end, piece->bad_index,"
        yield from (f"        {arguments});", "  }")
    yield from ("  return (tt_work){0, 0};", "}")
