"""The C for the streams of a module that carries state."""

from collections.abc import Iterator

from tuner.codegen.flow_plan import FlowPlan
from tuner.targets.cpu.codegen.tables import Row
from tuner.targets.cpu.codegen.templates import braced, fill, rows
from tuner.tasks.flow import InputAxis
from tuner.tasks.task_graph import Role, Slot, TaskGraph

_WITHOUT_STATE = "#define tt_take_states(w, inputs) TT_OK\n#define tt_give_states(w) TT_OK\n"


def stream_definitions(graph: TaskGraph, flow: FlowPlan, prefix: str) -> str:
    if not graph.carried:
        return _WITHOUT_STATE
    inputs, outputs = passed_ports(graph)
    return fill(
        "streams.c.in",
        prefix,
        state_count=len(graph.carried),
        states=rows(_states(graph, flow)),
        passed_inputs=braced([*inputs, -1]),
        passed_outputs=braced([*outputs, -1]),
    )


def passed_ports(graph: TaskGraph) -> tuple[list[int], list[int]]:
    """The numbers of the inputs and of the outputs that are not carried."""
    inputs = set(range(len(graph.inputs))) - {state.input for state in graph.carried}
    outputs = set(range(len(graph.outputs))) - {state.output for state in graph.carried}
    return sorted(inputs), sorted(outputs)


def _states(graph: TaskGraph, flow: FlowPlan) -> Iterator[Row]:
    for output, own, starts, growth in graph.carried:
        variable = flow.variables[Slot(Role.VARIABLE, growth.variable)] if growth else -1
        sizes = [braced(size if isinstance(size, InputAxis) else (-1, size)) for size in starts]
        yield own, output, growth.axis if growth else -1, variable, braced(sizes or ["{0}"])
