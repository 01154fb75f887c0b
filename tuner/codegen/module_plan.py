"""Where a module keeps each tensor, and what its weights file holds."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, TypeVar

from tuner.codegen.item_by_item import item_by_item
from tuner.codegen.kernel_source import KernelSource
from tuner.codegen.memory_plan import Lifetime, Turn, by_liveness, end_to_end
from tuner.codegen.run_order import BranchSet, run_order
from tuner.ir.program import exact_bytes
from tuner.ir.sizes import Shape, shape_at, value_of
from tuner.tasks.task import digest
from tuner.tasks.task_graph import Role, Slot, TaskCall, TaskGraph

K_co = TypeVar("K_co", bound=KernelSource, covariant=True)


class Prepared(NamedTuple):
    """A tensor that one call's kernel wants computed from constants, such as packed weights."""

    call: int
    statement: str


class Scratch(NamedTuple):
    """What the threads of one call share."""

    call: int


class SizesOf(NamedTuple):
    """The values of the free sizes of one call's task."""

    task: str
    call: int


Place = Slot | Prepared | SizesOf


class Invocation(NamedTuple):
    call: int
    arguments: tuple[tuple[Place, int], ...]
    """Each with how many bytes into its place it starts."""


@dataclass(frozen=True)
class ModulePlan(Generic[K_co]):
    graph: TaskGraph
    kernels: tuple[K_co, ...]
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
    threads: int
    """For how many it is planned. It is right with any number."""
    order: list[BranchSet]
    workspace: tuple[dict[Slot | Scratch, int], int]
    """Both are empty for a graph with a flow: `flow_plan` has them for each block."""
    weights_crc: int | None = None
    """The CRC-32 of what follows the file's header, if `create` is to take no others."""

    def invocations(self) -> Iterator[Invocation]:
        """All that a run does, in order: a scan's calls appear once for each step."""
        for steps, numbers in self.graph.loops():
            for step, number in itertools.product(range(steps), numbers):
                call, places = self.graph.calls[number], enumerate(self.tensors[number])
                yield Invocation(number, tuple((p, call.offset(at).at(step)) for at, p in places))

    def sharing(self, originals: Mapping[Place, Place]) -> "ModulePlan[K_co]":
        """A packed plan in which each key is not stored, since its value has the same bytes."""
        stored = {place: size for place, size in self.stored.items() if place not in originals}
        offsets, total = end_to_end(stored)
        offsets |= {place: offsets[original] for place, original in originals.items()}
        return replace(self, stored=stored, kept=(offsets, total))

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
    graph: TaskGraph, by_task: Mapping[str, K_co], is_packed: bool, threads: int = 1
) -> ModulePlan[K_co]:
    kernels = [by_task[call.task.key] for call in graph.calls]
    given: dict[Place, int] = {
        Slot(Role.CONSTANT, number): tensor.bytes for number, tensor in enumerate(graph.constants)
    }
    sizes, tensors, read = dict(given), list[tuple[Place, ...]](), list[Place]()
    for number, (call, kernel) in enumerate(zip(graph.calls, kernels, strict=True)):
        if number and not graph.flow and _is_another_case(call, graph.calls[number - 1]):
            # It reads what the call before has prepared, as one call at another size would.
            kernels[number] = replace(kernel, prepared={})
        else:
            prepared = {Prepared(number, name): size for name, size in kernel.prepared.items()}
        sizes.update(prepared.items())
        free = [SizesOf(call.task.key, number)] * bool(call.sizes)
        tensors.append((*call.inputs, *call.outputs, *prepared, *free))
        read += (tensors[-1][position] for position in kernel.read_when_running)
    kept = {place: sizes[place] for place in read if place in sizes}
    dropped = {} if is_packed else {p: size for p, size in sizes.items() if p not in kept}
    if graph.flow and all(kernel.stages for kernel in kernels):
        graph = item_by_item(graph, [sum(kept.get(p, 0) for p in own) for own in tensors])
    order = run_order(graph, kernels, range(0 if graph.flow else len(graph.calls)), threads)
    return ModulePlan(
        graph,
        tuple(kernels),
        is_packed,
        tuple(tensors),
        kept if is_packed else given,
        end_to_end(kept),
        end_to_end(dropped),
        threads,
        order,
        by_liveness(lifetimes(graph, kernels, order)),
    )


def _is_another_case(call: TaskCall, other: TaskCall) -> bool:
    return call.sizes != other.sizes and replace(call, sizes=other.sizes) == other


def lifetimes(
    graph: TaskGraph, kernels: Sequence[KernelSource], order: Sequence[BranchSet]
) -> dict[Slot | Scratch, Lifetime]:
    """Of the workspace's buffers, however branches interleave. Bytes are for the typical sizes."""
    found: dict[Slot | Scratch, Lifetime] = {}
    # For each call in turn: its branch, and when its set starts and ends if that has others.
    moments: list[tuple[tuple[int, int], tuple[int, int] | None]] = []
    for at, branches in enumerate(order):
        start, count = len(moments), sum(len(run) for branch in branches for run in branch)
        whole = (start, start + count - 1) if len(branches) > 1 else None
        for number, branch in enumerate(branches):
            for run in branch:
                _note_uses(found, graph, kernels, run, len(moments))
                moments += [((at, number), whole)] * len(run)

    def in_any_order(life: Lifetime) -> Lifetime:
        (branch, starts), (other, ends) = moments[life.first], moments[life.last]
        turn = Turn(branch, life.first, life.last) if starts and branch == other else None
        first, last = starts[0] if starts else life.first, ends[1] if ends else life.last
        return Lifetime(life.bytes, first, last, turn)

    return {place: in_any_order(life) for place, life in found.items()}


def _note_uses(
    found: dict[Slot | Scratch, Lifetime],
    graph: TaskGraph,
    kernels: Sequence[KernelSource],
    run: range,
    start: int,
) -> None:
    for moment, number in enumerate(run, start):
        call = graph.calls[number]
        scratch = value_of(call.size(kernels[number].shared_bytes))
        found[Scratch(number)] = Lifetime(scratch, moment, moment)
        repeats = call.repetition is not None and call.repetition.steps != 1
        for position, (slot, ends) in enumerate(reaches(call)):
            if slot.role != Role.TEMPORARY:
                continue
            old = found.get(slot, Lifetime(0, moment, moment))
            # The next step needs again what came from before the scan, and what moves.
            moves = repeats and bool(call.offset(position).step)
            is_needed_again = moves or (repeats and old.first < start)
            last = max(old.last, start + len(run) - 1 if is_needed_again else moment)
            first = min(old.first, start) if moves else old.first
            found[slot] = Lifetime(max(old.bytes, *shape_at(ends)), first, last)


def reaches(call: TaskCall) -> Iterator[tuple[Slot, Shape]]:
    """How many bytes into its slot each argument ends: at a scan's first step, and its last."""
    for position, (slot, tensor) in enumerate(call.tensors):
        (start, step), size = call.offset(position), call.size(exact_bytes(tensor))
        last = (call.repetition.steps - 1) * step if call.repetition else 0
        yield slot, tuple(dict.fromkeys((start + size, start + last + size)))
