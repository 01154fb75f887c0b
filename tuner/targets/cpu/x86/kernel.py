"""Prints a kernel's functions as assembly, with the interface that its C has."""

from collections.abc import Sequence
from functools import reduce

from tuner.codegen.kernel_source import stage_name
from tuner.ir.loops import Buffer, Scope, Stage
from tuner.targets.cpu.architectures import LINE_BYTES, Architecture
from tuner.targets.cpu.codegen.kernel_memory import KernelMemory, stage_parameters
from tuner.targets.cpu.codegen.stage_cost import is_fine, parallel_loops
from tuner.targets.cpu.x86.code import INTEGER, Address, Builder, Node, simple_form
from tuner.targets.cpu.x86.integers import QUOTIENT_ROUTINE, Sum, alone, total
from tuner.targets.cpu.x86.registers import Allocation
from tuner.targets.cpu.x86.statements import Statements
from tuner.targets.cpu.x86.values import Place, Values

_FIRST, _END, _OWN, _BAD_INDEX = range(0, 32, 8)
"""Where the fields of a `tt_piece` are."""
_SAVED = ("%rbx", "%rbp", "%r12", "%r13", "%r14", "%r15")
_ENTER = (
    "; ".join(f"push {name}" for name in _SAVED) + f"\nmov %rsp, %rax; and $-{LINE_BYTES}, %rsp"
)
_LEAVE = "mov (%rsp), %rsp\n" + "; ".join(f"pop {name}" for name in reversed(_SAVED))
_RETURN_ITEMS = simple_form("mov {0.q}, %rax")


def print_part(
    symbol: str, part: str, stages: Sequence[Stage], memory: KernelMemory, arch: Architecture
) -> str:
    """`SYMBOL_prepare` or `SYMBOL_run`. Raises `UnsupportedError` where C is needed."""
    name, functions = f"{symbol}_{part}", []
    chooser = [f".globl {name}; .hidden {name}", _start(name)]
    for number, stage in enumerate(stages):
        label, sizes = stage_name(symbol, stage), memory.symbols if part == "run" else ()
        chooser.append(f"cmp ${number}, %edx; je {label}")
        work, described = (_Function(own, arch, memory, sizes) for own in (label, f"{label}_items"))
        work.compute(stage)
        functions += [
            _start(label),
            f"cmpq $0, {_END}(%rcx); je .L{label}_items",
            work.text("vzeroupper; xor %eax, %eax; xor %edx, %edx"),
            f".L{label}_items:",
            described.items(stage, f"mov ${int(is_fine(stage))}, %edx"),
            _end(label),
        ]
    return "\n".join([*chooser, "xor %eax, %eax; xor %edx, %edx; ret", _end(name), *functions])


def _start(name: str) -> str:
    return f".text; .p2align 4; .type {name}, @function\n{name}:"


def _end(name: str) -> str:
    return f".size {name}, . - {name}\n"


class _Function:
    def __init__(
        self, name: str, arch: Architecture, memory: KernelMemory, sizes: Sequence[str]
    ) -> None:
        self._code, self._arch, self._memory = Builder(name), arch, memory
        self._arguments = [Node(simple_form("", INTEGER, 8), 0) for _ in range(3)]
        self._tensors, self._shared, self._piece = self._arguments
        self._values = Values(self._code, arch, Address(self._piece, _BAD_INDEX))
        self._integers, self._statements = self._values.integers, Statements(self._values)
        field = self._integers.field
        for at, size in enumerate(sizes):
            node = field(field(self._tensors, 8 * len(memory.tensors)), 8 * at)
            self._integers.names[size.upper()] = alone(node)

    def compute(self, stage: Stage) -> None:
        """The parallel loops are one range of items, of which it runs a piece."""
        integers, statements = self._integers, self._statements
        self._values.places |= {
            own.name: self._place(own, stage) for own in stage_parameters(stage)
        }
        if not (nest := parallel_loops(stage.body)):
            return statements(stage.body)
        counts, body = self._counts(stage), nest[-1].body
        first, end = (alone(integers.field(self._piece, at)) for at in (_FIRST, _END))

        def item(number: Sum) -> None:
            names, rest = {}, alone(integers.value(total([(first, 1), (number, 1)])))
            for loop, count in zip(nest[:0:-1], counts[:0:-1], strict=True):
                names[loop.var], rest = (
                    integers.remainder(rest, count),
                    integers.quotient(rest, count),
                )
            statements.run_with(names | {nest[0].var: rest}, body)

        return statements.repeat(total([(end, 1), (first, -1)]), body, item)

    def items(self, stage: Stage, ending: str) -> str:
        items = reduce(self._integers.product, self._counts(stage), Sum((), 1))
        if not items.terms:
            return f"mov ${items.const}, %rax; {ending}; ret"
        self._code.effect(_RETURN_ITEMS, None, self._integers.value(items))
        return self.text(ending)

    def text(self, ending: str) -> str:
        code, vectors = self._code, self._arch.vector_registers
        body = Allocation(
            code.name, code.scopes[0], self._arguments, vectors, self._statements.frame_bytes
        )
        frame = body.frame_bytes + -body.frame_bytes % LINE_BYTES
        lines = [_ENTER, f"sub ${frame}, %rsp; mov %rax, (%rsp)", *filter(None, body.lines)]
        lines += [_LEAVE, f"{ending}; ret", *[QUOTIENT_ROUTINE] * self._integers.divides]
        return "\n".join([*lines, *code.constants])

    def _counts(self, stage: Stage) -> list[Sum]:
        counts = map(self._statements.count, parallel_loops(stage.body))
        return [self._integers.excess(count) if count.terms else count for count in counts]

    def _place(self, buffer: Buffer, stage: Stage) -> Place:
        integers, memory = self._integers, self._memory
        if buffer.scope == Scope.THREAD:
            base, start = integers.field(self._piece, _OWN), memory.own[stage.writes][buffer]
        elif buffer in memory.shared:
            base, start = self._shared, memory.shared[buffer]
        else:
            base, start = integers.field(self._tensors, 8 * memory.tensors.index(buffer)), 0
        return Place(base, integers.size(start), buffer.dtype)
