"""A graph of tasks: what a module runs. An operator is a graph of one."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

from tuner.base.abi import TensorInfo, TensorSpec
from tuner.base.errors import InputError
from tuner.ir.program import Tensor
from tuner.ir.sizes import Shape, Size, shape_at, substitute_symbols, symbols_in, value_of
from tuner.tasks.flow import Carried, Flow
from tuner.tasks.task import Json, Task, decode_program

GRAPH_FORMAT = 1
SIZED_GRAPH_FORMAT = 2
"""Its calls also give their tasks' sizes."""


class Role(StrEnum):
    INPUT = "input"
    OUTPUT = "output"
    CONSTANT = "constant"
    TEMPORARY = "temporary"
    VARIABLE = "variable"
    """Held from one block of a flow to another."""


class Slot(NamedTuple):
    """A flat piece of memory. Each task that uses it gives it a shape, so a reshape is free."""

    role: Role
    number: int


class Offset(NamedTuple):
    """Where in its slot a call finds a tensor. Both are in bytes, and of whole elements."""

    start: Size = 0
    step: Size = 0
    """How far it moves from one step of a scan to the next."""

    def at(self, step: int) -> int:
        """With free sizes at their typical values."""
        return value_of(self.start + step * self.step)


class Repetition(NamedTuple):
    """Neighbouring calls of one scan run in turn, and then again for each further step."""

    scan: int
    steps: Size


@dataclass(frozen=True)
class TaskCall:
    task: Task
    inputs: tuple[Slot, ...]
    outputs: tuple[Slot, ...]
    node: str = ""
    """The user's name for the model's node that does most of the work."""
    offsets: tuple[Offset, ...] = ()
    """Of the inputs and then the outputs. Any that are left out are zero."""
    repetition: Repetition | None = None
    sizes: Shape = ()
    """What it passes for each of the task's symbols."""

    @property
    def steps(self) -> int:
        """With free sizes at their typical values."""
        return value_of(self.repetition.steps) if self.repetition else 1

    def size(self, of_task: Size) -> Size:
        """A size of the task's, in the graph's symbols."""
        names = (own.name for own in self.task.program.symbols)
        return substitute_symbols(of_task, dict(zip(names, self.sizes, strict=True)))

    @property
    def tensors(self) -> list[tuple[Slot, Tensor]]:
        """Its inputs, and then its outputs."""
        program = self.task.program
        own: list[Tensor] = [*program.inputs, *map(program.statement, program.outputs)]
        return list(zip((*self.inputs, *self.outputs), own, strict=True))

    def offset(self, position: int) -> Offset:
        return self.offsets[position] if position < len(self.offsets) else Offset()

    @property
    def fixed(self) -> frozenset[str]:
        """The task's inputs that are constants here."""
        pairs = zip(self.task.program.inputs, self.inputs, strict=True)
        return frozenset(tensor.name for tensor, slot in pairs if slot.role == Role.CONSTANT)


