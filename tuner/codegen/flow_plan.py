"""Turns a module's flow into tables, which its runtime interprets.

Before each block, formulas give its sizes and lay out its part of the workspace. So memory follows
the sizes of each run, and no kernel waits for an allocator.
"""

from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from tuner.base.abi import ALIGNMENT
from tuner.codegen.formulas import Formulas, Register
from tuner.codegen.memory_plan import stacking
from tuner.codegen.module_plan import ModulePlan, Scratch, lifetimes, reaches
from tuner.codegen.run_order import BranchSet, loops_of, run_order
from tuner.ir.limits import MAX_ELEMENTS
from tuner.ir.sizes import Size, as_symbol, product, symbols_in
from tuner.tasks import flow
from tuner.tasks.task_graph import Role, Slot

VALUE_MARK = "\x01"
"""Stands for a register's value in a message."""


class Order(IntEnum):
    """With what its operands are."""

    EVALUATE = 0
    """The registers from one up to another."""
    CHECK = 1
    """A register that must not be negative, and a message."""
    SET = 2
    """A symbol, and a register."""
    DRAW = 3
    """A symbol."""
    READ = 4
    """A variable, one of its elements, and the symbols for that one's excess and shortfall."""
    RESERVE = 5
    """A variable, a register with its bytes, and whether to keep what it holds."""
    COPY = 6
    """The target, the source or -1, and whether to append."""
    JUMP = 7
    """An instruction, and a register that must be zero or -1."""
    RUN = 8
    """A block."""


class Instruction(NamedTuple):
    order: Order
    operands: tuple[int, ...]


class Message(NamedTuple):
    text: str
    registers: tuple[Register, ...]


class Argument(NamedTuple):
    """Where a call finds a tensor: in a variable, or with None in the block's workspace."""

    variable: int | None
    start: Register
    step: Register


class CallPlan(NamedTuple):
    arguments: dict[int, Argument]
    """By position. The weights are left out."""
    sizes: Register
    scratch: Register
    results: Register
    """How many bytes it gives. With none, it is skipped."""


class BlockPlan(NamedTuple):
    order: list[BranchSet]
    loops: list[tuple[range, Register]]
    """The ranges of its branches, one after another, and how often each is run through."""
    shared_bytes: Register
    own: list[Register]
    """What the target asked to have worked out."""


