"""Indices, addresses and scalar integers, in 64-bit registers.

A scalar condition is an integer too, and holds if that is not negative.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache, reduce
from typing import NamedTuple

from tuner.ir.index import Atom, Div, Index, Scaled
from tuner.ir.sizes import Excess, Factor, Quotient, Size, terms_of
from tuner.targets.cpu.x86.code import (
    INTEGER,
    NO_RESULT,
    Address,
    Builder,
    Form,
    Loop,
    Node,
    Spelling,
    simple_form,
)

_WORD = 8
_FURTHEST_OFFSET = 1 << 30
"""With room for the lanes of a strided vector beyond it."""
_SCALES = (1, 2, 4, 8)
_MOST_MOVING_POINTERS = 4
"""Further ones share a counter, which some processors decode more slowly."""
_SET = simple_form("mov {m}, {r.q}", INTEGER, _WORD)
_TEST = simple_form("test {0.q}, {0.q}")
_COMPARE = Form((Spelling("cmp {1.q}, {0.q}", from_memory=1),), NO_RESULT, 0)
_LOAD = Form((Spelling("mov {m}, {r.q}"),), INTEGER, _WORD, _WORD)
_QUOTIENT = "push {0.q}\nmov {1.q}, %rdx\ncall .Ltt_quotient\nmov %rdx, {r.q}"
QUOTIENT_ROUTINE = """\
.ifndef .Ltt_quotient
.Ltt_quotient: # Of the top of the stack by %rdx, rounded down, in %rdx. By zero it is zero.
push %rax; push %rcx; mov %rdx, %rcx; mov 24(%rsp), %rax; xor %edx, %edx
test %rcx, %rcx; jz 3f
mov %rax, %rdx; or %rcx, %rdx; shr $32, %rdx; jnz 1f
div %ecx; jmp 2f
1: cqo; idiv %rcx; test %rdx, %rdx; jz 2f
xor %rcx, %rdx; sar $63, %rdx; add %rdx, %rax
2: mov %rax, %rdx
3: pop %rcx; pop %rax; ret $8
.endif"""


class Sum(NamedTuple):
    terms: tuple[tuple[Node, int], ...] = ()
    const: int = 0

    def plus(self, number: int) -> "Sum":
        return Sum(self.terms, self.const + number)


def total(parts: Iterable[tuple[Sum, int]], const: int = 0) -> Sum:
    """Of sums times factors."""
    merged: dict[Node, int] = {}
    for (terms, start), factor in parts:
        const += start * factor
        for node, c in terms:
            merged[node] = merged.get(node, 0) + c * factor
    return Sum(tuple([term for term in merged.items() if term[1]]), const)


def alone(node: Node) -> Sum:
    return Sum(((node, 1),))


@dataclass
class Counting:
    """A loop, and the integers that grow by a constant in each iteration."""

    loop: Loop
    is_innermost: bool
    steps: dict[Node, int] = field(default_factory=dict)
    moving: dict[tuple[Node, int], Node] = field(default_factory=dict)
    """The same, by their starts and steps."""


@cache
def _two_address(name: str, commutes: bool) -> Form:
    orders = ((0, 1), (1, 0))[: 1 + commutes]
    spellings = (Spelling(f"{name} {{{b}.q}}, {{r.q}}", a, b) for a, b in orders)
    return Form(tuple(spellings), INTEGER, _WORD, _WORD)


def _immediate(node: Node) -> str | None:
    return node.home if node.home.startswith("$") else None


class Integers:
    def __init__(self, code: Builder) -> None:
        self._code, self.divides = code, False
        self.names: dict[str, Sum] = {}
        """The values of loop variables and free sizes."""
        self.loops: list[Counting] = []

    def number(self, value: int) -> Node:
        if -(1 << 31) <= value < 1 << 31:
            return self._code.constant(_SET, f"${value}")
        return self._code.stored_constant(_SET, f".quad {value}")

    def instruction(self, text: str, *args: Node, overwrites: int = -1) -> Node:
        return self._code.compute(simple_form(text, INTEGER, _WORD, overwrites), *args)

    def binary(self, name: str, a: Node, b: Node) -> Node:
        if number := _immediate(b):
            if name == "add":
                return self.instruction(f"lea {number[1:]}({{0.q}}), {{r.q}}", a)
            return self.instruction(f"{name} {number}, {{r.q}}", a, overwrites=0)
        return self._code.compute(_two_address(name, name != "sub"), a, b)

    def invert(self, a: Node) -> Node:
        return self.instruction("not {r.q}", a, overwrites=0)

    def extreme(self, a: Node, b: Node, is_least: bool) -> Node:
        text = f"cmp {{1.q}}, {{r.q}}\ncmov{'g' if is_least else 'l'} {{1.q}}, {{r.q}}"
        return self.instruction(text, a, b, overwrites=0)

    def select(self, condition: Node, a: Node, b: Node) -> Node:
        text = "test {2.q}, {2.q}\ncmovs {1.q}, {r.q}"
        return self.instruction(text, a, b, condition, overwrites=0)

    def from_flags(self, comparison: str, outcome: str, *args: Node) -> Node:
        text = f"{comparison}\nset{outcome} %dl\nmovzbl %dl, {{r.d}}\ndec {{r.q}}"
        return self.instruction(text, *args)

    def field(self, base: Node, offset: int) -> Node:
        return self._code.load(_LOAD, "", Address(base, offset))

    def test(self, condition: Node) -> None:
        self._code.effect(_TEST, None, condition)

    def compare(self, a: Node, b: Node) -> None:
        if number := _immediate(b):
            self._code.effect(simple_form(f"cmp {number}, {{0.q}}"), None, a)
        else:
            self._code.effect(_COMPARE, None, a, b)

    def value(self, of: Sum, start: Node | None = None) -> Node:
        """Adds the terms from the outermost on, so that each loop computes only its own."""
        terms, const = of
        for node, factor in sorted(terms, key=lambda term: term[0].level):
            if start is None:
                start = self._times(node, factor)
            elif factor == -1:
                start = self.binary("sub", start, node)
            elif factor in _SCALES[1:]:
                start = self.instruction(f"lea ({{0.q}},{{1.q}},{factor}), {{r.q}}", start, node)
            else:
                start = self.binary("add", start, self._times(node, factor))
        if start is None:
            return self.number(const)
        return self.binary("add", start, self.number(const)) if const else start

    def _times(self, node: Node, factor: int) -> Node:
        if factor == 1:
            return node
        if abs(factor) >= 1 << 31:
            return self.binary("imul", node, self.number(factor))
        return self.instruction(f"imul ${factor}, {{0.q}}, {{r.q}}", node)

    def index(self, index: Index) -> Sum:
        return total([(self._atom(atom), c) for atom, c in index.terms], index.const)

    def _atom(self, atom: Atom) -> Sum:
        if isinstance(atom, str):
            return self.names[atom]
        arg, by = self.index(atom.arg), self.size(atom.by)
        if isinstance(atom, Scaled):
            return self.product(arg, by)
        return self.quotient(arg, by) if isinstance(atom, Div) else self.remainder(arg, by)

    def size(self, size: Size) -> Sum:
        products = ((map(self._factor, factors), c) for factors, c in terms_of(size))
        return total([(reduce(self.product, own, Sum((), 1)), c) for own, c in products])

    def _factor(self, factor: Factor) -> Sum:
        match factor:
            case Quotient(dividend, divisor):
                return self.quotient(self.size(dividend), self.size(divisor))
            case Excess(of):
                return self.excess(self.size(of))
        return self.names[factor.name.upper()]

    def excess(self, of: Sum) -> Sum:
        return alone(self.extreme(self.value(of), self.number(0), is_least=False))

    def least(self, sums: Iterable[Sum]) -> Sum:
        first, *rest = sums
        if not (first.terms or any(own.terms for own in rest)):
            return Sum((), min(own.const for own in (first, *rest)))
        for other in rest:
            first = alone(self.extreme(self.value(first), self.value(other), is_least=True))
        return first

    def product(self, a: Sum, b: Sum) -> Sum:
        if not (a.terms and b.terms):
            return total([(a, b.const) if a.terms else (b, a.const)])
        by = self.value(b)
        parts = [(alone(self.binary("imul", node, by)), c) for node, c in a.terms]
        return total([*parts, (b, a.const)])

    def quotient(self, a: Sum, by: Sum) -> Sum:
        """Rounded down."""
        if by.terms or by.const < 1:
            self.divides = True
            return alone(self.instruction(_QUOTIENT, self.value(a), self.value(by)))
        if not a.terms or by.const == 1:
            return Sum(a.terms, a.const // by.const)
        node, bits = self.value(a), (by.const - 1).bit_length()
        if by.const == 1 << bits:
            return alone(self.instruction(f"sar ${bits}, {{r.q}}", node, overwrites=0))
        # Granlund and Montgomery's reciprocal. A negative number is complemented before and after.
        sign = self.instruction("sar $63, {r.q}", node, overwrites=0)
        reciprocal = (1 << 63 + bits) // by.const + 1
        text = (
            f"movabs ${reciprocal}, %rdx\nmulx {{0.q}}, {{r.q}}, {{r.q}}\nshr ${bits - 1}, {{r.q}}"
        )
        return alone(
            self.binary("xor", self.instruction(text, self.binary("xor", node, sign)), sign)
        )

    def remainder(self, a: Sum, by: Sum) -> Sum:
        if a.terms and not by.terms and by.const > 0 and not by.const & by.const - 1:
            return alone(self.binary("and", self.value(a), self.number(by.const - 1)))
        rest = total([(a, 1), (self.product(self.quotient(a, by), by), -1)])
        return alone(self.value(rest)) if rest.terms else rest

    def moving(self, start: Node, step: int) -> Node:
        """In the innermost loop."""
        counting = self.loops[-1]
        if (start, step) not in counting.moving:
            node = counting.moving[start, step] = self._code.carry(counting.loop, start)
            counting.steps[node] = step
        return counting.moving[start, step]

    def address(self, base: Node, offset: Sum) -> Address:
        """In an innermost loop, accesses follow pointers that move on, or share one offset."""
        terms, const = offset
        if abs(const) > _FURTHEST_OFFSET:
            base, const = self.binary("add", base, self.number(const)), 0
        counting = self.loops[-1] if self.loops and self.loops[-1].is_innermost else None
        level = counting.loop.scope.level if counting else self._code.level + 1
        inner = tuple(term for term in terms if term[0].level >= level)
        base = self.value(Sum(tuple(term for term in terms if term[0].level < level)), base)
        if not (inner and counting):
            return Address(base, const)
        (node, step), *others = inner
        is_counter = not others and counting.steps.get(node) == 1 and base.level < level
        if is_counter and step not in _SCALES:
            has_room = len(counting.steps) <= _MOST_MOVING_POINTERS
            if has_room or (base, step) in counting.moving:
                return Address(self.moving(base, step), const)
            if len(counting.steps) <= 2 * _MOST_MOVING_POINTERS:
                return Address(base, const, self.moving(self.number(0), step))
        if not others and step in _SCALES:
            return Address(base, const, node, step)
        return Address(base, const, self.value(Sum(inner)))