@dataclass(frozen=True)
class TaskGraph:
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    constants: tuple[TensorInfo, ...]
    calls: tuple[TaskCall, ...]
    """In the order that they run. Equal tasks have the same inputs fixed."""
    flow: Flow | None = None
    """With free sizes, it says when the calls run, and the tensors above have typical shapes."""

    @staticmethod
    def of_task(task: Task, fixed: frozenset[str]) -> TaskGraph:
        program = task.program
        passed = [tensor for tensor in program.inputs if tensor.name not in fixed]
        constants = [tensor for tensor in program.inputs if tensor.name in fixed]
        slots = {t.name: Slot(Role.INPUT, number) for number, t in enumerate(passed)}
        slots |= {t.name: Slot(Role.CONSTANT, number) for number, t in enumerate(constants)}
        outputs = tensor_infos(map(program.statement, program.outputs))
        call = TaskCall(
            task,
            tuple(slots[tensor.name] for tensor in program.inputs),
            tuple(Slot(Role.OUTPUT, number) for number in range(len(outputs))),
            sizes=task.typical,
        )
        return TaskGraph(tensor_infos(passed), outputs, tensor_infos(constants), (call,))

    @staticmethod
    def of_candidate(task: Task, fixed: frozenset[str]) -> TaskGraph:
        """What a trial runs."""
        return TaskGraph.of_task(task, fixed).in_every_case()

    @property
    def carried(self) -> tuple[Carried, ...]:
        return self.flow.carried if self.flow else ()

    @property
    def specs(self) -> tuple[tuple[TensorSpec, ...], tuple[TensorSpec, ...]]:
        """Its inputs and its outputs, as callers see them."""

        def shown(tensor: TensorInfo, shape: Shape) -> TensorSpec:
            sizes = tuple(size if isinstance(size, int) else repr(size) for size in shape)
            return TensorSpec(tensor.name, sizes, tensor.dtype) if symbols_in(shape) else tensor

        if not self.flow:
            return self.inputs, self.outputs
        inputs = tuple(map(shown, self.inputs, self.flow.inputs))
        return inputs, tuple(map(shown, self.outputs, self.flow.outputs))

    def in_every_case(self) -> TaskGraph:
        """For a graph as it is timed: before a call, others of its task at its smaller sizes."""

        def cases(call: TaskCall) -> Iterator[TaskCall]:
            if call.sizes == call.task.typical:
                yield from (replace(call, sizes=case) for case in call.task.other_cases)
            yield call

        return replace(self, calls=tuple(own for call in self.calls for own in cases(call)))

    @cached_property
    def distinct(self) -> dict[str, TaskCall]:
        """The first call of each task, by the task's key."""
        first: dict[str, TaskCall] = {}
        for call in self.calls:
            first.setdefault(call.task.key, call)
        return first

    @property
    def weight_bytes(self) -> int:
        return sum(tensor.bytes for tensor in self.constants)

    @cached_property
    def nodes(self) -> dict[str, list[str]]:
        """For each task's key, what the model calls the nodes that run it."""
        found: dict[str, list[str]] = {key: [] for key in self.distinct}
        for call in self.calls:
            found[call.task.key] += [call.node] * bool(call.node)
        return found

    @cached_property
    def counts(self) -> Counter[str]:
        """How often a run invokes each task."""
        counts: Counter[str] = Counter()
        for call in self.calls:
            counts[call.task.key] += call.steps
        return counts

    @cached_property
    def scanned(self) -> frozenset[Slot]:
        """The temporaries through which a scan moves."""
        return frozenset(
            slot
            for call in self.calls
            for slot, offset in zip((*call.inputs, *call.outputs), call.offsets, strict=False)
            if offset.step
        )

    def loops(self) -> Iterator[tuple[int, list[int]]]:
        """Consecutive calls by their numbers, after how many times they are run through."""
        for repetition, run in self.runs(range(len(self.calls))):
            yield value_of(repetition.steps) if repetition else 1, run

    def runs(self, numbers: range) -> Iterator[tuple[Repetition | None, list[int]]]:
        """Among some calls, the neighbours that belong to one scan or to none."""
        for repetition, run in itertools.groupby(numbers, lambda n: self.calls[n].repetition):
            yield repetition, list(run)

    def index_limits(self) -> dict[Slot, int]:
        """For each slot that gives positions, the length of its shortest table."""
        limits: dict[Slot, int] = {}
        for call in reversed(self.calls):
            program = call.task.program
            outputs = zip(program.outputs, call.outputs, strict=True)
            own = program.index_limits({n: limits[s] for n, s in outputs if s in limits})
            for tensor, slot in zip(program.inputs, call.inputs, strict=True):
                if limit := own.get(tensor.name):
                    limits[slot] = min(limits.get(slot, limit), limit)
        return limits


def tensor_infos(tensors: Iterable[Tensor]) -> tuple[TensorInfo, ...]:
    return tuple(TensorInfo(t.label, shape_at(t.shape), t.dtype.value) for t in tensors)


def encode_graph(graph: TaskGraph) -> dict[str, Json]:
    """It has no flow: `as_timed` makes such a graph of any."""
    assert not graph.flow
    tasks = {key: call.task for key, call in graph.distinct.items()}
    return {
        "format": SIZED_GRAPH_FORMAT if any(call.sizes for call in graph.calls) else GRAPH_FORMAT,
        "inputs": list(map(asdict, graph.inputs)),
        "outputs": list(map(asdict, graph.outputs)),
        "constants": list(map(asdict, graph.constants)),
        "tasks": {key: [task.canonical, task.op, task.label] for key, task in tasks.items()},
        "calls": [
            [c.task.key, c.inputs, c.outputs, c.node, c.offsets, c.repetition, *c.sizes]
            for c in graph.calls
        ],
    }


def decode_graph(data: Json) -> TaskGraph:
    def slots(pairs: Json) -> tuple[Slot, ...]:
        return tuple(Slot(Role(role), number) for role, number in pairs)

    def call(
        key: str, ins: Json, outs: Json, node: str, offsets: Json, repeated: Json, *sizes: int
    ) -> TaskCall:
        places = tuple(itertools.starmap(Offset, offsets))
        repetition = Repetition(*repeated) if repeated else None
        return TaskCall(tasks[key], slots(ins), slots(outs), node, places, repetition, sizes)

    if data["format"] not in (GRAPH_FORMAT, SIZED_GRAPH_FORMAT):
        raise InputError(f"graph format {data['format']!r} needs a newer Tensor Tuner")
    tasks = {
        key: Task(
            decode_program(canonical),
            op,
            label,
            tuple(map(tuple, canonical.get("cases", ()))),
            is_in_model=True,
        )
        for key, (canonical, op, label) in data["tasks"].items()
    }
    inputs, outputs, constants = (
        tuple(map(TensorInfo.from_json, data[part])) for part in ("inputs", "outputs", "constants")
    )
    return TaskGraph(inputs, outputs, constants, tuple(itertools.starmap(call, data["calls"])))
