"""The tables and the entry points of a module with free sizes or control flow."""

from collections.abc import Iterator

from tuner.base.abi import Status
from tuner.base.dtypes import DType
from tuner.codegen.flow_plan import FlowPlan, Order
from tuner.codegen.formulas import Operation
from tuner.codegen.memory_plan import aligned
from tuner.codegen.module_plan import ModulePlan, SizesOf
from tuner.ir.limits import MAX_ELEMENTS
from tuner.ir.sizes import Size
from tuner.targets.cpu.codegen.kernel import CpuKernelSource
from tuner.targets.cpu.codegen.streams import stream_definitions
from tuner.targets.cpu.codegen.tables import FIRST_RUNNING_SET, NOWHERE, Calls, Row, uses_threads
from tuner.targets.cpu.codegen.templates import braced, fill, rows, string_literal
from tuner.tasks.flow import DRAWN_BITS, LARGEST_READ, Draw, walk

_Plan = ModulePlan[CpuKernelSource]


def sized_calls(plan: _Plan, prefix: str) -> tuple[Calls, str]:
    """With the entry points."""

    def thread_bytes(numbers: range) -> list[list[Size]]:
        return [[aligned(plan.graph.calls[n].size(plan.kernels[n].thread_bytes)) for n in numbers]]

    flow = FlowPlan(plan, thread_bytes)
    calls = [flow.calls[number] for number in range(len(plan.kernels))]
    loops = [loop for block in flow.blocks for loop in block.loops]
    tables = Calls(
        arguments=[list(_arguments(plan, flow, number)) for number in range(len(calls))],
        scratch=[call.scratch for call in calls],
        results=[call.results for call in calls],
        order=[branches for block in flow.blocks for branches in block.order],
        loops=[(numbers.start, numbers.stop, steps) for numbers, steps in loops],
    )
    return tables, _entry_points(plan, flow, prefix)


def _arguments(plan: _Plan, flow: FlowPlan, number: int) -> Iterator[Row]:
    call = flow.calls[number]
    for position, place in enumerate(plan.tensors[number]):
        if isinstance(place, SizesOf):
            yield "TT_SIZES", call.sizes, 0, 0
        elif own := call.arguments.get(position):
            memory = "TT_SHARED" if own.variable is None else "TT_INPUT"
            yield memory, own.variable or 0, own.start, own.step
        else:
            yield (("TT_KEPT", 0, plan.kept[0][place], 0) if place in plan.kept[0] else NOWHERE)


def _entry_points(plan: _Plan, flow: FlowPlan, prefix: str) -> str:
    steps = walk(plan.graph.flow.steps if plan.graph.flow else ())
    messages = ((string_literal(text), braced(registers)) for text, registers in flow.messages)
    return fill(
        "sized_entry.c.in",
        prefix,
        input_count=len(plan.graph.inputs),
        output_count=len(plan.graph.outputs),
        call_count=len(plan.graph.calls),
        variable_count=len(flow.variables),
        symbol_count=len(flow.formulas.symbols),
        max_elements=MAX_ELEMENTS,
        largest_read=LARGEST_READ,
        drawn_bits=DRAWN_BITS,
        is_seeded=int(any(isinstance(step, Draw) and step.is_seeded for step in steps)),
        bad_index=string_literal(Status.BAD_INDEX.meaning),
        ports=rows(_ports(plan, flow)),
        operations=", ".join(f"TT_{operation.name}" for operation in Operation),
        formulas=rows((f"TT_{operation.name}", a, b) for operation, a, b in flow.formulas.table),
        orders=", ".join(f"TT_DO_{order.name}" for order in Order),
        instructions=rows(
            (f"TT_DO_{order.name}", *map(int, own)) for order, own in flow.instructions
        ),
        entry_length=flow.entry_length,
        most_values=max([1, *(len(message.registers) for message in flow.messages)]),
        messages=rows(messages),
        blocks=rows(_blocks(plan, flow)),
        streams=stream_definitions(plan.graph, flow, prefix),
    )


def _ports(plan: _Plan, flow: FlowPlan) -> Iterator[Row]:
    graph, symbols = plan.graph, flow.formulas.symbols
    assert graph.flow
    given = [
        [s if isinstance(s, int) else -1 - symbols[repr(s)] for s in own]
        for own in graph.flow.inputs
    ]
    each = zip((*given, *flow.final_shapes), (*[[]] * len(given), *flow.early_shapes), strict=True)
    for tensor, (sizes, early) in zip((*graph.inputs, *graph.outputs), each, strict=True):
        name = string_literal(f"{tensor.name!r:.80}")
        yield name, len(sizes), DType(tensor.dtype).size, braced(sizes), braced(early)


def _blocks(plan: _Plan, flow: FlowPlan) -> Iterator[Row]:
    first = FIRST_RUNNING_SET
    for block in flow.blocks:
        end = first + len(block.order)
        yield first, end, block.shared_bytes, *block.own, int(uses_threads(plan, block.order))
        first = end
