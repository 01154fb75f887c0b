"""Runs a graph with NumPy, statement by statement: what a compiled module is compared with."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from tuner.base.errors import InputError
from tuner.graph.passes.fold_constants import is_large_expansion
from tuner.graph.stages import checks_by_stage, stages_of
from tuner.ir.evaluate import Disturb, evaluate, evaluation_seconds
from tuner.ir.functions import Array
from tuner.ir.limits import check_memory
from tuner.ir.order import sources_first
from tuner.ir.program import Statement, byte_size
from tuner.ir.sized import resized
from tuner.ir.sizes import Values, as_symbol, shape_at, value_of
from tuner.nn.builder import Graph, Scan, variable_of
from tuner.nn.known import contiguous
from tuner.nn.scan import scans_by_statement
from tuner.system.activity import counting
from tuner.system.mapped_arrays import release
from tuner.tasks import flow

_MOST_REPEATS = 10_000


def interpretation_seconds(graph: Graph, sizes: Values | None = None) -> float:
    """An estimate. It takes each branch once, and sizes that are found at their typical values."""

    def at_sizes(statement: Statement) -> Statement:
        values = {own.name: (sizes or {}).get(own.name, own.typical) for own in statement.symbols}
        return resized(statement, lambda size: max(value_of(size, values), 1))

    scans, live = scans_by_statement(graph), list(sources_first(graph.roots(), graph.sources))
    steps = (
        step
        for name in live
        if name in graph.pauses
        for step in flow.walk(graph.pauses[name].steps)
    )
    return sum(
        evaluation_seconds(at_sizes(graph.statements[name]))
        * (value_of(scans[name].steps) if name in scans else 1)
        for name in live
        if name in graph.statements
    ) + sum(interpretation_seconds(s.block, sizes) for s in steps if isinstance(s, flow.Run))


def fixed_tensors(graph: Graph) -> set[str]:
    """The constants, and what follows from them element by element: no kernel rounds those."""
    fixed = set(graph.constants)
    for name, statement in graph.statements.items():
        is_known = statement.sources and fixed.issuperset(statement.sources)
        is_folded = not (statement.combine or statement.symbols or name in graph.ends)
        if is_known and is_folded and not is_large_expansion(graph, statement):
            fixed.add(name)
    return fixed


def interpret(
    graph: Graph, inputs: Mapping[str, Array], disturb: Disturb | None = None, seed: int = 0
) -> dict[str, Array]:
    """The outputs, as callers name them. `disturb` changes the inputs, and what kernels round."""
    run = _Run(disturb, seed)
    for name, info in graph.inputs.items():
        array = inputs[info.name]
        run.variables[variable_of(name)] = disturb(array) if disturb else array
        for size, given in zip(graph.shapes[name], array.shape, strict=False):
            if own := as_symbol(size):
                run.sizes[own.name] = given
    run.graph(graph)
    results = {t.name: run.variables[variable_of(name)] for name, t in graph.outputs.items()}
    for name, count in graph.lengths.items():
        results[name] = results[name][: results.pop(count).item()]
    return results


@dataclass
class _Run:
    disturb: Disturb | None
    random: int
    sizes: dict[str, int] = field(default_factory=dict)
    variables: dict[int, Array] = field(default_factory=dict)
    repeats: int = 0

    def graph(self, graph: Graph) -> None:
        order = list(sources_first(graph.roots(), graph.sources))
        pauses = list(graph.pauses.values())
        stages, in_scan = stages_of(graph), scans_by_statement(graph)
        histories = {state.history: scan for scan in graph.scans for state in scan.states}
        unread = Counter(source for name in order for source in graph.sources(name))
        arrays, taken = dict(graph.constants), tuple(graph.inputs)
        fixed = fixed_tensors(graph) if self.disturb else ()
        for stage, checks in enumerate(checks_by_stage(graph)):
            self.steps(tuple(checks))
            arrays |= {name: self._variable(graph, name) for name in taken if name in graph.tensors}
            names = [name for name in order if stages[name] == stage]
            for name in counting("computing the results to check", names, len(names)):
                if name in histories and name not in arrays:
                    steps = [step for step in order if in_scan.get(step) is histories[name]]
                    self._scan(graph, histories[name], steps, arrays)
                elif name in graph.statements and name not in in_scan:
                    arrays[name] = self._computed(graph.statements[name], arrays, name in fixed)
                    unread.subtract(sources := graph.statements[name].sources)
                    for source in (s for s in sources if not unread[s] and s not in graph.outputs):
                        del arrays[source]
            if stage < len(pauses):
                self.variables |= {variable_of(name): arrays[name] for name in pauses[stage].reads}
                self.steps(pauses[stage].steps)
                taken = pauses[stage].writes
        self.variables |= {
            variable_of(name): self._shaped(graph, name, arrays[name]) for name in graph.outputs
        }

    def steps(self, steps: flow.Steps[Graph]) -> None:
        for step in steps:
            match step:
                case flow.Run():
                    self.graph(step.block)
                case flow.Check(size, problem) if value_of(size, self.sizes) < 0:
                    raise InputError(problem)
                case flow.ReadSizes(variable, names):
                    read = self.variables[variable].clip(-flow.LARGEST_READ, flow.LARGEST_READ)
                    for (above, below), value in zip(names, read.reshape(-1).tolist(), strict=True):
                        self.sizes |= {above: max(value, 0), below: max(-value, 0)}
                case flow.Assign(names, sizes):
                    self.sizes |= dict(zip(names, shape_at(sizes, self.sizes), strict=True))
                case flow.Draw(name):
                    self.random, self.sizes[name] = flow.next_draw(self.random)
                case flow.Copy():
                    self._copy(step)
                case flow.Branch():
                    self.steps(
                        step.then if value_of(step.condition, self.sizes) else step.otherwise
                    )
                case flow.Repeat():
                    self._repeat(step)

    def _repeat(self, loop: flow.Repeat[Graph]) -> None:
        while value_of(loop.condition, self.sizes):
            self.repeats += 1
            if self.repeats > _MOST_REPEATS:
                raise InputError(f"its loops take more than {_MOST_REPEATS:,} turns")
            self.steps(loop.body)

    def _copy(self, step: flow.Copy) -> None:
        held = self.variables.pop(step.target, None)
        if step.source is not None and (source := self.variables.get(step.source)) is not None:
            whole = np.append(held, source) if step.appends and held is not None else source
            self.variables[step.target] = whole

    def _variable(self, graph: Graph, name: str) -> Array:
        empty = np.empty(0, graph.tensors[name].dtype.value)
        return self._shaped(graph, name, self.variables.get(variable_of(name), empty))

    def _shaped(self, graph: Graph, name: str, array: Array) -> Array:
        return array.reshape(shape_at(graph.tensors[name].shape, self.sizes))

    def _computed(
        self, statement: Statement, arrays: Mapping[str, Array], is_fixed: bool = False
    ) -> Array:
        if statement.symbols:
            statement = resized(statement, lambda size: value_of(size, self.sizes))
            if 0 in statement.shape:
                return np.empty(statement.extents, statement.dtype.value)
            check_memory(byte_size(statement))
        sources = [arrays[name] for name in statement.sources]
        read = dict(zip(statement.sources, map(contiguous, sources), strict=True))
        result = evaluate(statement, read, None if is_fixed else self.disturb)
        release(*sources)
        return result

    def _scan(
        self, graph: Graph, scan: Scan, steps: Sequence[str], arrays: dict[str, Array]
    ) -> None:
        values = {state: [arrays[state.initial]] for state in scan.states}
        way = slice(None, None, -1 if scan.reverse else 1)
        for number in range(value_of(scan.steps, self.sizes))[way]:
            read = {item: whole for item, whole in scan.sequences.items() if whole in arrays}
            arrays |= {item: arrays[whole][number, ...] for item, whole in read.items()}
            arrays |= {state.previous: history[-1] for state, history in values.items()}
            for name in steps:
                arrays[name] = self._computed(graph.statements[name], arrays)
            for state, history in values.items():
                history.append(arrays[state.updated])
        arrays |= {state.history: np.stack(history[way]) for state, history in values.items()}
