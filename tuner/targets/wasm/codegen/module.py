"""A processor's module, fitted to a host that gives it only a memory, a clock and its weights."""

from dataclasses import asdict
from importlib import resources
from string import Template
from typing import Any

from tuner.base.abi import ALIGNMENT, Status
from tuner.base.errors import InputError
from tuner.codegen.module_plan import ModulePlan
from tuner.targets.cpu.architectures import Architecture
from tuner.targets.cpu.codegen.kernel import CpuKernelSource
from tuner.targets.cpu.codegen.module import System, print_module
from tuner.targets.cpu.codegen.streams import passed_ports
from tuner.targets.cpu.codegen.threads import thread_declarations
from tuner.targets.wasm.description import FIRST_PAGES, MOST_PAGES

_Plan = ModulePlan[CpuKernelSource]
_LARGEST_BLOCK = (1 << 31) - (1 << 17)
"""The allocator rounds up to a power of two, and addresses have 32 bits."""


def fill(template: str, **fields: object) -> str:
    return Template(resources.files(__package__).joinpath(template).read_text()).substitute(fields)


def print_entries(plan: _Plan, arch: Architecture, prefix: str) -> str:
    """All of a module but its kernels."""
    _check_memory(plan)
    definitions = fill("system.c.in", alignment=ALIGNMENT, largest_block=_LARGEST_BLOCK)
    system = System(definitions, "1", thread_declarations(), "")
    module, has_threads = print_module(plan, arch, prefix, is_whole=False, system=system)
    timing = "" if plan.graph.flow else fill("timing.c.in", prefix=prefix)
    return "\n".join([module, fill("threads.c.in") * has_threads, timing])


def _check_memory(plan: _Plan) -> None:
    tensors = () if plan.graph.flow else (*plan.graph.inputs, *plan.graph.outputs)
    blocks = {
        "the weights": max(plan.kept[1], plan.dropped[1]),
        "the workspace": plan.workspace[1],
        **{f"{tensor.name!r:.80}": tensor.bytes for tensor in tensors},
    }
    for name, size in blocks.items():
        if size > _LARGEST_BLOCK:
            raise InputError(
                f"target: {name} would take {size >> 20:,} MiB, and wasm allows less than 2 GiB"
            )


def describe(plan: _Plan, prefix: str) -> dict[str, Any]:
    graph = plan.graph
    inputs, outputs = ([asdict(tensor) for tensor in side] for side in graph.specs)
    return {
        "name": prefix,
        "inputs": inputs,
        "outputs": outputs,
        "isSized": bool(graph.flow),
        "passed": passed_ports(graph) if graph.carried else None,
        "hasWeights": bool(plan.stored),
        "pages": (FIRST_PAGES, MOST_PAGES),
        "statuses": [status.meaning for status in Status],
    }
