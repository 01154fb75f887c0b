"""Makes the tables from which a GPU module with free sizes works out its launches."""

from collections.abc import Iterator
from functools import partial

from tuner.codegen.flow_plan import VALUE_MARK, FlowPlan, Order
from tuner.codegen.formulas import Register
from tuner.codegen.module_plan import ModulePlan, SizesOf
from tuner.ir.sizes import Size
from tuner.targets.gpu.bundle import (
    KEPT,
    SIZE_BYTES,
    SIZES,
    WORKSPACE,
    input_memory,
    output_memory,
)
from tuner.targets.gpu.codegen.kernel import GpuKernelSource
from tuner.targets.gpu.sized_plan import VALUE, Check, Entry, SizedAddress, SizedLaunch, SizedPlan
from tuner.tasks.task_graph import Role

_Plan = ModulePlan[GpuKernelSource]


def sized_plan(plan: _Plan) -> SizedPlan:
    """The flow neither branches nor loops, so each register is filled once, before any launch."""
    assert plan.graph.flow
    flow = FlowPlan(plan, partial(_launch_sizes, plan))
    tables, symbols = _Tables(plan, flow), flow.formulas.symbols
    for order, operands in flow.instructions:
        tables.follow(order, operands)
    return SizedPlan(
        inputs=[
            [size if isinstance(size, int) else -1 - symbols[repr(size)] for size in shape]
            for shape in plan.graph.flow.inputs
        ],
        outputs=flow.final_shapes,
        entries=tables.entries,
        checks=tables.checks,
        memories=tables.memories,
        sizes=tables.sizes,
        loops=tables.loops,
    )


def _launch_sizes(plan: _Plan, calls: range) -> list[list[Size]]:
    """For each launch, its blocks and then its arguments' offsets."""
    return [
        [plan.graph.calls[number].size(size)]
        for number in calls
        for stage in plan.kernels[number].running
        for size in (stage.blocks, *(offset for _, offset in stage.arguments))
    ]


class _Tables:
    def __init__(self, plan: _Plan, flow: FlowPlan) -> None:
        self._plan, self._flow = plan, flow
        self._codes = {key: number for number, key in enumerate(plan.graph.distinct)}
        named = {Role.INPUT: input_memory, Role.OUTPUT: output_memory}
        self._variables = [
            named[slot.role](slot.number) if slot.role in named else f"variable{number}"
            for slot, number in flow.variables.items()
        ]
        self.entries: list[Entry] = []
        self.checks: list[Check] = []
        self.memories: dict[str, list[Register]] = {WORKSPACE: []}
        self.sizes: list[Register] = []
        self.loops: list[tuple[Register, list[SizedLaunch]]] = []

    def follow(self, order: Order, operands: tuple[int, ...]) -> None:
        flow = self._flow
        match order, operands:
            case Order.EVALUATE, (first, end):
                for target in range(first, end):
                    operation, a, b = flow.formulas.table[target - len(flow.formulas.symbols)]
                    self.entries.append(Entry(target, operation.name.lower(), a, b))
            case Order.SET, (symbol, register):
                self.entries.append(Entry(symbol, "copy", register, 0))
            case Order.CHECK, (register, message):
                text, shown = list(flow.messages)[message]
                self.checks.append(Check(register, text.replace(VALUE_MARK, VALUE), shown))
            case Order.RESERVE, (variable, register, _):
                self.memories.setdefault(self._variables[variable], []).append(register)
            case Order.RUN, (number,):
                block = flow.blocks[number]
                self.memories[WORKSPACE].append(block.shared_bytes)
                own = iter(block.own)
                for calls, steps in block.loops:
                    self.loops.append((steps, [n for c in calls for n in self._launches(c, own)]))
            case _:
                raise AssertionError(f"a GPU has no {order.name}")

    def _launches(self, number: int, own: Iterator[Register]) -> Iterator[SizedLaunch]:
        """`own` has the registers of `_launch_sizes`."""
        plan, call, laid_out = self._plan, self._plan.graph.calls[number], self._flow.calls[number]
        sizes = SizedAddress(SIZES, len(self.sizes) * SIZE_BYTES)
        self.sizes += range(laid_out.sizes, laid_out.sizes + len(call.sizes))

        def address(position: int | None, offset: Register) -> SizedAddress:
            if position is None:
                return SizedAddress(WORKSPACE, 0, (laid_out.scratch, offset))
            if argument := laid_out.arguments.get(position):
                variable, start, step = argument
                memory = WORKSPACE if variable is None else self._variables[variable]
                return SizedAddress(memory, 0, (start,), step)
            place = plan.tensors[number][position]
            return sizes if isinstance(place, SizesOf) else SizedAddress(KEPT, plan.kept[0][place])

        for stage in plan.kernels[number].running:
            blocks, arguments = next(own), [address(at, next(own)) for at, _ in stage.arguments]
            what = number, self._codes[call.task.key], stage.function
            yield SizedLaunch(*what, blocks, stage.threads, arguments, laid_out.results)