class FlowPlan:
    """Variables are numbered with the module's inputs first, and then its outputs."""

    def __init__(
        self, plan: ModulePlan[Any], own_sizes: Callable[[range], Sequence[Sequence[Size]]]
    ) -> None:
        """For a block's calls, `own_sizes` gives lists of sizes whose greatest the target wants."""
        graph, self._plan, self._own_sizes = plan.graph, plan, own_sizes
        assert graph.flow
        self._origins: dict[str, str] = {}
        for tensor, shape in zip(graph.inputs, graph.flow.inputs, strict=True):
            for axis, own in enumerate(map(as_symbol, shape)):
                if own:
                    self._origins.setdefault(own.name, f"axis {axis} of {tensor.name!r:.80}")
        names = dict.fromkeys([*self._origins, *flow.defined_symbols(graph.flow.steps)])
        self.formulas = Formulas(list(names))
        self.instructions: list[Instruction] = []
        self.messages: dict[Message, int] = {}
        self.blocks: list[BlockPlan] = []
        self.calls: dict[int, CallPlan] = {}
        ports = [Slot(Role.INPUT, n) for n in range(len(graph.inputs))]
        ports += [Slot(Role.OUTPUT, n) for n in range(len(graph.outputs))]
        self.variables = {slot: number for number, slot in enumerate(ports)}
        self._growing = {Slot(Role.VARIABLE, s.growth.variable) for s in graph.carried if s.growth}
        self._evaluated = self.formulas.end
        self.early_shapes, self.entry_length = self._entry(graph.flow)
        """The outputs' sizes, or -1, after the instructions that need nothing but the inputs'."""
        self._steps(graph.flow.steps[_leading_checks(graph.flow) :])
        self.final_shapes = [list(map(self.formulas.of, shape)) for shape in graph.flow.outputs]
        self._evaluate()

    def _entry(self, whole: flow.Flow) -> tuple[list[list[Register]], int]:
        def is_early(size: Size) -> bool:
            return all(own.name in self._origins for own in symbols_in([size]))

        self._steps(whole.steps[: _leading_checks(whole)])
        for shape in whole.outputs:
            self._limit(product(size for size in shape if is_early(size)))
        shapes = [
            [self.formulas.of(s) if is_early(s) else -1 for s in own] for own in whole.outputs
        ]
        self._evaluate()
        return shapes, len(self.instructions)

    def _steps(self, steps: flow.Steps[range]) -> None:
        symbols = self.formulas.symbols
        for step in steps:
            match step:
                case flow.Run():
                    self._block(step.block)
                case flow.Check(size, problem):
                    self._check(size, problem)
                case flow.ReadSizes(variable, names):
                    for element, pair in enumerate(names):
                        self._add(
                            Order.READ,
                            self._held(variable),
                            element,
                            *map(symbols.__getitem__, pair),
                        )
                    self.formulas.forget()
                case flow.Assign(names, sizes):
                    first = self.formulas.in_a_row(sizes)
                    for at, name in enumerate(names):
                        self._add(Order.SET, symbols[name], first + at)
                    self.formulas.forget()
                case flow.Draw(name):
                    self._add(Order.DRAW, symbols[name])
                    self.formulas.forget()
                case flow.Copy(target, source, appends):
                    origin = -1 if source is None else self._held(source)
                    self._add(Order.COPY, self._held(target), origin, appends)
                case flow.Branch():
                    to_otherwise = self._jump(self.formulas.of(step.condition))
                    self._steps(step.then)
                    to_end = self._jump(-1)
                    self._land(to_otherwise)
                    self._steps(step.otherwise)
                    self._land(to_end)
                case flow.Repeat():
                    start = self._label()
                    to_end = self._jump(self.formulas.of(step.condition))
                    self._steps(step.body)
                    self._add(Order.JUMP, start, -1)
                    self._land(to_end)

    def _block(self, numbers: range) -> None:
        graph, formulas = self._plan.graph, self.formulas
        calls = [graph.calls[number] for number in numbers]
        counts = (call.size(product(tensor.shape)) for call in calls for _, tensor in call.tensors)
        for count in dict.fromkeys(counts):
            self._limit(count)
        ends: dict[Slot | Scratch, list[Size]] = {}
        for number, call in zip(numbers, calls, strict=True):
            ends[Scratch(number)] = [call.size(self._plan.kernels[number].shared_bytes)]
            for slot, own in reaches(call):
                ends.setdefault(slot, []).extend(own)
        sizes = {place: formulas.greatest(map(formulas.of, own)) for place, own in ends.items()}
        starts, tops = dict[Slot | Scratch, Register](), dict[Slot | Scratch, Register]()
        order = run_order(graph, self._plan.kernels, numbers, self._plan.threads)
        for place, below in stacking(lifetimes(graph, self._plan.kernels, order)).items():
            starts[place] = formulas.greatest(tops[other] for other in below if any(ends[other]))
            tops[place] = formulas.add(starts[place], formulas.rounded_up(sizes[place], ALIGNMENT))
        self.calls |= {number: self._call(number, starts) for number in numbers}
        loops = [(run, formulas.of(steps)) for run, steps in loops_of(graph, order)]
        wanted = [formulas.greatest(map(formulas.of, own)) for own in self._own_sizes(numbers)]
        self.blocks.append(BlockPlan(order, loops, formulas.greatest(tops.values()), wanted))
        written = dict.fromkeys(slot for call in calls for slot in call.outputs)
        for slot in (slot for slot in written if slot.role != Role.TEMPORARY):
            self._add(Order.RESERVE, self._variable(slot), sizes[slot], slot in self._growing)
        self._add(Order.RUN, len(self.blocks) - 1)

    def _call(self, number: int, starts: dict[Slot | Scratch, Register]) -> CallPlan:
        call, formulas, arguments = self._plan.graph.calls[number], self.formulas, {}
        for position, (slot, _) in enumerate(call.tensors):
            start, step = map(formulas.of, call.offset(position))
            if slot.role == Role.TEMPORARY:
                moved = (
                    formulas.add(starts[slot], start)
                    if call.offset(position).start
                    else starts[slot]
                )
                arguments[position] = Argument(None, moved, step)
            elif slot.role != Role.CONSTANT:
                arguments[position] = Argument(self._variable(slot), start, step)
        counts = (
            call.size(product(tensor.shape)) for _, tensor in call.tensors[len(call.inputs) :]
        )
        results = formulas.greatest(map(formulas.of, counts))
        return CallPlan(arguments, formulas.in_a_row(call.sizes), starts[Scratch(number)], results)

    def _limit(self, elements: Size) -> None:
        if not isinstance(elements, int):
            problem = f"a tensor would have more than the limit of {MAX_ELEMENTS:,} elements"
            self._check(MAX_ELEMENTS - elements, problem)

    def _check(self, size: Size, problem: str) -> None:
        names = [own.name for own in symbols_in([size])]
        each = (
            f"{name} is {VALUE_MARK} ({self._origins.get(name, 'found in this run')})"
            for name in names
        )
        text = problem.replace(VALUE_MARK, "") + (f", where {' and '.join(each)}" if names else "")
        message = Message(text, tuple(self.formulas.symbols[name] for name in names))
        self._add(
            Order.CHECK,
            self.formulas.of(size),
            self.messages.setdefault(message, len(self.messages)),
        )

    def _held(self, variable: int) -> int:
        return self._variable(Slot(Role.VARIABLE, variable))

    def _variable(self, slot: Slot) -> int:
        return self.variables.setdefault(slot, len(self.variables))

    def _add(self, order: Order, *operands: int) -> None:
        self._evaluate()
        self.instructions.append(Instruction(order, operands))

    def _evaluate(self) -> None:
        if self._evaluated < self.formulas.end:
            self.instructions.append(
                Instruction(Order.EVALUATE, (self._evaluated, self.formulas.end))
            )
            self._evaluated = self.formulas.end

    def _label(self) -> int:
        """The next instruction, as one that a jump may lead to."""
        self._evaluate()
        self.formulas.forget()
        return len(self.instructions)

    def _jump(self, if_zero: Register) -> int:
        """Forward, to where `_land` is called."""
        self._add(Order.JUMP, -1, if_zero)
        return len(self.instructions) - 1

    def _land(self, jump: int) -> None:
        target, (_, if_zero) = self._label(), self.instructions[jump].operands
        self.instructions[jump] = Instruction(Order.JUMP, (target, if_zero))


def _leading_checks(whole: flow.Flow) -> int:
    others = (at for at, step in enumerate(whole.steps) if not isinstance(step, flow.Check))
    return next(others, len(whole.steps))
