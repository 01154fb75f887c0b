"""The fusion rules that cut a graph into tasks.

They are the same for every target, because a job's tasks are made before its device is known. Being
an output or a scan's state too keeps no statement out of a group, which then has several results.
"""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from tuner.fusion.cached import wants_register_tile
from tuner.fusion.groups import Dataflow, Group, Rules, find_groups
from tuner.graph.passes.find_views import owner_of
from tuner.ir.names import fresh_name
from tuner.ir.narrow import factor_load
from tuner.ir.program import Input, Program, Statement
from tuner.ir.value import Call, Op
from tuner.nn.builder import Graph
from tuner.nn.scan import scans_by_statement
from tuner.schedule.operands import operands
from tuner.schedule.updates import as_updates
from tuner.tasks.split_program import cut_out

MAX_GROUP = 24

_Readers = Mapping[str, Sequence[Statement]]


def task_groups(graph: Graph, stages: Mapping[str, int]) -> list[list[Statement]]:
    """Within each stage, in an order in which they can run. A scan's groups follow one another."""
    statements = [s for s in graph.statements.values() if s.name not in graph.views]
    scans = scans_by_statement(graph)
    phases = {name: (stages[name], scans.get(name)) for name in graph.statements}
    flow = Dataflow(statements, _waiting_readers(graph), phases)
    groups = find_groups(flow, _TaskRules(graph), _scatters(flow, stored_results(graph)))
    groups.sort(key=lambda group: flow.positions[group.root.name])
    turns = {scans.get(g.root.name, g.root.name): turn for turn, g in enumerate(groups)}
    groups.sort(key=lambda group: turns[scans.get(group.root.name, group.root.name)])
    return [sorted(g.statements, key=lambda s: flow.positions[s.name]) for g in groups]


class _TaskRules(Rules):
    """A layer also takes the padding before it, and what is added to its results."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def is_layer(self, statement: Statement) -> bool:
        """A product of two tensors, or a window that overlaps itself: not a mere statistic."""
        if not statement.combine or statement.stands_alone:
            return False
        program, _ = group_program(self._graph, [statement])
        match statement.body:
            case Call(Op.MUL, (a, b)) if factor_load(a) and factor_load(b) and a != b:
                pass
            case _ if any(statement.iterations <= math.prod(t.extents) for t in program.inputs):
                return False
        return wants_register_tile(program, program.statements[0])

    def longest_epilogue(self, layer: Statement) -> int:
        return MAX_GROUP - 1

    def joined(self, host: Group, grown: Group) -> Group | None:
        new = grown.producers[-1]
        if len(grown.statements) > MAX_GROUP or any(s.stands_alone for s in grown.statements):
            return None
        if host.layer and new.name in host.layer.sources:
            return grown if _is_padding(self._graph, new) else None
        is_elementwise = not new.combine and new.shape == host.root.shape
        return grown if is_elementwise or not host.layer else None


def _scatters(flow: Dataflow, stored: set[str]) -> Iterator[Group]:
    """Each with the statement that applies it."""
    for statement in (s for s in flow.statements if s.name not in stored):
        match flow.readers[statement.name]:
            case [reader] if as_updates(statement, reader) and flow.may_fuse(statement, reader):
                yield Group(reader, (statement,))


def group_program(
    graph: Graph, group: Sequence[Statement], results: Collection[str] = ()
) -> tuple[Program, list[str]]:
    """The program, and the graph's names for its inputs. Its labels hold no text of the user's.

    Its outputs are the statements among `results`, and the last.
    """

    def as_input(name: str) -> Input:
        tensor, is_constant = graph.tensors[name], owner_of(graph, name) in graph.constants
        labels.append(fresh_name("weight" if is_constant else "x", labels))
        return Input(name, tensor.shape, tensor.dtype, is_constant, labels[-1])

    labels: list[str] = []
    kept = [s.name for s in group if s.name in results or s is group[-1]]
    labelled = [replace(s, label=graph.origins[s.name].op.lower()) for s in group]
    return cut_out(labelled, kept, as_input)


def stored_results(graph: Graph) -> set[str]:
    """The statements that write an output, a state, or what a pause reads."""
    added = (state.new for state in graph.growing)
    return {owner_of(graph, name) for name in (*_final_ends(graph), *added)}


def _final_ends(graph: Graph) -> set[str]:
    states = (state.updated for scan in graph.scans for state in scan.states)
    return {*graph.outputs, *states, *(n for pause in graph.pauses.values() for n in pause.reads)}


def _waiting_readers(graph: Graph) -> _Readers:
    """Without the views that lead only to outputs and next states, which no task waits for."""
    readers, idle = graph.readers(), _final_ends(graph) & graph.views
    for name in reversed(graph.statements):
        readers[name] = [reader for reader in readers[name] if reader.name not in idle]
        if name in graph.views and name not in graph.ends and not readers[name]:
            idle.add(name)
    # A whole state reads its new part as a view would, so that part's group ends with it.
    for state in graph.growing:
        new = graph.statements[state.new]
        readers[new.name].append(replace(new, name=state.whole, body=new.element()))
    return readers


def _is_padding(graph: Graph, statement: Statement) -> bool:
    program, _ = group_program(graph, [statement])
    [alone] = program.statements
    padded = [operand.expression for operand in operands(program, alone) if operand.fill]
    return not statement.combine and padded == [alone.body]
