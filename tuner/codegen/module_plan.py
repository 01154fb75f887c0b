"""Where a module keeps each tensor, and what its weights file holds."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from tuner.codegen.c_kernel import KernelSource
from tuner.codegen.memory_plan import Lifetime, by_liveness, end_to_end
from tuner.ops.program import byte_size
from tuner.ops.task import digest
from tuner.ops.task_graph import Role, Slot, TaskGraph


class Prepared(NamedTuple):
    """A tensor that one call's kernel wants computed from constants, such as packed weights."""

    call: int
    statement: str


class Scratch(NamedTuple):
    """What the threads of one call share."""

    call: int


Place = Slot | Prepared


@dataclass(frozen=True)
class ModulePlan:
    graph: TaskGraph
    kernels: tuple[KernelSource, ...]
    """One for each call."""
    is_packed: bool
    """The weights file holds prepared tensors. Otherwise `create` computes them."""
    tensors: tuple[tuple[Place, ...], ...]
    """Each call's arguments."""
    stored: dict[Place, int]
    """The weights file's entries in order, with their sizes in bytes."""
    kept: tuple[dict[Place, int], int]
    dropped: tuple[dict[Place, int], int]
    """Offsets and total size of the constants that runs read, and of those that they do not."""
    workspace: tuple[dict[Slot | Scratch, int], int]

    @property
    def fingerprint(self) -> str:
        """Ties a weights file to the modules that can read it."""
        unpacked = unpacked_fingerprint(self.graph)
        return (
            digest([unpacked, *(k.prepare for k in self.kernels)]) if self.is_packed else unpacked
        )


def unpacked_fingerprint(graph: TaskGraph) -> str:
    """The same for every schedule, so that candidates share a weights file."""
    return digest([(call.task.key, call.inputs) for call in graph.calls])


def plan_module(
    graph: TaskGraph, by_task: Mapping[str, KernelSource], is_packed: bool
) -> ModulePlan:
    kernels = tuple(by_task[call.task.key] for call in graph.calls)
    given: dict[Place, int] = {
        Slot(Role.CONSTANT, number): tensor.bytes for number, tensor in enumerate(graph.constants)
    }
    sizes, tensors, read = dict(given), list[tuple[Place, ...]](), list[Place]()
    for number, (call, kernel) in enumerate(zip(graph.calls, kernels, strict=True)):
        prepared = {Prepared(number, name): size for name, size in kernel.prepared.items()}
        sizes.update(prepared.items())
        tensors.append((*call.inputs, *call.outputs, *prepared))
        read += (tensors[-1][position] for position in kernel.read_when_running)
    kept = {place: sizes[place] for place in read if place in sizes}
    dropped = {} if is_packed else {p: size for p, size in sizes.items() if p not in kept}
    return ModulePlan(
        graph,
        kernels,
        is_packed,
        tuple(tensors),
        kept if is_packed else given,
        end_to_end(kept),
        end_to_end(dropped),
        by_liveness(_lifetimes(graph, kernels)),
    )


def _lifetimes(
    graph: TaskGraph, kernels: tuple[KernelSource, ...]
) -> dict[Slot | Scratch, Lifetime]:
    lifetimes: dict[Slot | Scratch, Lifetime] = {}
    for number, (call, kernel) in enumerate(zip(graph.calls, kernels, strict=True)):
        program = call.task.program
        lifetimes[Scratch(number)] = Lifetime(kernel.shared_bytes, number, number)
        for name, slot in zip(program.outputs, call.outputs, strict=True):
            if slot.role == Role.TEMPORARY:
                lifetimes[slot] = Lifetime(byte_size(program.statement(name)), number, number)
        for slot in call.inputs:
            if slot.role == Role.TEMPORARY:
                lifetimes[slot] = replace(lifetimes[slot], last=number)
    return lifetimes
