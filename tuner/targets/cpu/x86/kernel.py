"""Prints a kernel's functions as assembly, with the interface that its C has."""

from functools import lru_cache, reduce
from typing import Literal, NamedTuple

from tuner.codegen.kernel_source import stage_name
from tuner.ir.loops import Buffer, Scope, Stage
from tuner.ir.sizes import Size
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
_NO_WORK = "xor %eax, %eax; xor %edx, %edx"
_CACHED_FUNCTIONS = 48
_RETURN_ITEMS = simple_form("mov {0.q}, %rax")


class _Same:
    """Compares a stage by identity, since hashing a lowered one takes long."""

    def __init__(self, stage: Stage) -> None:
        self.stage = stage

    def __hash__(self) -> int:
        return id(self.stage)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.stage is self.stage


class _Home(NamedTuple):
    """Of a buffer: at an offset from a tensor's address, or from one of these."""

    base: int | Literal["own", "shared"]
    offset: Size = 0


class _Interface(NamedTuple):
    name: str
    homes: tuple[tuple[Buffer, _Home], ...]
    sizes: tuple[str, ...]
    sizes_at: int
    """Among the tensors."""


class AssemblyPrinter:
    def __init__(self, arch: Architecture) -> None:
        self._arch = arch
        self._function = lru_cache(_CACHED_FUNCTIONS)(self._print_function)

    def print_part(self, symbol: str, part: str, memory: KernelMemory) -> str:
        """`SYMBOL_prepare` or `SYMBOL_run`. Raises `UnsupportedError` where C is needed."""
        name, functions = f"{symbol}_{part}", []
        chooser = [f".globl {name}; .hidden {name}", _start(name)]
        sizes = (memory.symbols, len(memory.tensors)) if part == "run" else ((), 0)
        for number, stage in enumerate(memory.parts[part]):
            homes = tuple((own, _home(own, stage, memory)) for own in stage_parameters(stage))
            interface = _Interface(stage_name(symbol, stage), homes, *sizes)
            chooser.append(f"cmp ${number}, %edx; je {interface.name}")
            functions.append(self._function(_Same(stage), interface))
        return "\n".join([*chooser, f"{_NO_WORK}; ret", _end(name), *functions])

    def _print_function(self, same: _Same, interface: _Interface) -> str:
        stage, name = same.stage, interface.name
        work, items = (_Function(own, self._arch, interface) for own in (name, f"{name}_items"))
        work.compute(stage)
        return "\n".join(
            [
                _start(name),
                f"cmpq $0, {_END}(%rcx); je .L{name}_items",
                work.text(f"vzeroupper; {_NO_WORK}"),
                f".L{name}_items:",
                items.items(stage, f"mov ${int(is_fine(stage))}, %edx"),
                _end(name),
            ]
        )


def _home(buffer: Buffer, stage: Stage, memory: KernelMemory) -> _Home:
    if buffer.scope == Scope.THREAD:
        return _Home("own", memory.own[stage.writes][buffer])
    if buffer in memory.shared:
        return _Home("shared", memory.shared[buffer])
    return _Home(memory.tensors.index(buffer))


def _start(name: str) -> str:
    return f".text; .p2align 4; .type {name}, @function\n{name}:"


def _end(name: str) -> str:
    return f".size {name}, . - {name}\n"


class _Function:
    def __init__(self, name: str, arch: Architecture, interface: _Interface) -> None:
        self._code, self._arch, self._homes = Builder(name), arch, interface.homes
        self._arguments = [Node(simple_form("", INTEGER, 8), 0) for _ in range(3)]
        self._tensors, self._shared, self._piece = self._arguments
        self._values = Values(self._code, arch, Address(self._piece, _BAD_INDEX))
        self._integers, self._statements = (
            self._values.integers,
            Statements(self._values, arch.vector_registers),
        )
        field = self._integers.field
        for at, size in enumerate(interface.sizes):
            node = field(field(self._tensors, 8 * interface.sizes_at), 8 * at)
            self._integers.names[size.upper()] = alone(node)

    def compute(self, stage: Stage) -> None:
        """The parallel loops are one range of items, of which it runs a piece."""
        integers, statements = self._integers, self._statements
        self._values.places |= {own.name: self._place(own, home) for own, home in self._homes}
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

    def _place(self, buffer: Buffer, home: _Home) -> Place:
        if isinstance(home.base, int):
            base = self._integers.field(self._tensors, 8 * home.base)
        else:
            base = self._integers.field(self._piece, _OWN) if home.base == "own" else self._shared
        return Place(base, self._integers.size(home.offset), buffer.dtype)
