"""The simulator's C for a configuration, and a module whose clock is the simulator's."""

from collections.abc import Iterator
from dataclasses import asdict
from functools import cache
from importlib import resources
from string import Template

from tuner.base.abi import Status
from tuner.codegen.module_plan import ModulePlan
from tuner.targets.cpu.codegen.kernel import CpuKernelSource
from tuner.targets.cpu.codegen.module import ModuleSource, linux, print_module
from tuner.targets.cpu.codegen.templates import braced
from tuner.targets.npu import isa
from tuner.targets.npu.architectures import Config, Npu


def _fill(template: str, **fields: object) -> str:
    return Template(resources.files(__package__).joinpath(template).read_text()).substitute(fields)


DECLARATIONS = _fill("simulator.h.in", tensors=1 << isa.WIDTHS[isa.Opcode.LOAD]["tensor"])


@cache
def simulator_source(config: Config) -> str:
    return DECLARATIONS + _fill(
        "simulator.c.in",
        **asdict(config),
        instruction_set="\n".join(_instruction_set()),
        entries=braced(map(config.entries, isa.Scratchpad)),
        entry_words=braced(map(config.entry_words, isa.Scratchpad)),
        row_cycles=isa.ROW_CYCLES,
        pipeline_cycles=isa.PIPELINE_CYCLES,
        alu_cycles=isa.ALU_CYCLES,
        micro_op_field_bits=isa.MICRO_OP_FIELD_BITS,
        NO_MEMORY=Status.NO_MEMORY.value,
        REJECTED=Status.REJECTED.value,
    )


def _instruction_set() -> Iterator[str]:
    for kind in (isa.Opcode, isa.Scratchpad, isa.Queue, isa.Token, isa.AluOp):
        names = (f"TT_{kind.__name__.upper()}_{own.name} = {own.value}" for own in kind)
        yield f"enum {{ {', '.join(names)} }};"
    for opcode, widths in isa.WIDTHS.items():
        for name, width in widths.items():
            offset = isa.OFFSETS[opcode][name]
            yield f"#define TT_{opcode.name}_{name.upper()}(i) tt_bits_of(i, {offset}, {width})"


def print_npu_module(
    plan: ModulePlan[CpuKernelSource], arch: Npu, prefix: str, is_whole: bool
) -> ModuleSource:
    """Unless it is whole, it is to be linked with its kernels' objects and the simulator's."""
    system, clock = linux(arch.host), _fill("clock.c.in", prefix=prefix, **asdict(arch.config))
    system = system._replace(definitions="\n".join([system.definitions, DECLARATIONS, clock]))
    text, has_threads = print_module(plan, arch.host, prefix, is_whole, system)
    return ModuleSource(text + f"\n{simulator_source(arch.config)}" * is_whole, has_threads)
