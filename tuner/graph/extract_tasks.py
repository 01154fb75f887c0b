"""Turns an imported graph into tasks. Tuning and compiling both get theirs here."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from tuner.base.abi import TensorInfo
from tuner.graph.chains import join_chains
from tuner.graph.passes.pipeline import optimize
from tuner.graph.slots import Slots, variable_slot
from tuner.graph.stages import checks_by_stage, stages_of
from tuner.graph.task_groups import group_program, stored_results, task_groups
from tuner.ir.functions import Array
from tuner.ir.limits import check_size
from tuner.ir.program import Program, Statement, byte_size
from tuner.ir.sized import with_own_symbols
from tuner.ir.sizes import Shape, Size, as_symbol
from tuner.nn.builder import Graph, Scan
from tuner.nn.scan import scans_by_statement
from tuner.system.activity import counting
from tuner.tasks.flow import Flow, Run, Step, map_blocks
from tuner.tasks.task import Task, without_winograd
from tuner.tasks.task_graph import Repetition, Role, Slot, TaskCall, TaskGraph

_OPS_NAMED = 5
_SHAPES_NAMED = 2


def extract_tasks(graph: Graph, winograd: bool) -> tuple[TaskGraph, list[Array]]:
    """The tasks, and the values of their graph's constants."""
    ports = {name: Slot(Role.INPUT, number) for number, name in enumerate(graph.inputs)}
    ports |= {name: Slot(Role.OUTPUT, number) for number, name in enumerate(graph.outputs)}
    found = _Extraction(winograd)
    steps = tuple(found.steps(graph, ports))
    inputs, outputs = (
        tuple(graph.shapes[n] for n in side) for side in (graph.inputs, graph.outputs)
    )
    flow = None if graph.is_static else Flow(inputs, outputs, steps, tuple(graph.carried))
    arrays = found.constants
    infos = (TensorInfo(f"constant{n}", a.shape, a.dtype.name) for n, a in enumerate(arrays))
    ends = tuple(graph.inputs.values()), tuple(graph.outputs.values())
    return TaskGraph(*ends, tuple(infos), tuple(found.calls), flow), arrays


class _Extraction:
    """Gathers the calls of a graph, and of the branches and loops within it."""

    def __init__(self, winograd: bool) -> None:
        self.calls: list[TaskCall] = []
        self.constants: list[Array] = []
        self._winograd, self._temporaries = winograd, itertools.count()
        self._tasks: dict[str, Task] = {}
        self._labels: Counter[str] = Counter()
        self._scans: dict[Scan, int] = {}

    def steps(self, graph: Graph, ports: Mapping[str, Slot] | None = None) -> Iterator[Step[range]]:
        """Without `ports`, its inputs and outputs are variables."""
        optimize(graph)
        stages, stored, scans = stages_of(graph), stored_results(graph), scans_by_statement(graph)
        groups = join_chains(graph, task_groups(graph, stages), stored, stages)
        slots, pauses = self._slots(graph, ports, stages), list(graph.pauses.values())
        self._scans |= {scan: len(self._scans) + n for n, scan in enumerate(graph.scans)}
        for stage, checks in enumerate(checks_by_stage(graph)):
            yield from checks
            first, own = len(self.calls), [g for g in groups if stages[g[-1].name] == stage]
            for group in counting("cutting it into tasks", own, len(own)):
                self.calls.append(self._call(graph, group, slots, stored, scans))
            if own:
                yield Run(range(first, len(self.calls)))
            if stage < len(pauses):
                yield from map_blocks(pauses[stage].steps, lambda inner: list(self.steps(inner)))

    def _slots(
        self, graph: Graph, ports: Mapping[str, Slot] | None, stages: Mapping[str, int]
    ) -> Slots:
        passed = (name for pause in graph.pauses.values() for name in (*pause.reads, *pause.writes))
        given = {name: variable_slot(name) for name in (*passed, *graph.inputs, *graph.outputs)}
        given |= ports or {}
        for name, array in graph.constants.items():
            given[name] = Slot(Role.CONSTANT, len(self.constants))
            self.constants.append(array)
        reads = ((source, name) for name, s in graph.statements.items() for source in s.sources)
        held = [source for source, name in reads if stages[source] != stages[name]]
        return Slots(graph, given, held, lambda: Slot(Role.TEMPORARY, next(self._temporaries)))

    def _call(
        self,
        graph: Graph,
        group: Sequence[Statement],
        slots: Slots,
        stored: set[str],
        scans: Mapping[str, Scan],
    ) -> TaskCall:
        program, sources = group_program(graph, group, stored)
        program, sizes = with_own_symbols(program, graph.assumptions.births)
        program = program if self._winograd else without_winograd(program)
        main = max(group, key=lambda s: (s.iterations, bool(s.combine)))
        origin, label = graph.origins[main.name], _label(graph, group, program)
        if (key := Task(program, "", "").key) not in self._tasks:
            with graph.naming(max(group, key=byte_size)):
                check_size(program)
            self._labels[label] += 1
            unique = label if self._labels[label] == 1 else f"{label} #{self._labels[label]}"
            self._tasks[key] = Task(program, origin.op.lower(), unique, is_in_model=True)
        pairs = zip(group, program.statements, strict=True)
        results = [ours.name for ours, its in pairs if its.name in program.outputs]
        used, offsets = zip(*map(slots.place, (*sources, *results)), strict=True)
        scan = scans.get(main.name)
        repetition = Repetition(self._scans[scan], scan.steps) if scan else None
        inputs, outputs = used[: len(sources)], used[len(sources) :]
        return TaskCall(self._tasks[key], inputs, outputs, origin.node, offsets, repetition, sizes)


def _label(graph: Graph, group: Sequence[Statement], program: Program) -> str:
    """Such as `Conv+Relu 56x56x64, 64x64x3x3 -> 56x56x64`, with shapes as they are stored."""

    def show_size(size: Size) -> str:
        return str(size).upper() if isinstance(size, int) or as_symbol(size) else "?"

    def show(shape: Shape) -> str:
        return "x".join(map(show_size, shape)) or "1"

    ops = list(dict.fromkeys(graph.origins[statement.name].op for statement in group))
    named = "+".join(ops[:_OPS_NAMED]) + "+..." * (len(ops) > _OPS_NAMED)
    shapes = ", ".join(show(tensor.shape) for tensor in program.inputs[:_SHAPES_NAMED])
    return " ".join(filter(None, (named, shapes, "->", show(program.statements[-1].shape))))
